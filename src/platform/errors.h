/* Names and messages for errno values. */
#ifndef EVLOOP_PLATFORM_ERRORS_H
#define EVLOOP_PLATFORM_ERRORS_H

#include "platform/config.h"

#include <errno.h>

BEGIN_INTERNAL

/* Not the system's: the poller cannot take a descriptor with so high a number. */
#define EPOLLER_LIMIT 100001

/* Such as "ENOENT"; "EUNKNOWN" for a value that has no portable name. */
const char *errno_name(int error);

/* The reverse; EIO for an unknown name. */
int errno_named(const char *name);

/* As strerror, for Windows' socket errors and EPOLLER_LIMIT too. */
const char *errno_text(int error);

/* As fprintf to stderr, but if its reader has gone, no SIGPIPE ends the process before the other
 * streams have been flushed. */
void error_print(const char *format, ...);

END_INTERNAL

#endif
