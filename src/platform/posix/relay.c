#include "platform/interrupt.h"

#if !IS_WINDOWS

#include "platform/library.h"
#include "platform/posix/chained_handler.h"
#include "platform/thread.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>

static _Atomic uintptr_t home; /* or 0 */
static atomic_int senders;     /* handlers that may be about to signal it, or to use `watcher` */

static RelayAction *_Atomic action;
static void *_Atomic watcher;
static _Atomic uintptr_t repeat_on;

/* A thread's value is the address of `home` if it is that, or of `senders` if it relays. */
static pthread_key_t role;

static void on_signal(int number, siginfo_t *info, void *context);
static void on_watched_signal(int number, siginfo_t *info, void *context);

static ChainedHandler chained = {.number = SIGINT, .handler = on_signal};
static ChainedHandler watch = {.number = SIGINT, .handler = on_watched_signal};

static bool send_home(void) {
  senders++;
  uintptr_t target = home;
  bool sent = target && pthread_kill((pthread_t)target, SIGINT) == 0;
  senders--;
  return sent;
}

static void act(void) {
  senders++;
  void *argument = watcher;
  uintptr_t thread = argument ? action(argument) : 0;
  repeat_on = thread;
  if (thread) pthread_kill((pthread_t)thread, SIGURG);
  senders--;
}

void relay_repeat_action(void) {
  if (repeat_on == thread_identity()) act();
}

static void on_signal(int number, siginfo_t *info, void *context) {
  (void)number;
  int saved_errno = errno;
  if (pthread_getspecific(role) != &senders || !send_home())
    chained_handler_pass_on(&chained, info, context);
  errno = saved_errno;
}

static void on_watched_signal(int number, siginfo_t *info, void *context) {
  (void)number;
  int saved_errno = errno;
  chained_handler_pass_on(&watch, info, context);
  act();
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
  sigset_t blocked;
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

/* The relay is lifted meanwhile: it comes and goes with threads, and so must be on top. */
void relay_watch(RelayAction *new_action, void *argument) {
  if (home != thread_identity()) return;
  library_lock();
  action = new_action;
  watcher = argument;
  chained_handler_renew(&chained);
  if (chained.references) chained_handler_lift(&chained);
  watch.references = 1;
  chained_handler_renew(&watch);
  chained_handler_renew(&chained);
  library_unlock();
}

void relay_unwatch(void *argument) {
  library_lock();
  if (atomic_compare_exchange_strong(&watcher, &argument, NULL)) chained_handler_release(&watch);
  library_unlock();
  while (senders > 0) sched_yield();
}

#else

void relay_offer_home(void) {}
void relay_retain(void) {}
void relay_release(void) {}
void relay_renew(void) {}
void relay_from_here(void) {}
void relay_watch(RelayAction *action, void *argument) { (void)action, (void)argument; }
void relay_unwatch(void *argument) { (void)argument; }

#endif
