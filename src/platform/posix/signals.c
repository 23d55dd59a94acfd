#include "platform/signals.h"

#if !IS_WINDOWS

#include "platform/library.h"
#include "platform/posix/chained_handler.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* clang-format off */
#define NAMED(name) {#name, SIG##name}

static const struct {
  const char *name;
  int number;
} names[] = {
  NAMED(HUP), NAMED(INT), NAMED(QUIT), NAMED(ILL), NAMED(TRAP), NAMED(ABRT), NAMED(BUS), NAMED(FPE),
  NAMED(KILL), NAMED(USR1), NAMED(SEGV), NAMED(USR2), NAMED(PIPE), NAMED(ALRM), NAMED(TERM),
  NAMED(CHLD), NAMED(CONT), NAMED(STOP), NAMED(TSTP), NAMED(TTIN), NAMED(TTOU), NAMED(URG),
  NAMED(XCPU), NAMED(XFSZ), NAMED(VTALRM), NAMED(PROF), NAMED(WINCH), NAMED(IO), NAMED(SYS),
};
/* clang-format on */

/* strcasecmp depends on the locale, and in a Turkish one "int" is not "INT". */
int signal_number(const char *name) {
  char upper[16] = "";
  for (size_t i = 0; name[i] && i < sizeof upper - 1; i++)
    upper[i] = (char)(name[i] >= 'a' && name[i] <= 'z' ? name[i] - 'a' + 'A' : name[i]);
  const char *bare = strncmp(upper, "SIG", 3) == 0 ? upper + 3 : upper;
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (strcmp(names[i].name, bare) == 0) return names[i].number;
  return 0;
}

const char *signal_name(int number) {
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (names[i].number == number) return names[i].name;
  return NULL;
}

bool signal_can_be_watched(int number) {
  return number != SIGKILL && number != SIGSTOP && number != SIGSEGV && number != SIGBUS &&
         number != SIGILL && number != SIGFPE && number != SIGURG;
}

/* A handler can take no lock, so records are reused but never freed or unlinked. */
struct Subscription {
  Subscription *next, *next_spare;
  atomic_int number; /* 0 while it is spare */
  atomic_int users;  /* handlers that may be about to write to `fd` */
  atomic_uint told;  /* the count of arrivals when `fd` was last written to */
  int fd;
  pid_t process;
};

static Subscription *_Atomic records;
static Subscription *spares; /* guarded by the library's lock */

/* Spares a system call outside the handler, which may run in a child before after_fork has. */
static pid_t this_process;

/* The library's lock guards the making and ending of subscriptions, and all here that is not
 * atomic. */
static struct {
  int subscribers;
  struct sigaction earlier;
  bool displaced;        /* somebody has replaced our handler, and may go on calling it */
  atomic_bool restored;  /* an earlier handler that does not call ours has been brought back */
  atomic_uint arrivals;  /* counts the signals */
  atomic_uint delivered; /* that count when one was last taken, or raised again */
  int takers;            /* how many waiters took that one */
} slots[NSIG];

static void on_signal(int number);

static bool is_handled_here(int number) {
  struct sigaction current;
  return sigaction(number, NULL, &current) == 0 && current.sa_handler == on_signal;
}

/* Returns whether a signal was still undelivered. */
static bool mark_delivered(int number) {
  unsigned arrivals = slots[number].arrivals;
  return atomic_exchange(&slots[number].delivered, arrivals) != arrivals;
}

/* A forked child shares the pipe, and its signals are not the parent's. */
static bool is_subscribed(const Subscription *record, int number) {
  return record->number == number && record->process == getpid();
}

static void on_signal(int number) {
  int saved_errno = errno;
  unsigned arrivals = ++slots[number].arrivals;
  for (Subscription *record = records; record; record = record->next) {
    record->users++;
    if (is_subscribed(record, number)) {
      record->told = arrivals;
      (void)!write(record->fd, &(char){(char)number}, 1);
    }
    record->users--;
  }
  /* Another thread may have ended the last subscription since this handler was called. Raising
   * only once for each such end rules out a loop, whoever calls this handler. */
  if (slots[number].restored && !is_handled_here(number) && mark_delivered(number) &&
      atomic_exchange(&slots[number].restored, false))
    kill(getpid(), number);
  errno = saved_errno;
}

/* Hands a signal that nobody has taken to those who subscribed after it came, or with no subscriber
 * raises it again. Releases the lock first, as the earlier handler may do anything. */
static void pass_on_and_unlock(int number) {
  unsigned arrivals = slots[number].arrivals;
  for (Subscription *record = records; record && slots[number].delivered != arrivals;
       record = record->next) {
    if (is_subscribed(record, number) && atomic_exchange(&record->told, arrivals) != arrivals)
      (void)!write(record->fd, &(char){(char)number}, 1);
  }
  bool again = !slots[number].subscribers && mark_delivered(number);
  library_unlock();
  if (again) kill(getpid(), number);
}

unsigned signal_take(int number) {
  library_lock();
  if (mark_delivered(number)) slots[number].takers = 0;
  slots[number].takers++;
  unsigned ticket = slots[number].delivered;
  library_unlock();
  return ticket;
}

void signal_give_back(int number, unsigned ticket) {
  library_lock();
  if (ticket == slots[number].delivered && --slots[number].takers == 0) slots[number].delivered--;
  pass_on_and_unlock(number);
}

void signal_swap_action(int number, const struct sigaction *action, struct sigaction *before) {
  if (!is_handled_here(number))
    sigaction(number, action, before);
  else if (action)
    slots[number].earlier = *action;
  else
    *before = slots[number].earlier;
}

static bool is_function(const struct sigaction *action) {
  return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

/* If somebody has replaced our handler meanwhile, theirs stays. */
static void restore_handler(int number) {
  if (!is_handled_here(number)) {
    slots[number].displaced = true;
    return;
  }
  slots[number].restored = !slots[number].displaced || !is_function(&slots[number].earlier);
  sigaction(number, &slots[number].earlier, NULL);
}

/* The child has no loop to take its signals, so it gets the earlier handlers back. */
static void after_fork(void) {
  this_process = getpid();
  for (int number = 1; number < NSIG; number++) {
    if (slots[number].subscribers) restore_handler(number);
    slots[number].subscribers = 0;
    mark_delivered(number);
  }
  for (Subscription *record = records; record; record = record->next) record->users = 0;
}

static void init_once(void) {
  this_process = getpid();
  pthread_atfork(NULL, NULL, after_fork);
}

static Subscription *spare_record(void) {
  Subscription *record = spares;
  if (record) {
    spares = record->next_spare;
    return record;
  }
  record = calloc(1, sizeof *record);
  if (!record) return NULL;
  record->next = records;
  records = record;
  return record;
}

static Subscription *subscribe(int number, int fd) {
  Subscription *record = spare_record();
  if (!record) return NULL;
  record->fd = fd;
  record->process = this_process;
  /* What another handler has passed on while nobody subscribed has had its effect. */
  if (!slots[number].subscribers && !slots[number].restored) mark_delivered(number);
  record->told = slots[number].delivered;
  record->number = number;
  slots[number].restored = false;
  struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
  sigemptyset(&action.sa_mask);
  if (!is_handled_here(number)) {
    slots[number].displaced |= slots[number].subscribers > 0;
    sigaction(number, &action, &slots[number].earlier);
  }
  slots[number].subscribers++;
  return record;
}

Subscription *signal_subscribe(int number, int fd) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, init_once);
  library_lock();
  Subscription *record = subscribe(number, fd);
  library_unlock();
  return record;
}

void signal_unsubscribe(Subscription *subscription) {
  library_lock();
  int number = subscription->number;
  if (subscription->process == this_process && --slots[number].subscribers == 0)
    restore_handler(number);
  subscription->number = 0;
  while (subscription->users > 0) sched_yield();
  subscription->next_spare = spares;
  spares = subscription;
  pass_on_and_unlock(number);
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
