#include "platform/relay.h"

#if HAS_THREADS

#include "platform/library.h"
#include "platform/posix/chained_handler.h"
#include "platform/thread.h"

#include <errno.h>
#include <sched.h>

static _Atomic uintptr_t home; /* or 0 */
static atomic_int senders;     /* handlers that may be about to signal it */

/* A thread's value is the address of `home` if it is that, or of `senders` if it relays. */
static pthread_key_t role;

static void on_signal(int number, siginfo_t *info, void *context);

static ChainedHandler chained = {.number = SIGINT, .handler = on_signal};

static bool send_home(void) {
  senders++;
  uintptr_t target = home;
  bool sent = target && pthread_kill((pthread_t)target, SIGINT) == 0;
  senders--;
  return sent;
}

static void on_signal(int number, siginfo_t *info, void *context) {
  (void)number;
  int saved_errno = errno;
  if (pthread_getspecific(role) != &senders || !send_home())
    chained_handler_pass_on(&chained, info, context);
  errno = saved_errno;
}

static void on_thread_end(void *value) {
  if (value != &home) return;
  home = 0;
  while (senders > 0) sched_yield();
}

static void after_fork(void) {
  if (home != thread_identity()) home = 0;
  senders = 0;
}

static void init_once(void) {
  pthread_key_create(&role, on_thread_end);
  pthread_atfork(NULL, NULL, after_fork);
}

void relay_offer_home(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, init_once);
  SignalMask blocked;
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  if (pthread_getspecific(role) || sigismember(&blocked, SIGINT)) return;
  if (atomic_compare_exchange_strong(&home, &(uintptr_t){0}, thread_identity()))
    pthread_setspecific(role, &home);
}

void relay_retain(void) {
  library_lock();
  chained_handler_retain(&chained);
  library_unlock();
}

void relay_release(void) {
  library_lock();
  chained_handler_release(&chained);
  library_unlock();
}

/* Only at home, where the program is not changing its handler at the same time. */
void relay_renew(void) {
  if (!chained.references || home != thread_identity()) return;
  library_lock();
  chained_handler_renew(&chained);
  library_unlock();
}

void relay_from_here(void) { pthread_setspecific(role, &senders); }

#else

void relay_offer_home(void) {}
void relay_retain(void) {}
void relay_release(void) {}
void relay_renew(void) {}
void relay_from_here(void) {}

#endif
