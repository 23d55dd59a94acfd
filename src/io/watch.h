/* Watching a descriptor that a handle owns. Whatever goes wrong ends up in the watch's `error`, and
 * the handle fails its waiting operations with that. */
#ifndef EVLOOP_IO_WATCH_H
#define EVLOOP_IO_WATCH_H

#include "scheduler/operation.h"

/* Sets the interest. Returns false if the poller refuses it, in which case no event will come. */
static inline bool io_watch(Loop *loop, Watch *watch, unsigned events) {
  if (events == watch->wanted) return true;
  int error = watch_set(&loop_reactor(loop)->watches, watch, events);
  if (error) watch->error = error;
  return !error;
}

/* Call it before closing the descriptor. The child of a fork shares its parent's poller. */
static inline void io_unwatch(Loop *loop, Watch *watch) {
  if (!loop_forked(loop)) watch_stop(&loop_reactor(loop)->watches, watch);
}

#endif
