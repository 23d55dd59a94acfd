#include "platform/posix/chained_handler.h"

#if !IS_WINDOWS

#include "platform/signals.h"

static bool is_function(const struct sigaction *action) {
  return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

void chained_handler_renew(ChainedHandler *chained) {
  if (!chained->references) return;
  struct sigaction action;
  signal_swap_action(chained->number, NULL, &action);
  /* Some other handler may be passing signals on to this one, and must not get them back. */
  if (chained->laid && action.sa_handler != chained->earlier.sa_handler) return;
  if (action.sa_sigaction == chained->handler) return;
  if (!chained->always && (!is_function(&action) || action.sa_flags & SA_RESETHAND)) return;
  chained->earlier = action;
  if (chained->always) {
    action.sa_flags = SA_RESTART;
    sigemptyset(&action.sa_mask);
  }
  action.sa_sigaction = chained->handler;
  action.sa_flags |= SA_SIGINFO;
  signal_swap_action(chained->number, &action, NULL);
  chained->laid = true;
}

void chained_handler_retain(ChainedHandler *chained) {
  chained->references++;
  chained_handler_renew(chained);
}

void chained_handler_release(ChainedHandler *chained) {
  if (--chained->references == 0) chained_handler_lift(chained);
}

void chained_handler_lift(ChainedHandler *chained) {
  struct sigaction current;
  signal_swap_action(chained->number, NULL, &current);
  bool on_top = current.sa_sigaction == chained->handler;
  if (on_top) signal_swap_action(chained->number, &chained->earlier, NULL);
  chained->laid &= !on_top && is_function(&current);
}

void chained_handler_pass_on(const ChainedHandler *chained, siginfo_t *info, void *context) {
  if (!is_function(&chained->earlier)) return;
  if (chained->earlier.sa_flags & SA_SIGINFO)
    chained->earlier.sa_sigaction(chained->number, info, context);
  else
    chained->earlier.sa_handler(chained->number);
}

#endif
