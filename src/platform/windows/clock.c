#include "platform/clock.h"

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

Nanos clock_ceiling(void) { return clock_now(); }

void clock_sleep(Nanos duration) { Sleep((DWORD)((duration + MILLISECOND - 1) / MILLISECOND)); }

#endif
