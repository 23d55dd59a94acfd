/* The module's own place in the process. */
#ifndef EVLOOP_PLATFORM_LIBRARY_H
#define EVLOOP_PLATFORM_LIBRARY_H

#include "platform/config.h"

BEGIN_INTERNAL

/* How many forks lie between the process that loaded the module and this one. */
extern unsigned library_forks;

/* Starts counting forks, and keeps the code loaded after lua_close: threads and signal handlers
 * may outlive the state. Any number of calls is fine. */
void library_init(void);

/* Whether two functions are in the same shared library or program, as far as the system tells. */
bool library_is_same(void (*one)(void), void (*other)(void));

/* As atexit. Returns whether it worked. */
bool library_at_exit(void (*handler)(void));

/* One lock for all that is process-wide. A fork leaves it usable. */
void library_lock(void);
void library_unlock(void);

END_INTERNAL

#endif
