#include "platform/config.h"

#if HAS_LINUX

#include "platform/array.h"
#include "platform/linux/route.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ITSELF (IN_DELETE_SELF | IN_MOVE_SELF | IN_ONLYDIR)
#define ENTRIES (ITSELF | CREATED | REMOVED)
#define ENDED (IN_DELETE_SELF | IN_MOVE_SELF | IN_IGNORED | IN_UNMOUNT)

#define MAX_LINKS 40 /* as many as Linux follows */

/* A directory on the way, or a name in one. A directory that holds the next step can only be moved,
 * and tells of that itself, so its neighbours wake nobody. All else is watched by name: a link, a
 * missing name, and the last thing that exists, which tells nothing of its removal while in use. */
typedef struct Step {
  Subscription *subscription;
  int watch;
  bool is_link;            /* or was one, and is missing */
  char name[NAME_MAX + 1]; /* empty for the directory itself */
} Step;

typedef struct Walk {
  Route *route;
  const Route *before;
  char directory[PATH_MAX]; /* how far it has come; ends with a slash */
  char name[NAME_MAX + 1], previous[NAME_MAX + 1];
} Walk;

/* A name of NULL matches any. */
static const Step *find_step(const Route *route, int watch, const char *name) {
  for (size_t i = 0; i < route->count; i++) {
    const Step *step = &route->steps[i];
    if (step->watch == watch && (!name || strcmp(step->name, name) == 0)) return step;
  }
  return NULL;
}

static int add_watch(Walk *walk, const char *path, uint32_t mask, Subscription **subscription) {
  Route *route = walk->route;
  *subscription = monitor_subscribe(route->monitor, path, mask, route->subscriber);
  if (*subscription) return (*subscription)->watch;
  if (errno == ENOSPC || errno == ENOMEM) route->error = errno;
  return -1;
}

/* The route must have room. */
static Step *add_step(Walk *walk, const char *directory, const char *name) {
  Step *step = &walk->route->steps[walk->route->count++];
  step->is_link = false;
  step->watch =
      add_watch(walk, directory, *name ? ENTRIES : ITSELF | IN_DONT_FOLLOW, &step->subscription);
  snprintf(step->name, sizeof step->name, "%s", name);
  if (step->watch < 0) walk->route->has_gaps = true;
  return step;
}

static bool join(char result[PATH_MAX], const char *first, const char *second) {
  return snprintf(result, PATH_MAX, "%s%s", first, second) < PATH_MAX;
}

/* Skips slashes, and names that are a single dot. */
static const char *next_name(const char *rest) {
  while (*rest == '/' || (*rest == '.' && (!rest[1] || rest[1] == '/'))) rest++;
  return rest;
}

static bool is_plain_directory(const char *path) {
  struct stat status;
  return lstat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static void stop_at_missing(Walk *walk, Step *step) {
  const Step *before = find_step(walk->before, step->watch, step->name);
  walk->route->awaits_link = step->is_link = before && before->is_link;
  char above[PATH_MAX];
  if (*walk->previous && join(above, walk->directory, "..")) add_step(walk, above, walk->previous);
}

static int add_steps(Walk *walk, const char *path) {
  Route *route = walk->route;
  char remaining[PATH_MAX], full[PATH_MAX], link[PATH_MAX];
  const char *rest = next_name(path);
  for (int links = 0; *rest && links <= MAX_LINKS; rest = next_name(rest)) {
    if (!ARRAY_RESERVE(route->steps, route->capacity, route->count + 2)) return ENOMEM;
    int length = (int)strcspn(rest, "/");
    snprintf(walk->name, sizeof walk->name, "%.*s", length, rest);
    rest += length;
    if (!join(full, walk->directory, walk->name)) return ENAMETOOLONG;
    bool is_last = !*next_name(rest);
    /* A name is read once it is watched, so that no change falls in between. */
    Step *step =
        is_last || !is_plain_directory(full) ? add_step(walk, walk->directory, walk->name) : NULL;
    if (!step || (!is_last && is_plain_directory(full))) {
      add_step(walk, full, "");
      if (!join(walk->directory, full, "/")) return ENAMETOOLONG;
      memcpy(walk->previous, walk->name, sizeof walk->name);
      continue;
    }
    ssize_t size = readlink(full, link, PATH_MAX - 1);
    if (size < 0) {
      if (is_last) route->parent = step->watch;
      if (errno == ENOENT) stop_at_missing(walk, step);
      break;
    }
    links++;
    link[size] = '\0';
    route->has_links = step->is_link = true;
    if (!join(full, link, rest)) return ENAMETOOLONG;
    rest = memcpy(remaining, full, PATH_MAX);
    if (*rest == '/') memcpy(walk->directory, "/", 2);
  }
  return 0;
}

static void add_target(Walk *walk, const char *path) {
  Route *route = walk->route;
  route->target =
      add_watch(walk, path, CHANGED | (route->is_directory ? ENTRIES : 0), &route->subscription);
  bool found = stat(path, &route->status) == 0;
  bool is_hidden = !found && errno != ENOENT && errno != ENOTDIR && errno != ELOOP;
  route->exists = found && (!route->is_directory || S_ISDIR(route->status.st_mode));
  if (is_hidden || (route->exists && route->target < 0)) route->has_gaps = true;
}

int route_follow(Route *route, const char *path) {
  Route next = {.monitor = route->monitor,
                .subscriber = route->subscriber,
                .target = -1,
                .parent = -1,
                .is_directory = route->is_directory};
  Walk walk = {.route = &next, .before = route, .directory = "/"};
  int error = add_steps(&walk, path);
  add_target(&walk, path);
  if (!error) error = next.error;
  route_free(error ? &next : route);
  if (!error) *route = next;
  return error;
}

bool route_is_affected(const Route *route, const struct inotify_event *event) {
  if (event->mask & ENDED)
    return find_step(route, event->wd, NULL) || (route->is_directory && event->wd == route->target);
  return event->mask & (CREATED | REMOVED) && find_step(route, event->wd, event->name);
}

void route_free(Route *route) {
  monitor_unsubscribe(route->monitor, route->subscription);
  for (size_t i = 0; i < route->count; i++)
    monitor_unsubscribe(route->monitor, route->steps[i].subscription);
  free(route->steps);
}

#endif
