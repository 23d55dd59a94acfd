/* Names for errno values. */
#ifndef EVLOOP_PLATFORM_ERRORS_H
#define EVLOOP_PLATFORM_ERRORS_H

#include "platform/config.h"

#include <errno.h>

BEGIN_INTERNAL

/* Not the system's: the poller cannot take a descriptor with so high a number. */
#define EPOLLER_LIMIT 100001

/* Such as "ENOENT"; "EUNKNOWN" for a value that has no portable name. */
const char *errno_name(int error);

END_INTERNAL

#endif
