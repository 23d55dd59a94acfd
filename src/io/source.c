#include "io/source.h"

#include "io/net/addresses.h"

#include <errno.h>

static const SourceKind *kind_of(const Source *source) {
  return CONTAINER_OF(source->queue.kind, const SourceKind, queue);
}

static void on_event(Loop *loop, Watch *watch, unsigned events) {
  Source *source = CONTAINER_OF(watch, Source, watch);
  if (events & IO_BROKEN) source->error = EBADF;
  wait_queue_serve(loop_state(loop), loop, &source->queue);
}

void *source_new(lua_State *L, Loop *loop, const Class *type, const SourceKind *kind, size_t size) {
  Source *source = object_new(L, loop, type, size, 0);
  source->queue.kind = &kind->queue;
  source->watch = (Watch){.fd = -1, .fire = on_event};
  return source;
}

void source_attach(Loop *loop, Source *source, int fd) {
  source->watch.fd = fd;
  handle_add(loop, &source->handle, &kind_of(source)->handle);
}

void source_on_demand(Loop *loop, WaitQueue *queue) {
  Source *source = CONTAINER_OF(queue, Source, queue);
  unsigned wanted = queue->wanted ? IO_READ : 0;
  if (!source_is_open(source) || wanted == source->watch.wanted) return;
  int error = watch_set(&loop_reactor(loop)->watches, &source->watch, wanted);
  if (!error) return;
  source->error = error;
  wait_queue_serve_later(loop, queue);
}

static void push_closed(lua_State *L, const Source *source) {
  error_push(L, "closed", "the %s is closed", source->queue.kind->source);
}

bool source_take(lua_State *L, Loop *loop, Request *request) {
  Source *source = CONTAINER_OF(request->queue, Source, queue);
  const SourceKind *kind = kind_of(source);
  if (!source_is_open(source)) {
    push_closed(L, source);
    wait_queue_reject_all(L, loop, &source->queue);
    return true;
  }
  int count = kind->peek(L, loop, source);
  if (count == -EAGAIN && !source->error) return false;
  if (count < 0) error_push_errno(L, count == -EAGAIN ? source->error : -count, kind->action);
  if (count < 0) return promise_reject(L, loop, &request->promise);
  if (count > 1) values_pack(L, count);
  if (kind->consume) kind->consume(L, loop, source);
  return count > 1 ? promise_fulfil_packed(L, loop, &request->promise)
                   : promise_fulfil(L, loop, &request->promise, count);
}

void source_release(Loop *loop, Source *source) {
  if (!source_is_open(source)) return;
  if (!loop_forked(loop)) watch_stop(&loop_reactor(loop)->watches, &source->watch);
  handle_remove(loop, &source->handle);
  kind_of(source)->release(loop, source);
  source->watch.fd = -1;
}

void source_close(lua_State *L, Loop *loop, Source *source) {
  source_release(loop, source);
  if (!source->queue.requests) return;
  wait_queue_push_source(L, &source->queue); /* its requests are about to let go of it */
  push_closed(L, source);
  wait_queue_reject_all(L, loop, &source->queue);
  lua_pop(L, 1);
}

void *source_check_open(lua_State *L, Loop *loop, const Class *type) {
  Source *source = object_check(L, loop, 1, type);
  if (!source_is_open(source)) {
    push_closed(L, source);
    lua_error(L);
  }
  return source;
}

bool source_describe_socket(Handle *handle, char text[DESCRIPTION_SIZE]) {
  const Source *source = CONTAINER_OF(handle, Source, handle);
  address_label_of(source->watch.fd, false, text);
  return source->queue.wanted > 0;
}

void source_abort(lua_State *L, Loop *loop, Handle *handle) {
  source_close(L, loop, CONTAINER_OF(handle, Source, handle));
}

void source_abandon(Loop *loop, Handle *handle) {
  source_release(loop, CONTAINER_OF(handle, Source, handle));
}

int source_take_method(lua_State *L, Loop *loop, const Class *type, const Kind *kind) {
  Source *source = object_check(L, loop, 1, type);
  request_new(L, loop, kind, sizeof(Request), &source->queue);
  return 1;
}

int source_address_method(lua_State *L, Loop *loop, const Class *type) {
  const Source *source = source_check_open(L, loop, type);
  return address_push_of(L, source->watch.fd, false);
}

int source_close_method(lua_State *L, Loop *loop, const Class *type) {
  Source *source = object_check(L, loop, 1, type);
  source_close(L, loop, source);
  while (source->queue.returned) {
    wait_queue_take_returned(L, &source->queue, 1, NULL);
    if (kind_of(source)->discard) kind_of(source)->discard(L, loop);
    lua_pop(L, 1);
  }
  return 0;
}

int source_unref_method(lua_State *L, Loop *loop, const Class *type) {
  Source *source = object_check(L, loop, 1, type);
  source->handle.unreferenced = true;
  wait_queue_unref(L, loop, &source->queue);
  lua_settop(L, 1);
  return 1;
}

/* One that is in use has been taken up by another finaliser, and is marked to be finalised again;
 * or else the state is closing, and it is left to the loop's shutdown. */
int source_collect_method(lua_State *L, Loop *loop, const Class *type) {
  Source *source = object_check(L, loop, 1, type);
  if (!source->queue.requests)
    source_release(loop, source);
  else if (lua_getmetatable(L, 1))
    lua_setmetatable(L, 1);
  return 0;
}
