#include "platform/notify.h"

#if !IS_WINDOWS

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Gives the notifier its absolute path, if there is such a file. */
static int locate(Notifier *notifier, const char *path, struct stat *status) {
  char current[sizeof notifier->path] = "";
  if (stat(path, status) != 0 || (*path != '/' && !getcwd(current, sizeof current))) return errno;
  int size =
      snprintf(notifier->path, sizeof notifier->path, "%s%s%s", current, *current ? "/" : "", path);
  return size < (int)sizeof notifier->path ? 0 : ENAMETOOLONG;
}

#if HAS_NOTIFY

#include "platform/linux/monitor.h"
#include "platform/linux/route.h"

#include <stdlib.h>

/* The time between looks at what cannot be watched. A directory has as long to come back, since
 * replacing one takes two steps. */
#define INTERVAL (250 * MILLISECOND)

typedef struct Subject {
  const char *path; /* the notifier's */
  Monitor monitor;
  Route route;
  Nanos end; /* of the watch, unless the directory is back by then; NEVER while it is there */
  bool over;
} Subject;

/* Following the path */

static const char *file_name(const Subject *subject) { return strrchr(subject->path, '/') + 1; }

/* The directory that is watched, or that in which the path names a file. */
static bool directory_is_gone(const Subject *subject) {
  if (subject->route.exists || subject->route.awaits_link) return false;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s", subject->path);
  if (!subject->route.is_directory) path[file_name(subject) - subject->path] = '\0';
  struct stat status;
  return stat(path, &status) == 0 ? !S_ISDIR(status.st_mode) : errno == ENOENT || errno == ENOTDIR;
}

/* Decides, from a fresh route, whether the watch is over or needs another look. */
static int plan_next_look(Subject *subject) {
  Nanos now = clock_now();
  if (!directory_is_gone(subject))
    subject->end = NEVER;
  else if (subject->end == NEVER)
    subject->end = now + INTERVAL;
  subject->over = now >= subject->end;
  bool needed = subject->end != NEVER || subject->route.has_gaps || subject->monitor.mounts < 0;
  return monitor_set_alarm(&subject->monitor, needed && !subject->over ? INTERVAL : 0);
}

/* Opening and closing */

int notifier_open(Notifier *notifier, const char *path, int *fd) {
  struct stat status;
  int error = locate(notifier, path, &status);
  if (error) return error;
  Subject *subject = notifier->subject = malloc(sizeof *subject);
  if (!subject) return ENOMEM;
  *subject = (Subject){.path = notifier->path,
                       .end = NEVER,
                       .route = {.target = -1, .is_directory = S_ISDIR(status.st_mode)}};
  error = monitor_open(&subject->monitor);
  if (error) {
    free(subject);
    return error;
  }
  *fd = subject->monitor.fd;
  Route *route = &subject->route;
  error = route_follow(route, subject->monitor.inotify, subject->path);
  if (!error && route->is_directory && route->target < 0) error = route->has_gaps ? EACCES : ENOENT;
  if (!error) error = plan_next_look(subject);
  if (error) notifier_close(notifier, *fd);
  return error;
}

void notifier_close(Notifier *notifier, int fd) {
  (void)fd;
  monitor_close(&notifier->subject->monitor);
  route_free(&notifier->subject->route);
  free(notifier->subject);
}

/* Events */

bool notifier_report(Notifier *notifier, const Change *change) {
  (void)notifier, (void)change;
  return false;
}

static const char *event_name(uint32_t mask) {
  return mask & CREATED ? "created" : mask & REMOVED ? "removed" : "changed";
}

static void set_change(Notifier *notifier, const char *name, const char *event) {
  snprintf(notifier->change.name, sizeof notifier->change.name, "%s", name);
  snprintf(notifier->change.event, sizeof notifier->change.event, "%s", event);
  notifier->has_change = true;
}

static bool is_same_inode(const struct stat *one, const struct stat *other) {
  return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

/* Removing or replacing a file also changes its count of links, which is not worth an event. */
static bool is_same_file(const Subject *subject) {
  struct stat status;
  return stat(subject->path, &status) == 0 && is_same_inode(&status, &subject->route.status);
}

/* A watch stands for one inode, even if its number is used again. Without one, the status tells. */
static bool target_differs(const Route *one, const Route *other) {
  if (!one->exists || !other->exists) return one->exists != other->exists;
  const struct stat *first = &one->status, *second = &other->status;
  if (one->target != other->target || !is_same_inode(first, second)) return true;
  return one->target < 0 &&
         (first->st_size != second->st_size || first->st_ctim.tv_sec != second->st_ctim.tv_sec ||
          first->st_ctim.tv_nsec != second->st_ctim.tv_nsec);
}

static bool names_the_file(const Subject *subject, const struct inotify_event *event) {
  return event && event->len && event->wd == subject->route.parent && !subject->route.has_links &&
         strcmp(event->name, file_name(subject)) == 0;
}

/* Moves the watches to where the path leads now, and tells of the difference. */
static int reroute(Notifier *notifier, const struct inotify_event *event) {
  Subject *subject = notifier->subject;
  const Route before = subject->route, *route = &subject->route;
  int error = route_follow(&subject->route, subject->monitor.inotify, subject->path);
  if (error) return error;
  bool differs = target_differs(&before, route);
  if (event && event->mask & IN_Q_OVERFLOW) {
    set_change(notifier, "", "overflow");
  } else if (route->is_directory) {
    if (differs && route->exists) set_change(notifier, "", "overflow");
  } else if (before.parent == route->parent && names_the_file(subject, event)) {
    set_change(notifier, file_name(subject), event_name(event->mask));
  } else if (differs) {
    set_change(notifier, file_name(subject),
               !before.exists  ? "created"
               : route->exists ? "changed"
                               : "removed");
  }
  return plan_next_look(subject);
}

static int handle_event(Notifier *notifier, const struct inotify_event *event) {
  Subject *subject = notifier->subject;
  const Route *route = &subject->route;
  if (!event || event->mask & IN_Q_OVERFLOW || route_is_affected(route, event))
    return reroute(notifier, event);
  if (event->wd != route->target) return 0;
  if (route->is_directory) {
    if (event->len) set_change(notifier, event->name, event_name(event->mask));
  } else if (!event->len &&
             (event->mask & IN_MODIFY || (event->mask & IN_ATTRIB && is_same_file(subject)))) {
    set_change(notifier, file_name(subject), "changed");
  }
  return 0;
}

/* An event that fails stays, so the next call tries it again. */
int notifier_peek(Notifier *notifier, int fd, Change *change) {
  (void)fd;
  Subject *subject = notifier->subject;
  while (!notifier->has_change && !subject->over) {
    const struct inotify_event *event;
    int error = monitor_peek(&subject->monitor, &event);
    if (!error) error = handle_event(notifier, event);
    if (error) return error;
    monitor_advance(&subject->monitor);
  }
  *change = notifier->has_change ? notifier->change : (Change){0};
  return 0;
}

#else

int notifier_open(Notifier *notifier, const char *path, int *fd) {
  struct stat status;
  int fds[2], error = locate(notifier, path, &status);
  if (!error) error = pipe_open(fds);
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
  if (!notifier->has_change) {
    Transfer count = descriptor_read(fd, (char *)&notifier->change, sizeof *change);
    if (count < 0) return (int)-count;
    notifier->has_change = true;
  }
  *change = notifier->change;
  return 0;
}

#endif

void notifier_advance(Notifier *notifier) { notifier->has_change = false; }

#endif
