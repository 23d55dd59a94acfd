/* What the module needs of the compiler and the process. It sets the C library's feature macros, so
 * every source file starts with a header that leads here. */
#ifndef EVLOOP_TLS_LIBRARY_H
#define EVLOOP_TLS_LIBRARY_H

#undef _GNU_SOURCE
#define _GNU_SOURCE /* NOLINT: for dladdr */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Declarations between these two stay out of the module's exports. */
#define BEGIN_INTERNAL _Pragma("GCC visibility push(hidden)")
#define END_INTERNAL _Pragma("GCC visibility pop")
#define EXPORTED __attribute__((visibility("default")))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

BEGIN_INTERNAL

/* Keeps the code loaded after lua_close, as OpenSSL has pointers to it. Any number of calls is
 * fine. */
void library_init(void);

/* One lock for all that is process-wide. A fork leaves it usable. */
void library_lock(void);
void library_unlock(void);

END_INTERNAL

#endif
