#include "platform/linux/monitor.h"

#if HAS_LINUX

#include "platform/library.h"
#include "platform/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/timerfd.h>

/* Closing an instance waits for the kernel for many milliseconds, so a thread does it. */
static atomic_int closing;

static void *close_instance(void *fd) {
  descriptor_close((int)(intptr_t)fd);
  closing--;
  return NULL;
}

/* Instances that are being closed still count towards the user's limit. The wait for them has an
 * end, because the child of a fork has their count but not their threads. */
static int open_instance(int *fd) {
  for (Nanos end = clock_now() + SECOND;; clock_sleep(MILLISECOND)) {
    bool may_pass = closing > 0 && clock_now() < end;
    *fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (*fd >= 0) return 0;
    if (errno != EMFILE || !may_pass) return errno;
  }
}

/* The table of mounts is always readable, and whoever polls it first clears its sign of a change.
 * An edge stays until has_edge takes it, however many pollers look at the monitor before that. */
static int include(const Monitor *monitor, int fd) {
  struct epoll_event event = {EPOLLIN | (fd == monitor->inotify ? 0 : EPOLLET), {.fd = fd}};
  return epoll_ctl(monitor->fd, EPOLL_CTL_ADD, fd, &event) == 0 ? 0 : errno;
}

static bool has_edge(const Monitor *monitor) {
  struct epoll_event events[3];
  int count = epoll_wait(monitor->fd, events, 3, 0);
  return count > 1 || (count == 1 && events[0].data.fd != monitor->inotify);
}

static int open_parts(Monitor *monitor) {
  monitor->fd = epoll_create1(EPOLL_CLOEXEC);
  int error = monitor->fd < 0 ? errno : include(monitor, monitor->inotify);
  if (error) return error;
  monitor->mounts = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
  if (monitor->mounts < 0) return errno == EMFILE || errno == ENFILE ? errno : 0;
  error = include(monitor, monitor->mounts);
  has_edge(monitor); /* the first is no change */
  return error;
}

int monitor_open(Monitor *monitor) {
  *monitor = (Monitor){.mounts = -1, .alarm = -1, .forks = library_forks};
  int error = open_instance(&monitor->inotify);
  if (error) return error;
  error = open_parts(monitor);
  if (error) monitor_close(monitor);
  return error;
}

/* In the child of a fork the parent still has the instance, so closing it takes no time. */
void monitor_close(Monitor *monitor) {
  if (monitor->fd >= 0) descriptor_close(monitor->fd);
  if (monitor->mounts >= 0) descriptor_close(monitor->mounts);
  if (monitor->alarm >= 0) descriptor_close(monitor->alarm);
  void *argument = (void *)(intptr_t)monitor->inotify; /* NOLINT(performance-no-int-to-ptr) */
  Thread thread;
  closing++;
  if (monitor->forks == library_forks && thread_start(&thread, close_instance, argument, NULL) == 0)
    thread_detach(thread);
  else
    close_instance(argument);
}

static int open_alarm(Monitor *monitor) {
  int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
  if (fd < 0) return errno;
  int error = include(monitor, fd);
  if (error)
    descriptor_close(fd);
  else
    monitor->alarm = fd;
  return error;
}

int monitor_set_alarm(Monitor *monitor, Nanos delay) {
  int error = delay && monitor->alarm < 0 ? open_alarm(monitor) : 0;
  if (monitor->alarm < 0) return error;
  struct itimerspec when = {.it_value = {(time_t)(delay / SECOND), (long)(delay % SECOND)}};
  return timerfd_settime(monitor->alarm, 0, &when, NULL) == 0 ? 0 : errno;
}

static const struct inotify_event *next_event(const Monitor *monitor) {
  return monitor->look_again ? NULL : (const void *)(monitor->events + monitor->start);
}

/* Queued events come first, as they tell of where the paths led until now. */
int monitor_peek(Monitor *monitor, const struct inotify_event **event) {
  if (monitor->start == monitor->end && !monitor->look_again) {
    Transfer count = descriptor_read(monitor->inotify, monitor->events, sizeof monitor->events);
    monitor->look_again = count == -EAGAIN && has_edge(monitor);
    if (count < 0 && !monitor->look_again) return (int)-count;
    monitor->start = 0;
    monitor->end = count < 0 ? 0 : (size_t)count;
  }
  *event = next_event(monitor);
  return 0;
}

void monitor_advance(Monitor *monitor) {
  const struct inotify_event *event = next_event(monitor);
  if (event) monitor->start += sizeof *event + event->len;
  monitor->look_again = false;
}

#endif
