/* Notice of changes in a directory. Where the system gives none (it is inotify that does), the
 * descriptor is a pipe, which whoever looks for the changes feeds with notifier_report. */
#ifndef EVLOOP_PLATFORM_NOTIFY_H
#define EVLOOP_PLATFORM_NOTIFY_H

#include "platform/descriptor.h"

BEGIN_INTERNAL

#define HAS_NOTIFY HAS_LINUX

typedef struct Change {
  char name[256];
  char event[16]; /* "created", "changed", "removed" or "overflow"; empty once the watch is over */
} Change;

typedef struct Notifier {
  struct Subject *subject; /* with HAS_NOTIFY: what is watched */
  int feed;                /* without: the pipe's other end */
  bool has_change;
  Change change;
  char path[4096]; /* absolute */
} Notifier;

/* Watches the directory or the file that a path names, wherever it leads from now on.
 * Returns 0 or an errno value. */
int notifier_open(Notifier *notifier, const char *path, int *fd);
void notifier_close(Notifier *notifier, int fd);

/* Only without HAS_NOTIFY. Returns false if there is no room for now. */
bool notifier_report(Notifier *notifier, const Change *change);

/* Gives the next change without taking it. Returns 0 or an errno value, such as EAGAIN. */
int notifier_peek(Notifier *notifier, int fd, Change *change);
void notifier_advance(Notifier *notifier);

END_INTERNAL

#endif
