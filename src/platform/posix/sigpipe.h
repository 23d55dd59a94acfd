/* For calls that have no flag against SIGPIPE. The signal is blocked during the call, and taken
 * if that raised it. A call that is cut short may have raised it too. */
#ifndef EVLOOP_PLATFORM_POSIX_SIGPIPE_H
#define EVLOOP_PLATFORM_POSIX_SIGPIPE_H

#include "platform/config.h"

#if !IS_WINDOWS

#include <pthread.h>
#include <signal.h>

static inline sigset_t sigpipe_set(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGPIPE);
  return set;
}

static inline void sigpipe_block(sigset_t *before) {
  sigset_t set = sigpipe_set();
  pthread_sigmask(SIG_BLOCK, &set, before);
}

static inline void sigpipe_unblock(const sigset_t *before, bool may_be_raised) {
  sigset_t pending, set = sigpipe_set();
  int taken;
  if (may_be_raised && sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE))
    sigwait(&set, &taken);
  pthread_sigmask(SIG_SETMASK, before, NULL);
}

#endif

#endif
