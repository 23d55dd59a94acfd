#include "platform/notify.h"

#if !IS_WINDOWS

#include <errno.h>
#include <string.h>
#include <unistd.h>

#if HAS_NOTIFY

#include <limits.h>
#include <stdlib.h>
#include <sys/inotify.h>

#define CREATED (IN_CREATE | IN_MOVED_TO)
#define CHANGED (IN_MODIFY | IN_ATTRIB)
#define REMOVED (IN_DELETE | IN_MOVED_FROM)
#define ENDED (IN_DELETE_SELF | IN_MOVE_SELF | IN_IGNORED | IN_UNMOUNT)
#define INTEREST (CREATED | CHANGED | REMOVED | IN_DELETE_SELF | IN_MOVE_SELF | IN_ONLYDIR)

static int add_watch(Notifier *notifier, int fd, const char *path) {
  if (inotify_add_watch(fd, path, INTEREST) >= 0) return 0;
  char full[PATH_MAX];
  if (errno != ENOTDIR || !realpath(path, full)) return errno;
  char *name = strrchr(full, '/') + 1;
  snprintf(notifier->only, sizeof notifier->only, "%s", name);
  *name = '\0';
  return inotify_add_watch(fd, full, INTEREST) >= 0 ? 0 : errno;
}

int notifier_open(Notifier *notifier, const char *path, int *fd) {
  *fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  if (*fd < 0) return errno;
  int error = add_watch(notifier, *fd, path);
  if (error) descriptor_close(*fd);
  return error;
}

void notifier_close(Notifier *notifier, int fd) {
  (void)notifier;
  descriptor_close(fd);
}

bool notifier_report(Notifier *notifier, const Change *change) {
  (void)notifier, (void)change;
  return false;
}

static const struct inotify_event *first_event(const Notifier *notifier) {
  return (const void *)(notifier->events + notifier->start);
}

void notifier_advance(Notifier *notifier) {
  notifier->start += sizeof(struct inotify_event) + first_event(notifier)->len;
}

static const char *event_name(uint32_t mask) {
  if (mask & IN_Q_OVERFLOW) return "overflow";
  if (mask & ENDED) return "";
  return mask & CREATED ? "created" : mask & REMOVED ? "removed" : "changed";
}

int notifier_peek(Notifier *notifier, int fd, Change *change) {
  for (;; notifier_advance(notifier)) {
    if (notifier->start == notifier->end) {
      Transfer count = descriptor_read(fd, notifier->events, sizeof notifier->events);
      if (count < 0) return (int)-count;
      notifier->start = 0;
      notifier->end = (size_t)count;
    }
    const struct inotify_event *event = first_event(notifier);
    snprintf(change->name, sizeof change->name, "%s", event->len ? event->name : "");
    snprintf(change->event, sizeof change->event, "%s", event_name(event->mask));
    if (event->mask & (ENDED | IN_Q_OVERFLOW)) return 0;
    if (event->len && (!notifier->only[0] || strcmp(notifier->only, change->name) == 0)) return 0;
  }
}

#else

int notifier_open(Notifier *notifier, const char *path, int *fd) {
  if (access(path, F_OK) != 0) return errno;
  int fds[2], error = pipe_open(fds);
  if (error) return error;
  descriptor_unblock(*fd = fds[0]);
  descriptor_unblock(notifier->feed = fds[1]);
  return 0;
}

void notifier_close(Notifier *notifier, int fd) {
  descriptor_close(notifier->feed);
  descriptor_close(fd);
}

/* A change is smaller than PIPE_BUF, so it is written whole or not at all. */
bool notifier_report(Notifier *notifier, const Change *change) {
  return write(notifier->feed, change, sizeof *change) > 0;
}

int notifier_peek(Notifier *notifier, int fd, Change *change) {
  if (!notifier->end) {
    Transfer count = descriptor_read(fd, notifier->events, sizeof *change);
    if (count < 0) return (int)-count;
    notifier->end = (size_t)count;
  }
  memcpy(change, notifier->events, sizeof *change);
  return 0;
}

void notifier_advance(Notifier *notifier) { notifier->end = 0; }

#endif

#endif
