#include "platform/posix/chained_handler.h"

#if HAS_THREADS

#include "platform/signals.h"

static bool is_function(const struct sigaction *action) {
  return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

void overlay_renew(Overlay *overlay) {
  if (!overlay->holders) return;
  struct sigaction action;
  signal_swap_action(overlay->number, NULL, &action);
  /* Some other handler may be passing signals on to this one, and must not get them back. */
  if (overlay->laid && action.sa_handler != overlay->earlier.sa_handler) return;
  if (action.sa_sigaction == overlay->handler) return;
  if (!overlay->always && (!is_function(&action) || action.sa_flags & SA_RESETHAND)) return;
  overlay->earlier = action;
  if (overlay->always) {
    action.sa_flags = SA_RESTART;
    sigemptyset(&action.sa_mask);
  }
  action.sa_sigaction = overlay->handler;
  action.sa_flags |= SA_SIGINFO;
  signal_swap_action(overlay->number, &action, NULL);
  overlay->laid = true;
}

void overlay_hold(Overlay *overlay) {
  overlay->holders++;
  overlay_renew(overlay);
}

/* A handler that came after this one stays. */
void overlay_release(Overlay *overlay) {
  if (--overlay->holders > 0) return;
  struct sigaction current;
  signal_swap_action(overlay->number, NULL, &current);
  bool on_top = current.sa_sigaction == overlay->handler;
  if (on_top) signal_swap_action(overlay->number, &overlay->earlier, NULL);
  overlay->laid &= !on_top && is_function(&current);
}

void overlay_pass_on(const Overlay *overlay, siginfo_t *info, void *context) {
  if (!is_function(&overlay->earlier)) return;
  if (overlay->earlier.sa_flags & SA_SIGINFO)
    overlay->earlier.sa_sigaction(overlay->number, info, context);
  else
    overlay->earlier.sa_handler(overlay->number);
}

#endif
