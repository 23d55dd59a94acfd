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

#include "platform/library.h"
#include "platform/linux/route.h"
#include "platform/linux/tree.h"

#include <stdlib.h>

/* The time between looks at what cannot be watched. A directory has as long to come back, since
 * replacing one takes two steps. */
#define INTERVAL (250 * MILLISECOND)

/* How long a group works before the loop goes on. */
#define SLICE MILLISECOND

/* While events keep coming, the mounts are checked in one run of so many. */
#define MOUNTS_PERIOD 16

struct NotifyGroup {
  Monitor monitor;
  List subjects;
  List scanning;   /* those whose trees have work to do */
  Nanos next_look; /* no subject's is earlier */
  unsigned runs;
};

typedef struct Subject {
  Link link, scanning;
  Subscriber subscriber; /* for its route */
  NotifyGroup *group;
  Notifier *notifier;
  const char *path; /* the notifier's */
  Route route;
  Tree tree;
  Nanos next_look;
  Nanos end;   /* of the watch, unless the directory is back by then; NEVER while it is there */
  int error;   /* why the route is out of date */
  bool missed; /* and events were lost since it was right */
  bool over;
} Subject;

static void report(const Subject *subject, const char *name, Event event) {
  subject->notifier->on_change(subject->notifier, name, event);
}

static void look_later(Subject *subject) {
  if (subject->next_look == NEVER) subject->next_look = clock_now() + INTERVAL;
  if (subject->next_look < subject->group->next_look)
    subject->group->next_look = subject->next_look;
}

static void on_tree_work(Tree *tree) {
  Subject *subject = CONTAINER_OF(tree, Subject, tree);
  if (!link_in_use(&subject->scanning)) list_append(&subject->group->scanning, &subject->scanning);
}

static bool has_tree(const Subject *subject) {
  return subject->notifier->recursive && subject->route.is_directory;
}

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
static void plan_next_look(Subject *subject) {
  Nanos now = clock_now();
  if (!directory_is_gone(subject))
    subject->end = NEVER;
  else if (subject->end == NEVER)
    subject->end = now + INTERVAL;
  subject->over = now >= subject->end;
  if (subject->over)
    report(subject, "", EVENT_END);
  else if (subject->end != NEVER || subject->route.has_gaps || subject->group->monitor.mounts < 0)
    look_later(subject);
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
  return event->len && event->wd == subject->route.parent && !subject->route.has_links &&
         strcmp(event->name, file_name(subject)) == 0;
}

static int report_directory(Subject *subject, bool differs) {
  if (!subject->route.exists)
    tree_clear(&subject->tree);
  else if (differs && has_tree(subject))
    return tree_restart(&subject->tree);
  else if (differs)
    report(subject, "", EVENT_OVERFLOW);
  return 0;
}

static void report_file(const Subject *subject, const Route *before,
                        const struct inotify_event *event) {
  const Route *route = &subject->route;
  if (event && before->parent == route->parent && names_the_file(subject, event))
    report(subject, file_name(subject), event_of(event->mask));
  else if (target_differs(before, route))
    report(subject, file_name(subject),
           !before->exists ? EVENT_CREATED
           : route->exists ? EVENT_CHANGED
                           : EVENT_REMOVED);
}

/* Moves the watches to where the path leads now, and tells of the difference. */
static int move_watches(Subject *subject, const struct inotify_event *event) {
  const Route before = subject->route, *route = &subject->route;
  int error = route_follow(&subject->route, subject->path);
  if (error) return error;
  if (subject->missed && !(route->is_directory && route->exists))
    report(subject, "", EVENT_OVERFLOW);
  if (route->is_directory)
    return report_directory(subject, subject->missed || target_differs(&before, route));
  if (!subject->missed) report_file(subject, &before, event);
  return 0;
}

static void reroute(Subject *subject, const struct inotify_event *event) {
  if (subject->over) return;
  int error = move_watches(subject, event);
  if (error && error != subject->error) subject->notifier->on_error(subject->notifier, error);
  subject->error = error;
  subject->missed = error != 0;
  if (error)
    look_later(subject);
  else
    plan_next_look(subject);
}

static void on_event(Subscriber *subscriber, const struct inotify_event *event) {
  Subject *subject = CONTAINER_OF(subscriber, Subject, subscriber);
  const Route *route = &subject->route;
  if (route_is_affected(route, event)) {
    reroute(subject, event);
  } else if (subject->over || event->wd != route->target || has_tree(subject)) {
    return;
  } else if (route->is_directory) {
    if (event->len) report(subject, event->name, event_of(event->mask));
  } else if (!event->len &&
             (event->mask & IN_MODIFY || (event->mask & IN_ATTRIB && is_same_file(subject)))) {
    report(subject, file_name(subject), EVENT_CHANGED);
  }
}

/* The group */

int notify_group_open(NotifyGroup **group, int *fd) {
  NotifyGroup *opened = calloc(1, sizeof *opened);
  int error = opened ? monitor_open(&opened->monitor) : ENOMEM;
  if (error) {
    free(opened);
    return error;
  }
  opened->next_look = NEVER;
  *fd = opened->monitor.fd;
  *group = opened;
  return 0;
}

void notify_group_close(NotifyGroup *group) {
  monitor_close(&group->monitor);
  free(group);
}

static void plan_next_run(NotifyGroup *group) {
  bool has_work = group->scanning || group->monitor.unused;
  monitor_set_alarm(&group->monitor, has_work ? AT_ONCE : group->next_look);
}

/* The queue is shared, so nobody knows whose events it has lost. */
static bool read_events(NotifyGroup *group, Nanos duration) {
  bool found = monitor_dispatch(&group->monitor, clock_now() + duration);
  if (!group->monitor.overflowed) return found;
  group->monitor.overflowed = false;
  LIST_EACH(link, group->subjects) {
    Subject *subject = CONTAINER_OF(link, Subject, link);
    subject->missed = true;
    reroute(subject, NULL);
  }
  return true;
}

static void take_looks(NotifyGroup *group, bool mounts_changed) {
  Nanos now = clock_now();
  if (!mounts_changed && now < group->next_look) return;
  group->next_look = NEVER;
  LIST_EACH(link, group->subjects) {
    Subject *subject = CONTAINER_OF(link, Subject, link);
    if (mounts_changed) tree_verify(&subject->tree);
    if (mounts_changed || now >= subject->next_look) {
      subject->next_look = NEVER;
      tree_retry_gaps(&subject->tree);
      reroute(subject, NULL);
    } else if (subject->next_look != NEVER) {
      look_later(subject);
    }
  }
}

/* The trees take turns. */
static void scan_next(NotifyGroup *group) {
  Subject *subject = CONTAINER_OF(group->scanning, Subject, scanning);
  tree_scan(&subject->tree, clock_now() + SLICE);
  list_remove(&group->scanning, &subject->scanning);
  if (subject->tree.pending) on_tree_work(&subject->tree);
  if (subject->tree.gaps) look_later(subject);
}

void notify_group_read(NotifyGroup *group) {
  if (read_events(group, SLICE)) plan_next_run(group);
}

/* Queued events come first, as they tell of where the paths led until now. */
void notify_group_run(NotifyGroup *group) {
  bool is_busy = read_events(group, SLICE) && ++group->runs % MOUNTS_PERIOD != 0;
  take_looks(group, !is_busy && monitor_acknowledge(&group->monitor));
  if (group->scanning) scan_next(group);
  if (!group->scanning) monitor_prune(&group->monitor); /* a renamed directory reuses its watches */
  plan_next_run(group);
}

/* Opening and closing */

static int start(Subject *subject) {
  const Route *route = &subject->route;
  int error = route_follow(&subject->route, subject->path);
  if (error) return error;
  if (route->is_directory && route->target < 0) return route->has_gaps ? EACCES : ENOENT;
  plan_next_look(subject);
  subject->notifier->is_starting = has_tree(subject);
  return has_tree(subject) ? tree_restart(&subject->tree) : 0;
}

int notifier_open(Notifier *notifier, NotifyGroup *group, const char *path) {
  struct stat status;
  int error = locate(notifier, path, &status);
  if (error) return error;
  Subject *subject = notifier->subject = malloc(sizeof *subject);
  if (!subject) return ENOMEM;
  *subject =
      (Subject){.subscriber.on_event = on_event,
                .group = group,
                .notifier = notifier,
                .path = notifier->path,
                .route = {.monitor = &group->monitor,
                          .subscriber = &subject->subscriber,
                          .target = -1,
                          .is_directory = S_ISDIR(status.st_mode)},
                .tree = {.monitor = &group->monitor, .notifier = notifier, .on_work = on_tree_work},
                .next_look = NEVER,
                .end = NEVER};
  if (group->subjects) read_events(group, INTERVAL); /* what has happened is not for this one */
  list_append(&group->subjects, &subject->link);
  error = start(subject);
  if (error) notifier_close(notifier);
  plan_next_run(group);
  return error;
}

/* The last one leaves its watches to the closing of the group, and the child of a fork leaves them
 * to its parent. */
void notifier_close(Notifier *notifier) {
  Subject *subject = notifier->subject;
  NotifyGroup *group = subject->group;
  tree_clear(&subject->tree);
  route_free(&subject->route);
  list_discard(&group->scanning, &subject->scanning);
  list_remove(&group->subjects, &subject->link);
  free(subject);
  if (!group->subjects || group->monitor.forks != library_forks) return;
  monitor_prune(&group->monitor);
  plan_next_run(group);
}

#else

int notify_group_open(NotifyGroup **group, int *fd) {
  *group = NULL;
  *fd = -1;
  return 0;
}

void notify_group_close(NotifyGroup *group) { (void)group; }
void notify_group_read(NotifyGroup *group) { (void)group; }
void notify_group_run(NotifyGroup *group) { (void)group; }

int notifier_open(Notifier *notifier, NotifyGroup *group, const char *path) {
  (void)group;
  struct stat status;
  return locate(notifier, path, &status);
}

void notifier_close(Notifier *notifier) { (void)notifier; }

#endif

#endif
