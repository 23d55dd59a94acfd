/* Threads, mutexes and condition variables. In a build without threads no thread starts and
 * nothing waits, so the layers above need no second version of their code. Mutexes work in every
 * build, because a host may post from threads of its own. */
#ifndef EVLOOP_PLATFORM_THREAD_H
#define EVLOOP_PLATFORM_THREAD_H

#include "platform/clock.h"

#if IS_WINDOWS
typedef void *Mutex; /* an SRWLOCK */
#else
#include <pthread.h>
typedef pthread_mutex_t Mutex;
#endif

#if HAS_THREADS && IS_WINDOWS
typedef char SignalMask;
typedef void *Thread;    /* a HANDLE */
typedef void *Condition; /* a CONDITION_VARIABLE */
#elif HAS_THREADS
#include <signal.h>
typedef sigset_t SignalMask;
typedef pthread_t Thread;
typedef pthread_cond_t Condition;
#else
typedef char SignalMask;
typedef char Thread;
typedef char Condition;
#endif

/* Lua allows 200 nested C calls, and some, such as gsub, have large frames. */
#define THREAD_STACK_BYTES ((size_t)8 << 20)
#define THREAD_SPIN_TIME (50 * MICROSECOND)

BEGIN_INTERNAL

/* Returns 0 or an errno value. The new thread starts with signals blocked. If `mask` is not NULL,
 * it gets the caller's signal mask. */
int thread_start(Thread *thread, void *(*body)(void *), void *argument, SignalMask *mask);

/* Lua runs with the mask that the program chose, because its child processes inherit it. */
void thread_restore_signals(const SignalMask *mask);
void thread_block_signals(SignalMask *before); /* which may be NULL */

void thread_join(Thread thread);
void thread_detach(Thread thread);

/* Calls `body` and then `clean_up`, even if C code calls pthread_exit in between. */
void thread_ensure(void (*body)(void *), void (*clean_up)(void *), void *argument);

/* How many this process may run on, and has the quota to keep busy. */
int thread_cores(void);

/* Never 0, and different for each living thread. */
uintptr_t thread_identity(void);

/* Spins until the flag is set, for about as long as it takes to sleep and be woken. */
bool thread_spin_until(atomic_bool *flag);

/* Keeps the core busy for as long as the flag is set, but not past the deadline. */
static inline void thread_pause_while(const atomic_bool *flag, Nanos deadline) {
  while (*flag && clock_now() < deadline) continue;
}

void mutex_init(Mutex *mutex);
void mutex_destroy(Mutex *mutex);
void mutex_lock(Mutex *mutex);
void mutex_unlock(Mutex *mutex);

void condition_init(Condition *condition);
void condition_destroy(Condition *condition);
void condition_wake_one(Condition *condition);
void condition_wake_all(Condition *condition);

/* May return early. */
void condition_wait(Condition *condition, Mutex *mutex, Nanos deadline);

END_INTERNAL

#endif
