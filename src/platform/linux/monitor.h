/* One descriptor for all that Linux can tell of paths: an inotify instance, the table of mounts,
 * and an alarm for what neither covers. An instance has one watch for each inode, so those who want
 * its events each hold a *subscription* to that. */
#ifndef EVLOOP_PLATFORM_LINUX_MONITOR_H
#define EVLOOP_PLATFORM_LINUX_MONITOR_H

#include "platform/descriptor.h"
#include "platform/hash.h"
#include "platform/list.h"

#include <sys/inotify.h>

BEGIN_INTERNAL

#define CREATED (IN_CREATE | IN_MOVED_TO)
#define CHANGED (IN_MODIFY | IN_ATTRIB)
#define REMOVED (IN_DELETE | IN_MOVED_FROM)

/* It gets all that anybody has asked of the inode. It may subscribe and unsubscribe. */
typedef struct Subscriber {
  void (*on_event)(struct Subscriber *subscriber, const struct inotify_event *event);
  uint64_t last_event; /* so that it hears of each once, however many subscriptions it has */
} Subscriber;

typedef struct Subscription {
  Link link;
  struct InodeWatch *inode;
  Subscriber *subscriber;
  int watch; /* as in events */
} Subscription;

typedef struct Monitor {
  int fd; /* an epoll instance over the next three */
  int inotify;
  int mounts; /* -1 without /proc, and then mounts go unnoticed */
  int alarm;
  Nanos alarm_at;
  unsigned forks;
  HashTable watches;
  List unused;      /* watches that monitor_prune has yet to remove */
  Link *unnotified; /* the next subscription to get the current event */
  uint64_t events;  /* how many there have been */
  bool overflowed;  /* events were lost; for the owner to clear */
} Monitor;

/* Returns 0 or an errno value. */
int monitor_open(Monitor *monitor);

/* No subscription may be left. */
void monitor_close(Monitor *monitor);

/* Returns NULL and sets errno if it fails. */
Subscription *monitor_subscribe(Monitor *monitor, const char *path, uint32_t mask,
                                Subscriber *subscriber);

/* Takes NULL too. */
void monitor_unsubscribe(Monitor *monitor, Subscription *subscription);

/* Removes a few hundred unused watches at most. Each removal queues an event, so thousands at once
 * would overflow the queue. */
void monitor_prune(Monitor *monitor);

/* Hands out events until there are no more, or the time has come. Returns whether there was one. */
bool monitor_dispatch(Monitor *monitor, Nanos until);

/* Makes the descriptor readable at that time, unless an earlier alarm is set. */
void monitor_set_alarm(Monitor *monitor, Nanos time);

/* Clears an alarm that has gone off, and returns whether the mounts have changed. */
bool monitor_acknowledge(Monitor *monitor);

END_INTERNAL

#endif
