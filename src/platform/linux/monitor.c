#include "platform/config.h"

#if HAS_LINUX

#include "platform/library.h"
#include "platform/linux/monitor.h"
#include "platform/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#define MAX_PRUNED 256

typedef struct InodeWatch {
  HashEntry entry; /* its hash is inotify's number for it */
  List subscriptions;
  Link unused;
} InodeWatch;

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
 * An edge stays until it is acknowledged, however many pollers look at the monitor first. */
static int include(const Monitor *monitor, int fd) {
  struct epoll_event event = {EPOLLIN | (fd == monitor->inotify ? 0 : EPOLLET), {.fd = fd}};
  return epoll_ctl(monitor->fd, EPOLL_CTL_ADD, fd, &event) == 0 ? 0 : errno;
}

bool monitor_acknowledge(Monitor *monitor) {
  struct epoll_event events[3];
  bool mounts_changed = false;
  for (int i = epoll_wait(monitor->fd, events, 3, 0) - 1; i >= 0; i--) {
    if (events[i].data.fd == monitor->mounts) mounts_changed = true;
    if (events[i].data.fd == monitor->alarm) monitor->alarm_at = NEVER;
  }
  return mounts_changed;
}

static int open_parts(Monitor *monitor) {
  monitor->fd = epoll_create1(EPOLL_CLOEXEC);
  int error = monitor->fd < 0 ? errno : include(monitor, monitor->inotify);
  if (error) return error;
  monitor->alarm = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
  error = monitor->alarm < 0 ? errno : include(monitor, monitor->alarm);
  if (error) return error;
  monitor->mounts = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
  if (monitor->mounts < 0) return errno == EMFILE || errno == ENFILE ? errno : 0;
  error = include(monitor, monitor->mounts);
  monitor_acknowledge(monitor); /* the first is no change */
  return error;
}

int monitor_open(Monitor *monitor) {
  *monitor = (Monitor){.mounts = -1, .alarm = -1, .alarm_at = NEVER, .forks = library_forks};
  int error = open_instance(&monitor->inotify);
  if (error) return error;
  error = open_parts(monitor);
  if (error) monitor_close(monitor);
  return error;
}

/* Returns inotify's number for it. */
static int free_unused(Monitor *monitor) {
  InodeWatch *inode = CONTAINER_OF(list_pop(&monitor->unused), InodeWatch, unused);
  int watch = (int)inode->entry.hash;
  hash_remove(&monitor->watches, &inode->entry);
  free(inode);
  return watch;
}

/* In the child of a fork the parent still has the instance, so closing it takes no time. */
void monitor_close(Monitor *monitor) {
  while (monitor->unused) free_unused(monitor);
  hash_free(&monitor->watches);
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

void monitor_set_alarm(Monitor *monitor, Nanos time) {
  if (time >= monitor->alarm_at) return;
  monitor->alarm_at = time;
  Nanos delay = later(clock_left(time), 1);
  struct itimerspec when = {.it_value = {(time_t)(delay / SECOND), (long)(delay % SECOND)}};
  timerfd_settime(monitor->alarm, 0, &when, NULL);
}

/* Subscriptions */

void monitor_prune(Monitor *monitor) {
  for (int i = 0; i < MAX_PRUNED && monitor->unused; i++)
    inotify_rm_watch(monitor->inotify, free_unused(monitor));
}

static InodeWatch *find_watch(const Monitor *monitor, int watch) {
  HashEntry *entry = hash_find(&monitor->watches, (size_t)watch, NULL);
  return entry ? CONTAINER_OF(entry, InodeWatch, entry) : NULL;
}

/* Unused watches count towards the user's limit. */
static InodeWatch *add_watch(Monitor *monitor, const char *path, uint32_t mask) {
  int watch;
  while ((watch = inotify_add_watch(monitor->inotify, path, mask | IN_MASK_ADD)) < 0) {
    if (errno != ENOSPC || !monitor->unused) return NULL;
    monitor_prune(monitor);
  }
  InodeWatch *inode = find_watch(monitor, watch);
  if (inode) return inode;
  inode = calloc(1, sizeof *inode);
  if (inode && hash_insert(&monitor->watches, &inode->entry, (size_t)watch)) return inode;
  free(inode);
  inotify_rm_watch(monitor->inotify, watch);
  errno = ENOMEM;
  return NULL;
}

Subscription *monitor_subscribe(Monitor *monitor, const char *path, uint32_t mask,
                                Subscriber *subscriber) {
  Subscription *subscription = malloc(sizeof *subscription);
  InodeWatch *inode = subscription ? add_watch(monitor, path, mask) : NULL;
  if (!inode) {
    int error = errno;
    free(subscription);
    errno = error;
    return NULL;
  }
  *subscription =
      (Subscription){.inode = inode, .subscriber = subscriber, .watch = (int)inode->entry.hash};
  list_discard(&monitor->unused, &inode->unused);
  list_prepend(&inode->subscriptions, &subscription->link); /* so it misses the current event */
  return subscription;
}

void monitor_unsubscribe(Monitor *monitor, Subscription *subscription) {
  if (!subscription) return;
  InodeWatch *inode = subscription->inode;
  if (monitor->unnotified == &subscription->link)
    monitor->unnotified = list_after(inode->subscriptions, &subscription->link);
  list_remove(&inode->subscriptions, &subscription->link);
  if (!inode->subscriptions) list_append(&monitor->unused, &inode->unused);
  free(subscription);
}

/* Events */

static void hand_out(Monitor *monitor, const struct inotify_event *event) {
  if (event->mask & IN_Q_OVERFLOW) monitor->overflowed = true;
  const InodeWatch *inode = find_watch(monitor, event->wd);
  if (!inode) return;
  monitor->events++;
  for (monitor->unnotified = inode->subscriptions; monitor->unnotified;) {
    Subscriber *subscriber = CONTAINER_OF(monitor->unnotified, Subscription, link)->subscriber;
    monitor->unnotified = list_after(inode->subscriptions, monitor->unnotified);
    if (subscriber->last_event == monitor->events) continue;
    subscriber->last_event = monitor->events;
    subscriber->on_event(subscriber, event);
  }
}

/* A read that leaves room for the longest event has emptied the queue. */
bool monitor_dispatch(Monitor *monitor, Nanos until) {
  _Alignas(struct inotify_event) char buffer[4096];
  for (bool found = false;; found = true) {
    Transfer count = descriptor_read(monitor->inotify, buffer, sizeof buffer);
    if (count <= 0) return found;
    for (size_t at = 0; at < (size_t)count;) {
      const struct inotify_event *event = (const void *)(buffer + at);
      at += sizeof *event + event->len;
      hand_out(monitor, event);
    }
    bool is_empty = sizeof buffer - (size_t)count > sizeof(struct inotify_event) + NAME_MAX;
    if (is_empty || clock_now() >= until) return true;
  }
}

#endif
