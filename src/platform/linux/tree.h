/* The directories of a recursive watch, each with its subscription.
 *
 * Events are read late, when a path may lead elsewhere already. So nothing is carried over a
 * rename: the directory is forgotten under its old name, and read afresh under the new one. It is
 * watched before it is read, so that no entry falls in between. */
#ifndef EVLOOP_PLATFORM_LINUX_TREE_H
#define EVLOOP_PLATFORM_LINUX_TREE_H

#include "platform/linux/monitor.h"
#include "platform/notify.h"

#include <dirent.h>

BEGIN_INTERNAL

/* Start with zeros, but for the first three. */
typedef struct Tree {
  Monitor *monitor;
  Notifier *notifier;
  void (*on_work)(struct Tree *tree); /* tree_scan has something to do */
  struct Directory *root;
  HashTable directories; /* by parent and name */
  List pending;          /* those to be watched and read; the first may be half read */
  DIR *listing;          /* of that one */
  List gaps;             /* those that could not be */
  bool owes_overflow;    /* it is said once all is watched again, and covers what is found */
} Tree;

static inline Event event_of(uint32_t mask) {
  return mask & CREATED ? EVENT_CREATED : mask & REMOVED ? EVENT_REMOVED : EVENT_CHANGED;
}

/* Forgets every directory. */
void tree_clear(Tree *tree);

/* Begins again from the notifier's path. Unless that is starting, it ends in an overflow. Returns 0
 * or ENOMEM. */
int tree_restart(Tree *tree);

/* Makes the gaps pending; or every directory, as its path may lead elsewhere. */
void tree_retry_gaps(Tree *tree);
void tree_verify(Tree *tree);

/* Works on the pending directories until that time. */
void tree_scan(Tree *tree, Nanos until);

END_INTERNAL

#endif
