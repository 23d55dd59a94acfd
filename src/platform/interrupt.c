#include "platform/interrupt.h"

#if HAS_THREADS

#include "platform/library.h"
#include "platform/thread.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#define NOBODY ((uintptr_t)0)

/* A handler can take no lock, so records are reused but never freed or unlinked. */
struct Interrupt {
  Interrupt *next;
  _Atomic uintptr_t target;
  atomic_bool sent;
  bool open;
  void (*action)(void *);
  void *argument;
};

static Interrupt *_Atomic records;

/* The library's lock guards `open`, the rest of these variables, and a target's life while it is
 * signalled. */
static int open_count;
static bool installed;
static struct sigaction earlier_handler;
static pthread_key_t farewell;

static void on_signal(int number, siginfo_t *info, void *context) {
  int saved_errno = errno;
  for (Interrupt *record = records; record; record = record->next)
    if (record->target == thread_identity() && atomic_exchange(&record->sent, false))
      record->action(record->argument);
  errno = saved_errno;
  if (earlier_handler.sa_handler == SIG_DFL || earlier_handler.sa_handler == SIG_IGN) return;
  if (earlier_handler.sa_flags & SA_SIGINFO)
    earlier_handler.sa_sigaction(number, info, context);
  else
    earlier_handler.sa_handler(number);
}

static void install_handler(void) {
  if (installed) return;
  struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
  sigemptyset(&action.sa_mask);
  sigaction(SIGURG, NULL, &earlier_handler);
  sigaction(SIGURG, &action, NULL);
  installed = true;
}

/* A handler that came after ours stays, and may still pass signals on to ours. */
static void remove_handler(void) {
  struct sigaction current;
  sigaction(SIGURG, NULL, &current);
  if (current.sa_sigaction == on_signal) sigaction(SIGURG, &earlier_handler, NULL);
  installed = current.sa_sigaction != on_signal && current.sa_handler != SIG_DFL &&
              current.sa_handler != SIG_IGN;
}

static void on_thread_end(void *unused) {
  (void)unused;
  library_lock();
  for (Interrupt *record = records; record; record = record->next) {
    uintptr_t self = thread_identity();
    atomic_compare_exchange_strong(&record->target, &self, NOBODY);
  }
  library_unlock();
}

static void init_once(void) { pthread_key_create(&farewell, on_thread_end); }

static Interrupt *spare_record(void) {
  for (Interrupt *record = records; record; record = record->next)
    if (!record->open) return record;
  Interrupt *record = calloc(1, sizeof *record);
  if (!record) return NULL;
  record->next = records;
  records = record;
  return record;
}

Interrupt *interrupt_open(void (*action)(void *), void *argument) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, init_once);
  library_lock();
  Interrupt *record = spare_record();
  if (record) {
    record->open = true;
    record->sent = false;
    record->action = action;
    record->argument = argument;
    open_count++;
    install_handler();
  }
  library_unlock();
  return record;
}

void interrupt_close(Interrupt *interrupt) {
  interrupt_dodge(interrupt);
  library_lock();
  interrupt->open = false;
  if (--open_count == 0) remove_handler();
  library_unlock();
}

void interrupt_aim_here(Interrupt *interrupt) {
  if (atomic_load_explicit(&interrupt->target, memory_order_relaxed) == thread_identity()) return;
  pthread_setspecific(farewell, &farewell);
  interrupt->target = thread_identity();
}

void interrupt_dodge(Interrupt *interrupt) { interrupt->target = NOBODY; }

void interrupt_send(Interrupt *interrupt) {
  library_lock();
  uintptr_t target = interrupt->target;
  if (target != NOBODY) {
    interrupt->sent = true;
    pthread_kill((pthread_t)target, SIGURG);
  }
  library_unlock();
}

#else

#pragma GCC diagnostic ignored "-Wunused-parameter"

Interrupt *interrupt_open(void (*action)(void *), void *argument) { return NULL; }
void interrupt_close(Interrupt *interrupt) {}
void interrupt_aim_here(Interrupt *interrupt) {}
void interrupt_dodge(Interrupt *interrupt) {}
void interrupt_send(Interrupt *interrupt) {}

#endif
