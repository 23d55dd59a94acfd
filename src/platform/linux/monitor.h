/* One descriptor for all that Linux can tell of paths: an inotify instance, the table of mounts,
 * and an alarm for what neither covers. It knows nothing of what is watched, or for whom. */
#ifndef EVLOOP_PLATFORM_LINUX_MONITOR_H
#define EVLOOP_PLATFORM_LINUX_MONITOR_H

#include "platform/descriptor.h"

BEGIN_INTERNAL

struct inotify_event;

typedef struct Monitor {
  int fd; /* an epoll instance over the next three */
  int inotify;
  int mounts; /* -1 without /proc, and then mounts go unnoticed */
  int alarm;  /* -1 until it is first set */
  unsigned forks;
  bool look_again;
  size_t start, end;
  _Alignas(int) char events[4096];
} Monitor;

/* Those that return an int give 0 or an errno value. */

int monitor_open(Monitor *monitor);
void monitor_close(Monitor *monitor);

/* Replaces any earlier alarm. A delay of 0 sets none. */
int monitor_set_alarm(Monitor *monitor, Nanos delay);

/* Gives the next event without taking it, or fails with EAGAIN. The event is NULL if any path may
 * lead elsewhere now, because the mounts have changed or the alarm is due. */
int monitor_peek(Monitor *monitor, const struct inotify_event **event);
void monitor_advance(Monitor *monitor);

END_INTERNAL

#endif
