#include "scheduler/core/loop.h"

void handle_add(Loop *loop, Handle *handle, const HandleKind *kind) {
  handle->kind = kind;
  list_append(&loop->handles, &handle->link);
}

void handle_remove(Loop *loop, Handle *handle) {
  handle_set_busy(loop, handle, false);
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
