/* Windows' own threads, so that the module needs no other DLL. */
#include "platform/thread.h"

#if IS_WINDOWS

#include "platform/windows/system.h"

#include <process.h>
#include <stdlib.h>

_Static_assert(sizeof(Mutex) == sizeof(SRWLOCK), "a Mutex holds an SRWLOCK");

uintptr_t thread_identity(void) { return GetCurrentThreadId(); }

void mutex_init(Mutex *mutex) { InitializeSRWLock((SRWLOCK *)mutex); }
void mutex_destroy(Mutex *mutex) { (void)mutex; }
void mutex_lock(Mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void mutex_unlock(Mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }

#if HAS_THREADS

_Static_assert(sizeof(Condition) == sizeof(CONDITION_VARIABLE), "a Condition holds one");

typedef struct Start {
  void *(*body)(void *);
  void *argument;
} Start;

static unsigned __stdcall run(void *argument) {
  Start start = *(Start *)argument;
  free(argument);
  start.body(start.argument);
  return 0;
}

int thread_start(Thread *thread, void *(*body)(void *), void *argument, SignalMask *mask) {
  (void)mask;
  Start *start = malloc(sizeof *start);
  if (!start) return ENOMEM;
  *start = (Start){body, argument};
  *thread = (Thread)_beginthreadex(NULL, THREAD_STACK_BYTES, run, start,
                                   STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  if (*thread) return 0;
  free(start);
  return EAGAIN;
}

void thread_restore_signals(const SignalMask *mask) { (void)mask; }
void thread_block_signals(SignalMask *before) { (void)before; }

void thread_join(Thread thread) {
  WaitForSingleObject(thread, INFINITE);
  CloseHandle(thread);
}

void thread_detach(Thread thread) { CloseHandle(thread); }

void thread_ensure(void (*body)(void *), void (*clean_up)(void *), void *argument) {
  body(argument);
  clean_up(argument);
}

/* The masks cover one group of at most 64 cores, and are 0 in a process that spans several. */
int thread_cores(void) {
  DWORD_PTR allowed, present;
  DWORD count = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) && allowed != present)
    for (; allowed; allowed >>= 1) count += allowed & 1;
  else
    count = GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
  return count > 0 ? (int)count : 1;
}

bool thread_spin_until(atomic_bool *flag) {
  Nanos end = clock_now() + THREAD_SPIN_TIME;
  while (!atomic_load_explicit(flag, memory_order_acquire)) {
    if (clock_now() > end) return false;
    SwitchToThread(); /* the thread that is to set it may be waiting for this core */
  }
  return true;
}

static CONDITION_VARIABLE *native(Condition *condition) { return (CONDITION_VARIABLE *)condition; }

void condition_init(Condition *condition) { InitializeConditionVariable(native(condition)); }
void condition_destroy(Condition *condition) { (void)condition; }
void condition_wake_one(Condition *condition) { WakeConditionVariable(native(condition)); }
void condition_wake_all(Condition *condition) { WakeAllConditionVariable(native(condition)); }

void condition_wait(Condition *condition, Mutex *mutex, Nanos deadline) {
  DWORD ms = deadline == NEVER ? INFINITE : (DWORD)clock_left_ms(deadline);
  SleepConditionVariableSRW(native(condition), (SRWLOCK *)mutex, ms, 0);
}

#endif

#endif
