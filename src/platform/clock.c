#include "platform/clock.h"

#include <limits.h>
#include <sys/time.h>

Nanos clock_left(Nanos deadline) {
  return deadline <= AT_ONCE ? 0 : later(deadline - clock_now(), 0);
}

int clock_left_ms(Nanos deadline) {
  if (deadline == NEVER) return -1;
  Nanos left = earlier(clock_left(deadline), INT_MAX * MILLISECOND);
  return (int)((left + MILLISECOND - 1) / MILLISECOND);
}

struct timespec clock_timespec(Nanos time) {
  return (struct timespec){.tv_sec = (time_t)(time / SECOND), .tv_nsec = (long)(time % SECOND)};
}

double time_of_day(void) {
  struct timeval now;
  gettimeofday(&now, NULL);
  return (double)now.tv_sec + (double)now.tv_usec / 1e6;
}

#if IS_WINDOWS

#include "platform/windows/system.h"

Nanos clock_now(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  /* In two parts, or the product would overflow. */
  return ticks.QuadPart / rate.QuadPart * SECOND +
         ticks.QuadPart % rate.QuadPart * SECOND / rate.QuadPart;
}

void clock_sleep(Nanos duration) { Sleep((DWORD)((duration + MILLISECOND - 1) / MILLISECOND)); }

#else

static Nanos read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

Nanos clock_now(void) { return read_clock(CLOCK_MONOTONIC); }

void clock_sleep(Nanos duration) {
  struct timespec time = clock_timespec(duration);
  nanosleep(&time, NULL);
}

#endif

Nanos clock_ceiling(void) {
#if HAS_LINUX
  return read_clock(CLOCK_MONOTONIC_COARSE) + 50 * MILLISECOND; /* it lags by a tick or two */
#else
  return clock_now();
#endif
}
