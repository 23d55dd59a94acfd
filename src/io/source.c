#include "io/source.h"

#include "io/net/addresses.h"

#include <errno.h>

static const SourceKind *kind_of(const Source *source) {
  return CONTAINER_OF(source->queue.kind, const SourceKind, queue);
}

/* The user value of every source, whatever its class. */
static char source_mark;

static Source *check_source(lua_State *L) {
  bool marked = lua_type(L, 1) == LUA_TUSERDATA &&
                lua_getiuservalue(L, 1, 1) == LUA_TLIGHTUSERDATA &&
                lua_touserdata(L, -1) == &source_mark;
  lua_settop(L, lua_gettop(L) > 0);
  luaL_argexpected(L, marked, 1, "listener, socket or watcher");
  return lua_touserdata(L, 1);
}

static void on_event(Loop *loop, Watch *watch, unsigned events) {
  (void)events;
  wait_queue_serve(loop_state(loop), loop, &CONTAINER_OF(watch, Source, watch)->queue);
}

void *source_new(lua_State *L, Loop *loop, const SourceKind *kind, size_t size) {
  Source *source = object_new(L, loop, &kind->type, size, 1);
  lua_pushlightuserdata(L, &source_mark);
  lua_setiuservalue(L, -2, 1);
  source->loop = loop;
  source->action = kind->action;
  source->queue.kind = &kind->queue;
  source->watch = (Watch){.fd = -1, .fire = on_event};
  return source;
}

void source_attach(Loop *loop, Source *source, int fd) {
  source->watch.fd = fd;
  if (fd != NO_DESCRIPTOR) watch_claim(&loop_reactor(loop)->watches, &source->watch);
  handle_add(loop, &source->handle, &kind_of(source)->handle);
}

void source_on_demand(Loop *loop, WaitQueue *queue) {
  Source *source = CONTAINER_OF(queue, Source, queue);
  if (source_is_open(source) && !io_watch(loop, &source->watch, queue->wanted ? IO_READ : 0))
    wait_queue_serve_later(loop, queue);
}

static void push_closed(lua_State *L, const Source *source) {
  error_push(L, "closed", "the %s is closed", source->queue.kind->source);
  error_set_path(L, source->path);
}

bool source_serve(lua_State *L, Loop *loop, Request *request) {
  Source *source = CONTAINER_OF(request->queue, Source, queue);
  const SourceKind *kind = kind_of(source);
  if (!source_is_open(source)) {
    push_closed(L, source);
    wait_queue_reject_all(L, loop, &source->queue);
    return true;
  }
  int count = kind->peek(L, source);
  if (count == -EAGAIN && !source->watch.error) return false;
  if (count < 0) {
    error_push_errno(L, count == -EAGAIN ? source->watch.error : -count, source->action);
    error_set_path(L, source->path);
    return promise_reject(L, loop, &request->promise);
  }
  if (count > 1) values_pack(L, count);
  if (kind->consume) kind->consume(L, source);
  return count > 1 ? promise_fulfil_packed(L, loop, &request->promise)
                   : promise_fulfil(L, loop, &request->promise, count);
}

void source_detach(Loop *loop, Source *source) {
  io_unwatch(loop, &source->watch);
  handle_remove(loop, &source->handle);
  source->watch.fd = -1;
}

void source_release(Loop *loop, Source *source) {
  if (!source_is_open(source)) return;
  io_unwatch(loop, &source->watch);
  handle_remove(loop, &source->handle);
  kind_of(source)->release(source);
  source->watch.fd = -1;
}

void *source_check_open(lua_State *L, Loop *loop, const SourceKind *kind) {
  Source *source = object_check(L, loop, 1, &kind->type);
  if (!source_is_open(source)) {
    push_closed(L, source);
    lua_error(L);
  }
  return source;
}

bool source_describe(Handle *handle, char text[DESCRIPTION_SIZE]) {
  const Source *source = CONTAINER_OF(handle, Source, handle);
  if (source->label)
    snprintf(text, DESCRIPTION_SIZE, "%s", source->label);
  else
    address_label_of(source->watch.fd, false, text);
  return source->queue.wanted > 0;
}

void source_abandon(Loop *loop, Handle *handle) {
  source_release(loop, CONTAINER_OF(handle, Source, handle));
}

/* Serving a closed source rejects its requests. */
void source_abort(lua_State *L, Loop *loop, Handle *handle) {
  source_abandon(loop, handle);
  wait_queue_serve(L, loop, &CONTAINER_OF(handle, Source, handle)->queue);
}

int source_request(lua_State *L, Loop *loop) {
  Source *source = check_source(L);
  request_new(L, loop, &kind_of(source)->request, sizeof(Request), &source->queue);
  return 1;
}

int source_address(lua_State *L, Loop *loop) {
  const Source *source = source_check_open(L, loop, kind_of(check_source(L)));
  return address_push_of(L, source->watch.fd, false);
}

int source_fd(lua_State *L, Loop *loop) {
  const Source *source = source_check_open(L, loop, kind_of(check_source(L)));
  lua_pushinteger(L, source->watch.fd);
  return 1;
}

int source_close(lua_State *L, Loop *loop) {
  Source *source = check_source(L);
  while (source->queue.returned) {
    wait_queue_take_returned(L, &source->queue, 1, NULL);
    if (kind_of(source)->discard) kind_of(source)->discard(L, loop);
    lua_pop(L, 1);
  }
  source_abort(L, loop, &source->handle);
  return 0;
}

int source_unref(lua_State *L, Loop *loop) {
  Source *source = check_source(L);
  source->handle.unreferenced = true;
  wait_queue_unref(L, loop, &source->queue);
  return 1;
}

/* A dead source can have requests: the finaliser of its owner may have made them. It then stays
 * open until a later collection, or the loop's shutdown. */
int source_collect(lua_State *L, Loop *loop) {
  Source *source = check_source(L);
  if (!source->queue.requests)
    source_release(loop, source);
  else
    finalise_again(L);
  return 0;
}
