/* Going through a tree of directories without following a link, even one that takes a directory's
 * place meanwhile. These calls block, so they are for the pool. An int is 0 or an errno value. */
#ifndef EVLOOP_PLATFORM_TREE_H
#define EVLOOP_PLATFORM_TREE_H

#include "platform/files.h"

BEGIN_INTERNAL

typedef enum EntryType {
  ENTRY_FILE = 1,
  ENTRY_DIRECTORY,
  ENTRY_LINK,
  ENTRY_SOCKET,
  ENTRY_FIFO,
  ENTRY_DEVICE
} EntryType;

#define TRAIL_LENGTH 8

/* The last few directories on the way down, which are kept open. Start with all zeros. */
typedef struct Trail {
  size_t first, end; /* the depths that are open */
  int fds[TRAIL_LENGTH];
} Trail;

/* Adds a directory's entries: for each, an EntryType in one byte, the name and a NUL. The path is
 * the root and then `depth` names with a slash before each, though the root may supply the first
 * slash. Calls come in depth-first order. Gives ENOENT if a directory under the root is one no
 * more. It changes the path, and puts it back. */
int trail_list(Trail *trail, char *path, size_t depth, Bytes *entries);

void trail_close(Trail *trail);

/* Removes a path and all that is under it. On failure, `culprit` is empty or holds the path of what
 * could not be removed, with a NUL after it. */
int tree_remove(const char *path, const atomic_bool *cancelled, Bytes *culprit);

END_INTERNAL

#endif
