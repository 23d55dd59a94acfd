/* How a path leads to its target at present, with the inotify watches that tell when it may lead
 * elsewhere. Each watch is -1 if there is none. */
#ifndef EVLOOP_PLATFORM_LINUX_ROUTE_H
#define EVLOOP_PLATFORM_LINUX_ROUTE_H

#include "platform/linux/monitor.h"

#include <limits.h>
#include <sys/stat.h>

BEGIN_INTERNAL

typedef struct Route {
  Monitor *monitor;
  Subscriber *subscriber;
  Subscription *subscription; /* to the target */
  struct Step *steps;
  size_t count, capacity;
  int target; /* watches a file itself too, as its directory hears nothing of a mounted one */
  int parent; /* the watch of a file's directory */
  bool exists, is_directory, has_links;
  bool awaits_link; /* a link is missing, and may be about to be made again */
  bool has_gaps;    /* a part could not be watched */
  int error;        /* ENOSPC or ENOMEM, if that was why */
  struct stat status;
} Route;

/* Replaces the route with that of an absolute path. Returns 0, or an errno value and leaves the
 * route as it was. */
int route_follow(Route *route, const char *path);

/* Whether the path may lead elsewhere after the event. */
bool route_is_affected(const Route *route, const struct inotify_event *event);

void route_free(Route *route);

END_INTERNAL

#endif
