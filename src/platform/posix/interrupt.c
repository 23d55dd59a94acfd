#include "platform/interrupt.h"

#if HAS_LOOP_THREAD

#include "platform/library.h"
#include "platform/posix/chained_handler.h"
#include "platform/sleep_probe.h"
#include "platform/thread.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#define NOBODY ((uintptr_t)0)

#if HAS_LINUX
#define SENT_BY_THREAD(info) ((info)->si_code == SI_TKILL)
#else
#define SENT_BY_THREAD(info) false
#endif

/* A handler can take no lock, so records are reused but never freed or unlinked. */
struct Interrupt {
  Interrupt *next;
  _Atomic uintptr_t target;
  _Atomic uintptr_t signalled; /* the thread that a signal is on its way to */
  _Atomic uintptr_t probed;    /* the thread that the probe looks at */
  SleepProbe probe;
  bool open;
  InterruptAction *action;
  void *argument;
};

static Interrupt *_Atomic records;

static void on_signal(int number, siginfo_t *info, void *context);

/* The library's lock guards `open`, the probe's file, the handler, and a target's life while it is
 * signalled. */
static ChainedHandler chained = {.number = SIGURG, .handler = on_signal, .always = true};
static pthread_key_t thread_end_key;

static void on_signal(int number, siginfo_t *info, void *context) {
  (void)number;
  int saved_errno = errno;
  const Interrupt *sender = NULL;
  for (Interrupt *record = records; record; record = record->next) {
    uintptr_t self = thread_identity();
    /* The handler of an earlier signal may have taken this one's mark. */
    if (!sender && record->probed == self && SENT_BY_THREAD(info)) sender = record;
    if (!atomic_compare_exchange_strong(&record->signalled, &self, NOBODY)) continue;
    sender = record;
    if (record->target == self)
      record->action(record->argument, sleep_probe_was_asleep(&record->probe, context));
  }
  relay_repeat_action();
  chained_handler_pass_on(&chained, info, context);
  if (sender) sleep_probe_resume_call(&sender->probe, context);
  errno = saved_errno;
}

static void on_thread_end(void *unused) {
  (void)unused;
  library_lock();
  for (Interrupt *record = records; record; record = record->next) {
    atomic_compare_exchange_strong(&record->target, &(uintptr_t){thread_identity()}, NOBODY);
    atomic_compare_exchange_strong(&record->probed, &(uintptr_t){thread_identity()}, NOBODY);
  }
  library_unlock();
}

static Interrupt *spare_record(void) {
  for (Interrupt *record = records; record; record = record->next)
    if (!record->open) return record;
  Interrupt *record = calloc(1, sizeof *record);
  if (!record) return NULL;
  if (!records) pthread_key_create(&thread_end_key, on_thread_end);
  record->next = records;
  records = record;
  return record;
}

Interrupt *interrupt_open(InterruptAction *action, void *argument) {
  library_lock();
  Interrupt *record = spare_record();
  if (record) {
    record->open = true;
    record->signalled = record->probed = NOBODY;
    record->probe.thread = 0;
    record->probe.fd = -1;
    record->action = action;
    record->argument = argument;
    chained_handler_retain(&chained);
  }
  library_unlock();
  return record;
}

void interrupt_close(Interrupt *interrupt) {
  interrupt_clear_target(interrupt);
  library_lock();
  interrupt->open = false;
  sleep_probe_close(&interrupt->probe);
  chained_handler_release(&chained);
  library_unlock();
}

void interrupt_aim_here(Interrupt *interrupt) {
  if (atomic_load_explicit(&interrupt->target, memory_order_relaxed) == thread_identity()) return;
  if (interrupt->probed != thread_identity()) {
    pthread_setspecific(thread_end_key, &thread_end_key);
    sleep_probe_aim_here(&interrupt->probe);
    interrupt->probed = thread_identity();
  }
  interrupt->target = thread_identity();
}

void interrupt_clear_target(Interrupt *interrupt) { interrupt->target = NOBODY; }

bool interrupt_send(Interrupt *interrupt, bool repeated) {
  library_lock();
  uintptr_t target = interrupt->target;
  bool sends = target != NOBODY && sleep_probe_allows_signal(&interrupt->probe, repeated);
  if (sends) {
    interrupt->signalled = target;
    pthread_kill((pthread_t)target, SIGURG);
  }
  library_unlock();
  return sends;
}

#elif !HAS_THREADS

#pragma GCC diagnostic ignored "-Wunused-parameter"

Interrupt *interrupt_open(InterruptAction *action, void *argument) { return NULL; }
void interrupt_close(Interrupt *interrupt) {}
void interrupt_aim_here(Interrupt *interrupt) {}
void interrupt_clear_target(Interrupt *interrupt) {}
bool interrupt_send(Interrupt *interrupt, bool repeated) { return false; }

#endif
