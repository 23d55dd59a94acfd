/* A signal handler makes nanosleep, poll and their like fail with EINTR, SA_RESTART or not. A probe
 * lets a signal reach a thread without that. The sender asks it which system call the thread sleeps
 * in, and signals only if the handler can finish that call on the thread's behalf.
 *
 * This needs /proc on Linux, on x86-64 or ARM64. Elsewhere every thread counts as awake. */
#ifndef EVLOOP_PLATFORM_SLEEP_PROBE_H
#define EVLOOP_PLATFORM_SLEEP_PROBE_H

#include "platform/clock.h"

BEGIN_INTERNAL

/* Start with no `thread`, and an `fd` of -1. */
typedef struct SleepProbe {
  _Atomic long thread; /* the system's id of the thread to look at */
  long opened_for;     /* the thread whose file `fd` is */
  int fd;
  bool is_emulated;
  Nanos looked_at, cpu_time; /* the last look, and how long the thread had run by then */
  _Atomic int cpu_clock;
  _Atomic uint64_t call; /* the last call that was seen, and that the handler can make again */
} SleepProbe;

/* From now on the probe looks at the calling thread. */
void sleep_probe_aim_here(SleepProbe *probe);

/* Whether a signal would leave the thread's call as it is. Some time-outs start over after one, so
 * a `repeated` signal leaves those calls alone. Ask again after a millisecond, one sender at a
 * time.
 */
bool sleep_probe_allows_signal(SleepProbe *probe, bool repeated);

/* For the handler: whether the signal has found the thread in a system call. */
bool sleep_probe_was_asleep(const SleepProbe *probe, const void *context);

/* For the handler, as its last step: goes on with the call that the signal has interrupted. */
void sleep_probe_resume_call(const SleepProbe *probe, void *context);

void sleep_probe_close(SleepProbe *probe);

END_INTERNAL

#endif
