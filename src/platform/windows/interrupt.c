/* The sender suspends the target, and runs the action in its place. Like a signal handler, an
 * action takes no lock and allocates nothing, so it does not matter where the target has stopped.
 */
#include "platform/interrupt.h"

#if IS_WINDOWS && HAS_THREADS

#include "platform/thread.h"
#include "platform/windows/system.h"

#include <stdlib.h>

struct Interrupt {
  InterruptAction *action;
  void *argument;
  Mutex mutex; /* guards the target, and is held while that is suspended */
  HANDLE target;
};

Interrupt *interrupt_open(InterruptAction *action, void *argument) {
  Interrupt *interrupt = malloc(sizeof *interrupt);
  if (!interrupt) return NULL;
  *interrupt = (Interrupt){.action = action, .argument = argument};
  mutex_init(&interrupt->mutex);
  return interrupt;
}

void interrupt_close(Interrupt *interrupt) {
  interrupt_clear_target(interrupt);
  mutex_destroy(&interrupt->mutex);
  free(interrupt);
}

static void aim(Interrupt *interrupt, HANDLE target) {
  mutex_lock(&interrupt->mutex);
  if (interrupt->target) CloseHandle(interrupt->target);
  interrupt->target = target;
  mutex_unlock(&interrupt->mutex);
}

void interrupt_aim_here(Interrupt *interrupt) {
  DWORD rights = THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT | THREAD_QUERY_LIMITED_INFORMATION;
  aim(interrupt, OpenThread(rights, FALSE, GetCurrentThreadId()));
}

void interrupt_clear_target(Interrupt *interrupt) { aim(interrupt, NULL); }

static bool act_in_place_of(HANDLE target, const Interrupt *interrupt) {
  if (GetThreadId(target) == GetCurrentThreadId()) {
    interrupt->action(interrupt->argument, false);
    return true;
  }
  if (SuspendThread(target) == (DWORD)-1) return false;
  /* SuspendThread only asks. Reading the registers waits until the thread has stopped. */
  CONTEXT registers = {.ContextFlags = CONTEXT_CONTROL};
  bool stopped = GetThreadContext(target, &registers);
  if (stopped) interrupt->action(interrupt->argument, false);
  ResumeThread(target);
  return stopped;
}

bool interrupt_send(Interrupt *interrupt, bool repeated) {
  (void)repeated;
  mutex_lock(&interrupt->mutex);
  bool sent = interrupt->target && act_in_place_of(interrupt->target, interrupt);
  mutex_unlock(&interrupt->mutex);
  return sent;
}

#endif
