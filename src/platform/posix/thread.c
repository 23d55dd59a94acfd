#include "platform/thread.h"

#include <errno.h>

#if !IS_WINDOWS
uintptr_t thread_identity(void) { return (uintptr_t)pthread_self(); }

void mutex_init(Mutex *mutex) { pthread_mutex_init(mutex, NULL); }
void mutex_destroy(Mutex *mutex) { pthread_mutex_destroy(mutex); }
void mutex_lock(Mutex *mutex) { pthread_mutex_lock(mutex); }
void mutex_unlock(Mutex *mutex) { pthread_mutex_unlock(mutex); }
#endif

#if HAS_THREADS && !IS_WINDOWS

#include "platform/linux/cpu_quota.h"

#include <sched.h>
#include <unistd.h>

void thread_block_signals(SignalMask *before) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, before);
}

void thread_restore_signals(const SignalMask *mask) { pthread_sigmask(SIG_SETMASK, mask, NULL); }

int thread_start(Thread *thread, void *(*body)(void *), void *argument, SignalMask *mask) {
  SignalMask own;
  thread_block_signals(&own);
  if (mask) *mask = own;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
  int error = pthread_create(thread, &attributes, body, argument);
  pthread_attr_destroy(&attributes);
  thread_restore_signals(&own);
  return error;
}

void thread_join(Thread thread) { pthread_join(thread, NULL); }
void thread_detach(Thread thread) { pthread_detach(thread); }

void thread_ensure(void (*body)(void *), void (*clean_up)(void *), void *argument) {
  pthread_cleanup_push(clean_up, argument);
  body(argument);
  pthread_cleanup_pop(true);
}

static int allowed_cores(void) {
#if HAS_LINUX
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  long count = sysconf(_SC_NPROCESSORS_ONLN);
  return count > 0 ? (int)count : 1;
}

int thread_cores(void) {
#if HAS_LINUX
  return cpu_quota_limit(allowed_cores());
#else
  return allowed_cores();
#endif
}

bool thread_spin_until(atomic_bool *flag) {
  Nanos end = clock_now() + THREAD_SPIN_TIME;
  while (!atomic_load_explicit(flag, memory_order_acquire)) {
    if (clock_now() > end) return false;
    sched_yield(); /* the thread that is to set it may be waiting for this core */
  }
  return true;
}

void condition_init(Condition *condition) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
#ifndef __APPLE__
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
#endif
  pthread_cond_init(condition, &attributes);
  pthread_condattr_destroy(&attributes);
}

void condition_destroy(Condition *condition) { pthread_cond_destroy(condition); }
void condition_wake_one(Condition *condition) { pthread_cond_signal(condition); }
void condition_wake_all(Condition *condition) { pthread_cond_broadcast(condition); }

void condition_wait(Condition *condition, Mutex *mutex, Nanos deadline) {
  if (deadline == NEVER) {
    pthread_cond_wait(condition, mutex);
    return;
  }
#ifdef __APPLE__
  struct timespec left = clock_timespec(clock_left(deadline));
  pthread_cond_timedwait_relative_np(condition, mutex, &left);
#else
  struct timespec end = clock_timespec(deadline);
  pthread_cond_timedwait(condition, mutex, &end);
#endif
}

#elif !HAS_THREADS

#pragma GCC diagnostic ignored "-Wunused-parameter"

int thread_start(Thread *thread, void *(*body)(void *), void *argument, SignalMask *mask) {
  return ENOSYS;
}
void thread_restore_signals(const SignalMask *mask) {}
void thread_block_signals(SignalMask *before) {}
void thread_join(Thread thread) {}
void thread_ensure(void (*body)(void *), void (*clean_up)(void *), void *argument) {}
int thread_cores(void) { return 1; }
void thread_detach(Thread thread) {}
bool thread_spin_until(atomic_bool *flag) { return atomic_load(flag); }
void condition_init(Condition *condition) {}
void condition_destroy(Condition *condition) {}
void condition_wake_one(Condition *condition) {}
void condition_wake_all(Condition *condition) {}
void condition_wait(Condition *condition, Mutex *mutex, Nanos deadline) {}

#endif
