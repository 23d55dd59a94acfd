/* A handle is something of the system's that the loop has open: a stream, a process, a thread. The
 * loop lists them, to show them and to close them when the state closes. */
#ifndef EVLOOP_SCHEDULER_LIFECYCLE_HANDLE_H
#define EVLOOP_SCHEDULER_LIFECYCLE_HANDLE_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

typedef struct Handle {
  Link link;
  const struct HandleKind *kind;
  bool unreferenced, counted;
} Handle;

#define DESCRIPTION_SIZE 256

/* The hooks are optional for an internal handle. */
typedef struct HandleKind {
  const char *name;
  bool internal;
  /* Writes a few words, and returns whether anything is under way. */
  bool (*describe)(Handle *handle, char text[DESCRIPTION_SIZE]);
  /* Closes it at once, rejects what waits on it, and removes it from the list. */
  void (*abort)(lua_State *L, Loop *loop, Handle *handle);
  /* Optional. The state is closing or the process exiting, and no Lua code will run again: blocks
   * to finish what it can. It gives up at the given time, which any progress puts off. */
  void (*finish)(Loop *loop, Handle *handle, Nanos *give_up_at);
  /* The state is closing: lets go of all that it has, and removes it from the list. In a forked
   * child, it must change nothing that the parent shares. */
  void (*abandon)(Loop *loop, Handle *handle);
} HandleKind;

static inline void handle_add(Loop *loop, Handle *handle, const HandleKind *kind) {
  handle->kind = kind;
  list_append(&loop->handles, &handle->link);
}

static inline void handle_remove(Loop *loop, Handle *handle) {
  list_discard(&loop->handles, &handle->link);
}

/* Says whether the handle has work under way, which keeps the loop alive unless it is unref'd. */
static inline void handle_set_busy(Loop *loop, Handle *handle, bool busy) {
  bool counts = busy && !handle->unreferenced;
  size_t change = (size_t)counts - handle->counted;
  handle->counted = counts;
  loop->alive += change;
  loop->outstanding += change;
}

/* The oldest handle that is not internal. */
static inline Handle *handle_first(const Loop *loop) {
  LIST_EACH(link, loop->handles) {
    Handle *handle = CONTAINER_OF(link, Handle, link);
    if (!handle->kind->internal) return handle;
  }
  return NULL;
}

END_INTERNAL

#endif
