#include "platform/notify.h"

#if !IS_WINDOWS

#include <errno.h>
#include <string.h>
#include <unistd.h>

#if HAS_NOTIFY

#include "platform/library.h"
#include "platform/thread.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#define CREATED (IN_CREATE | IN_MOVED_TO)
#define CHANGED (IN_MODIFY | IN_ATTRIB)
#define REMOVED (IN_DELETE | IN_MOVED_FROM)
#define ENDED (IN_DELETE_SELF | IN_MOVE_SELF | IN_IGNORED | IN_UNMOUNT)
#define ENTRIES (CREATED | REMOVED | IN_DELETE_SELF | IN_MOVE_SELF | IN_ONLYDIR)

/* Linux follows 40 links, and a route has one more step at its end. */
#define MAX_STEPS 41

/* A name in a directory on which the meaning of the path depends: a link, a name that is missing,
 * or the watched file's own, since editors replace what they save. */
typedef struct Step {
  int watch;    /* of the directory; -1 if that may not be read */
  bool is_link; /* or was one, and may be about to be made again */
  char name[NAME_MAX + 1];
} Step;

/* How the path leads to its target at present. Each watch is -1 if there is none. */
typedef struct Route {
  int target; /* watches the file itself too, as its directory hears nothing of a mounted one */
  int parent; /* the watch of the file's directory */
  bool exists, has_links, awaits_link;
  ino_t inode;
  int count;
  Step steps[MAX_STEPS];
} Route;

typedef struct Subject {
  char path[PATH_MAX]; /* absolute */
  bool is_directory, over;
  unsigned forks;
  Route route;
  size_t start, end;
  _Alignas(struct inotify_event) char events[4096];
} Subject;

/* Following the path */

static const Step *find_step(const Route *route, int watch, const char *name) {
  for (const Step *step = route->steps; step < route->steps + route->count; step++)
    if (step->watch == watch && (!name || strcmp(step->name, name) == 0)) return step;
  return NULL;
}

/* Sets `error` only if the system is out of watches or memory. */
static int add_watch(int fd, const char *path, uint32_t mask, int *error) {
  int watch = inotify_add_watch(fd, path, mask);
  if (watch < 0 && (errno == ENOSPC || errno == ENOMEM)) *error = errno;
  return watch;
}

/* Adds the steps of the path to `route`. Leaves the directory of the last one in `directory`. */
static int walk(const Subject *subject, int fd, Route *route, char directory[PATH_MAX]) {
  char remaining[PATH_MAX], full[PATH_MAX], link[PATH_MAX];
  const char *rest = memcpy(remaining, subject->path, PATH_MAX);
  int error = 0;
  memcpy(directory, "/", 2);
  while (route->count < MAX_STEPS && *(rest += strspn(rest, "/"))) {
    Step *step = &route->steps[route->count];
    int length = (int)strcspn(rest, "/");
    snprintf(step->name, sizeof step->name, "%.*s", length, rest);
    rest += length;
    if (snprintf(full, PATH_MAX, "%s%s/", directory, step->name) >= PATH_MAX) return ENAMETOOLONG;
    char *slash = strrchr(full, '/');
    *slash = '\0';
    bool is_file = !*rest && !subject->is_directory;
    bool is_plain = readlink(full, link, PATH_MAX) < 0 && errno == EINVAL;
    if (is_plain && !is_file) {
      *slash = '/';
      memcpy(directory, full, PATH_MAX);
      continue;
    }
    /* The name is read again once it is watched, so that no change falls in between. */
    step->watch = add_watch(fd, directory, ENTRIES, &error);
    route->count++;
    ssize_t size = readlink(full, link, PATH_MAX);
    if (size < 0 && errno == EINVAL && !is_file) {
      rest -= length;
      continue;
    }
    if (size < 0) {
      const Step *before = find_step(&subject->route, step->watch, step->name);
      route->awaits_link = step->is_link = errno == ENOENT && before && before->is_link;
      if (is_file) route->parent = step->watch;
      break;
    }
    route->has_links = step->is_link = true;
    if (snprintf(full, PATH_MAX, "%.*s%s", (int)size, link, rest) >= PATH_MAX) return ENAMETOOLONG;
    rest = memcpy(remaining, full, PATH_MAX);
    if (*rest == '/') memcpy(directory, "/", 2);
  }
  return error;
}

static void remove_unless_used(int fd, int watch, const Route *route) {
  if (watch >= 0 && watch != route->target && !find_step(route, watch, NULL))
    inotify_rm_watch(fd, watch);
}

static const char *file_name(const Subject *subject) { return strrchr(subject->path, '/') + 1; }

/* The directory that is watched, or that in which the path names a file. */
static bool directory_is_gone(const Subject *subject) {
  char path[PATH_MAX];
  memcpy(path, subject->path, PATH_MAX);
  if (!subject->is_directory) path[file_name(subject) - subject->path] = '\0';
  struct stat status;
  return stat(path, &status) == 0 ? !S_ISDIR(status.st_mode) : errno == ENOENT || errno == ENOTDIR;
}

/* Moves the watches to where the path leads now. */
static int follow(Subject *subject, int fd) {
  Route route = {.parent = -1}, *old = &subject->route;
  char directory[PATH_MAX];
  int error = walk(subject, fd, &route, directory);
  route.target =
      add_watch(fd, subject->path, CHANGED | (subject->is_directory ? ENTRIES : 0), &error);
  if (route.target < 0 && route.parent >= 0) add_watch(fd, directory, ENTRIES | CHANGED, &error);
  if (error) return error;
  struct stat status;
  route.exists = stat(subject->path, &status) == 0;
  route.inode = route.exists ? status.st_ino : 0;
  remove_unless_used(fd, old->target, &route);
  for (int i = 0; i < old->count; i++) remove_unless_used(fd, old->steps[i].watch, &route);
  *old = route;
  subject->over = !route.exists && !route.awaits_link && directory_is_gone(subject);
  return 0;
}

/* Opening and closing */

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

static int describe_subject(Subject *subject, const char *path) {
  struct stat status;
  char current[PATH_MAX] = "";
  if (stat(path, &status) != 0 || (*path != '/' && !getcwd(current, sizeof current))) return errno;
  subject->is_directory = S_ISDIR(status.st_mode);
  subject->forks = library_forks;
  subject->route.target = -1;
  return snprintf(subject->path, PATH_MAX, "%s/%s", current, path) < PATH_MAX ? 0 : ENAMETOOLONG;
}

int notifier_open(Notifier *notifier, const char *path, int *fd) {
  Subject *subject = notifier->subject = calloc(1, sizeof *subject);
  int error = subject ? describe_subject(subject, path) : ENOMEM;
  if (!error) error = open_instance(fd);
  if (error) {
    free(subject);
    return error;
  }
  error = follow(subject, *fd);
  if (!error && (subject->is_directory ? subject->route.target : subject->route.parent) < 0)
    error = subject->route.exists ? EACCES : ENOENT;
  if (error) notifier_close(notifier, *fd);
  return error;
}

/* In the child of a fork the parent still has the instance, so closing it takes no time. */
void notifier_close(Notifier *notifier, int fd) {
  void *argument = (void *)(intptr_t)fd; /* NOLINT(performance-no-int-to-ptr) */
  Thread thread;
  closing++;
  if (notifier->subject->forks == library_forks &&
      thread_start(&thread, close_instance, argument, NULL) == 0)
    thread_detach(thread);
  else
    close_instance(argument);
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

/* Removing or replacing a file also changes its count of links, which is not worth an event. */
static bool is_same_file(const Subject *subject) {
  struct stat status;
  return stat(subject->path, &status) == 0 && status.st_ino == subject->route.inode;
}

/* For an event after which the path may lead elsewhere. */
static int reroute(Notifier *notifier, int fd, const struct inotify_event *event) {
  Subject *subject = notifier->subject;
  const Route *route = &subject->route;
  bool existed = route->exists;
  int parent = route->parent, error = follow(subject, fd);
  if (error) return error;
  if (event->mask & IN_Q_OVERFLOW || (subject->is_directory && route->exists))
    set_change(notifier, "", "overflow");
  else if (event->len && event->wd == parent && parent == route->parent && !route->has_links)
    set_change(notifier, file_name(subject), event_name(event->mask));
  else if (!subject->is_directory && (existed || route->exists))
    set_change(notifier, file_name(subject),
               !existed        ? "created"
               : route->exists ? "changed"
                               : "removed");
  return 0;
}

static int handle_event(Notifier *notifier, int fd, const struct inotify_event *event) {
  Subject *subject = notifier->subject;
  const Route *route = &subject->route;
  const Step *step = find_step(route, event->wd, event->len ? event->name : NULL);
  bool in_target = event->wd == route->target;
  if (event->mask & IN_Q_OVERFLOW || (step && event->mask & (CREATED | REMOVED)))
    return reroute(notifier, fd, event);
  if (event->mask & ENDED) {
    if (!step && !(in_target && subject->is_directory)) return 0;
    if (route->has_links || route->awaits_link) return reroute(notifier, fd, event);
    subject->over = true;
  } else if (subject->is_directory) {
    if (in_target && event->len) set_change(notifier, event->name, event_name(event->mask));
  } else if (event->len ? step != NULL
                        : in_target && (event->mask & IN_MODIFY || is_same_file(subject))) {
    set_change(notifier, file_name(subject), "changed");
  }
  return 0;
}

int notifier_peek(Notifier *notifier, int fd, Change *change) {
  Subject *subject = notifier->subject;
  while (!notifier->has_change && !subject->over) {
    if (subject->start == subject->end) {
      Transfer count = descriptor_read(fd, subject->events, sizeof subject->events);
      if (count < 0) return (int)-count;
      subject->start = 0;
      subject->end = (size_t)count;
    }
    const struct inotify_event *event = (const void *)(subject->events + subject->start);
    int error = handle_event(notifier, fd, event);
    if (error) return error;
    subject->start += sizeof *event + event->len;
  }
  *change = notifier->has_change ? notifier->change : (Change){0};
  return 0;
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
