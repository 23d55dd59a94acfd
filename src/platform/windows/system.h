/* Windows' own headers, and its errors as errno values. A socket is kept in an int, as a descriptor
 * is: the numbers of handles are small. */
#ifndef EVLOOP_PLATFORM_WINDOWS_SYSTEM_H
#define EVLOOP_PLATFORM_WINDOWS_SYSTEM_H

#include "platform/errors.h"

#if IS_WINDOWS

/* How many sockets select takes, whatever their numbers; 64 unless it is raised. */
#define FD_SETSIZE 4096
#define WIN32_LEAN_AND_MEAN

#include <winsock2.h>
#include <ws2tcpip.h>

/* Takes an error of Winsock or of the system. */
int errno_from_windows(unsigned long error);

static inline int last_error(void) { return errno_from_windows(GetLastError()); }

#endif

#endif
