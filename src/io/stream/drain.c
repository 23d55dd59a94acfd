#include "io/stream/drain.h"

static void drain_settled(lua_State *L, Loop *loop, Promise *promise) {
  (void)L, (void)loop;
  Drain *drain = (Drain *)promise;
  list_discard(drain->list, &drain->link);
}

Drain *drain_new(lua_State *L, Loop *loop, const Stream *stream) {
  static const Kind kind = {
      .name = "write", .traits = PASSIVE | EXTERNAL, .on_settle = drain_settled};
  Drain *drain = promise_new(L, loop, &kind, sizeof *drain, 1);
  *drain = (Drain){.promise = drain->promise};
  if (stream->handle.unreferenced) promise_unref(L, loop, &drain->promise);
  return drain;
}

void stream_anchor(lua_State *L, Loop *loop, Stream *stream) {
  if (stream->anchor) return;
  stream->anchor = anchor_new(L, loop, 1);
  handle_set_busy(loop, &stream->handle, true);
  loop_set_owner(loop);
}

void stream_drop_anchor(lua_State *L, Loop *loop, Stream *stream) {
  if (!stream->anchor) return;
  anchor_drop(L, loop, stream->anchor);
  stream->anchor = 0;
  handle_set_busy(loop, &stream->handle, false);
}

void drain_enlist(lua_State *L, Loop *loop, Stream *stream, Drain *drain, List *list) {
  stream_anchor(L, loop, stream);
  promise_pin(L, loop, &drain->promise, -1);
  drain->list = list;
  list_append(list, &drain->link);
}

bool drains_reject(lua_State *L, Loop *loop, List *list) {
  bool seen = false;
  while (*list) {
    Promise *promise = &drain_of(*list)->promise;
    seen |= promise_is_awaited(promise);
    lua_pushvalue(L, -1);
    promise_reject_quietly(L, loop, promise);
  }
  return seen;
}

void drains_fulfil(lua_State *L, Loop *loop, const Stream *stream, List *list) {
  while (*list && drain_of(*list)->target <= stream->output.sent) {
    bool closes = drain_of(*list)->closes;
    if (closes) lua_pushinteger(L, 0);
    promise_fulfil(L, loop, &drain_of(*list)->promise, closes);
  }
}

static void unref_all(lua_State *L, Loop *loop, List list) {
  LIST_EACH(link, list) { promise_unref(L, loop, &drain_of(link)->promise); }
}

void drains_unref(lua_State *L, Loop *loop, const Stream *stream) {
  unref_all(L, loop, stream->writers);
  unref_all(L, loop, stream->flushers);
  unref_all(L, loop, stream->enders);
}
