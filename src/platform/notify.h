/* Notice of changes to files. Where the system gives none (it is inotify that does), there is no
 * descriptor, and somebody else has to look for the changes.
 *
 * Those that return an int give 0 or an errno value. */
#ifndef EVLOOP_PLATFORM_NOTIFY_H
#define EVLOOP_PLATFORM_NOTIFY_H

#include "platform/descriptor.h"

BEGIN_INTERNAL

#define HAS_NOTIFY HAS_LINUX

typedef enum Event {
  EVENT_CREATED,
  EVENT_CHANGED,
  EVENT_REMOVED,
  EVENT_OVERFLOW, /* its name is empty */
  EVENT_END,      /* the watch is over; likewise */
} Event;

/* What the notifiers of one loop share. */
typedef struct NotifyGroup NotifyGroup;

/* The caller sets the first three fields. The callbacks must call nothing here. */
typedef struct Notifier {
  void (*on_change)(struct Notifier *notifier, const char *name, Event event);
  /* Something cannot be watched for now. It is tried again and again. */
  void (*on_error)(struct Notifier *notifier, int error);
  bool recursive;
  bool is_starting;        /* notify_group_run has yet to reach some of its directories */
  struct Subject *subject; /* with HAS_NOTIFY: what is watched */
  char path[4096];         /* absolute */
} Notifier;

/* Whenever the descriptor is readable, call notify_group_run. It is -1 without HAS_NOTIFY. */
int notify_group_open(NotifyGroup **group, int *fd);

/* Its notifiers must be closed. */
void notify_group_close(NotifyGroup *group);

/* Tells the notifiers of the changes that the system has queued. The second also does a
 * millisecond or so of any other work, such as reading new directories. */
void notify_group_read(NotifyGroup *group);
void notify_group_run(NotifyGroup *group);

/* Watches the directory or the file that a path names, wherever it leads from now on. The group's
 * other notifiers may be told of changes meanwhile. */
int notifier_open(Notifier *notifier, NotifyGroup *group, const char *path);
void notifier_close(Notifier *notifier);

END_INTERNAL

#endif
