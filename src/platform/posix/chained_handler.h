/* A *chained handler* lies over the program's own signal handler, and passes signals on to it. */
#ifndef EVLOOP_PLATFORM_POSIX_CHAINED_HANDLER_H
#define EVLOOP_PLATFORM_POSIX_CHAINED_HANDLER_H

#include "platform/config.h"

#include <signal.h>

BEGIN_INTERNAL

typedef struct ChainedHandler {
  int number;
  void (*handler)(int, siginfo_t *, void *);
  bool always; /* or only over a handler that stays, whose flags and mask it then takes */

  atomic_int references;
  bool laid;
  struct sigaction earlier;
} ChainedHandler;

/* It is in place from the first retain to the last release. The library's lock is held. */
void chained_handler_retain(ChainedHandler *chained);
void chained_handler_release(ChainedHandler *chained);

/* Lays it again if it is retained, and the program has set its handler anew. The same lock is held.
 */
void chained_handler_renew(ChainedHandler *chained);

/* Takes it away until it is renewed, unless a later handler lies over it. The same lock is held. */
void chained_handler_lift(ChainedHandler *chained);

/* For its handler. */
void chained_handler_pass_on(const ChainedHandler *chained, siginfo_t *info, void *context);

/* As sigaction, with one of the two NULL, but for the handler that is set aside if there is one.
 * The library's lock is held. */
void signal_swap_action(int number, const struct sigaction *action, struct sigaction *before);

END_INTERNAL

#endif
