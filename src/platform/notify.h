/* Notice of changes in a directory. Where the system gives none (it is inotify that does), the
 * descriptor is a pipe, which whoever looks for the changes feeds with notifier_report. */
#ifndef EVLOOP_PLATFORM_NOTIFY_H
#define EVLOOP_PLATFORM_NOTIFY_H

#include "platform/descriptor.h"

BEGIN_INTERNAL

#define HAS_NOTIFY HAS_LINUX

typedef struct Notifier {
  char only[256]; /* the one name of interest, if a file is watched */
  int feed;       /* the pipe's other end */
  size_t start, end;
  _Alignas(8) char events[4096];
} Notifier;

typedef struct Change {
  char name[256];
  char event[16]; /* "created", "changed", "removed" or "overflow"; empty once the watch is over */
} Change;

/* Watches a directory, or a file by way of its directory, since editors replace what they save.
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
