/* The monotonic clock, in nanoseconds. */
#ifndef EVLOOP_PLATFORM_CLOCK_H
#define EVLOOP_PLATFORM_CLOCK_H

#include "platform/config.h"

#include <time.h>

BEGIN_INTERNAL

typedef int64_t Nanos;

#define MICROSECOND ((Nanos)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

/* Deadlines that have always passed, and that never will. */
#define AT_ONCE ((Nanos)0)
#define NEVER INT64_MAX

Nanos clock_now(void);

/* A bound that clock_now has not passed, at most 50 ms ahead of it, and quicker to read. */
Nanos clock_ceiling(void);

/* The time left until a deadline; 0 once it has passed. */
Nanos clock_left(Nanos deadline);

/* The same as a time-out for poll(): milliseconds, rounded up, and -1 for NEVER. */
int clock_left_ms(Nanos deadline);

/* A signal may cut it short. */
void clock_sleep(Nanos duration);

struct timespec clock_timespec(Nanos time);

/* Seconds since 1970, by the wall clock, which may be set back. */
double time_of_day(void);

static inline Nanos earlier(Nanos a, Nanos b) { return a < b ? a : b; }
static inline Nanos later(Nanos a, Nanos b) { return a > b ? a : b; }

static inline Nanos time_after(Nanos start, Nanos duration) {
  return duration == NEVER ? NEVER : start + duration;
}

END_INTERNAL

#endif
