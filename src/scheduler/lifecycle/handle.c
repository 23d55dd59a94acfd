#include "scheduler/core/task_state.h"

/* The running task, or else the promise whose outcome is being made, such as an accept. */
static const Promise *opener(const Loop *loop) {
  if (loop->running.task) return &loop->running.task->promise;
  return loop->visits.depth ? loop->visits.promises[loop->visits.depth - 1] : NULL;
}

void handle_add(Loop *loop, Handle *handle, const HandleKind *kind) {
  handle->kind = kind;
  handle->kept = opener(loop) && opener(loop)->flags & KEPT;
  list_append(&loop->handles, &handle->link);
}

void handle_remove(Loop *loop, Handle *handle) {
  handle_set_busy(loop, handle, false);
  if (loop_forked(loop) && link_in_use(&handle->link) && !handle->spare) loop->lost_handle = true;
  list_discard(&loop->handles, &handle->link);
}

void handle_set_busy(Loop *loop, Handle *handle, bool busy) {
  bool counts = busy && !handle->unreferenced;
  size_t change = (size_t)counts - handle->counted;
  handle->counted = counts;
  loop->alive += change;
  loop->outstanding += change;
}

Handle *handle_next(const Loop *loop, const Handle *previous) {
  Link *link = previous ? list_after(loop->handles, &previous->link) : loop->handles;
  return link ? CONTAINER_OF(link, Handle, link) : NULL;
}
