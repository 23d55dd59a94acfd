/* A drain is the promise of a write, a flush, a shutdown or a close. The stream knows of it only
 * while it is awaited. At other times it can be collected, and when somebody asks, it works its
 * outcome out from how far the output has got. */
#include "io/stream/stream.h"

/* Its first user value is the stream, while it is pending. */
typedef struct Drain {
  Promise promise;
  HeapNode node;
  Stream *stream;
  uint64_t target; /* for the output's `sent` */
  DrainGoal goal;
} Drain;

static Drain *drain_of(HeapNode *node) { return CONTAINER_OF(node, Drain, node); }

static bool comes_before(HeapNode *a, HeapNode *b) {
  const Drain *one = drain_of(a), *other = drain_of(b);
  if (one->target != other->target) return one->target < other->target;
  return promise_id(&one->promise) < promise_id(&other->promise);
}

static bool has_succeeded(const Drain *drain) {
  if (drain->goal < DRAIN_SHUTDOWN) return drain->stream->output.sent >= drain->target;
  if (drain->goal == DRAIN_SCOPE && drain->stream->departed) return true;
  return drain->stream->reached >= (drain->goal == DRAIN_SHUTDOWN ? SHUT_DOWN : CLOSED);
}

static bool has_outcome(const Drain *drain) {
  const Stream *stream = drain->stream;
  return has_succeeded(drain) || (stream->write_error ? stream->failed : stream->ending == CLOSED);
}

/* The drain stands for the stream's failure from now on, so that it is reported at most once. */
static void take_failure(lua_State *L, Loop *loop, Promise *promise) {
  promise_push(L, promise);
  lua_getiuservalue(L, -1, 1);
  lua_getiuservalue(L, -1, STREAM_FAILURE);
  failure_pass_on(L, loop, promise);
  lua_insert(L, -2);
  lua_setiuservalue(L, -2, STREAM_FAILURE);
  lua_pop(L, 1);
}

static void try_settle(lua_State *L, Loop *loop, Promise *promise) {
  const Drain *drain = (Drain *)promise;
  if (!promise_pending(promise) || !has_outcome(drain)) return;
  if (has_succeeded(drain)) {
    if (drain->goal == DRAIN_CLOSE) lua_pushinteger(L, 0);
    promise_fulfil(L, loop, promise, drain->goal == DRAIN_CLOSE);
  } else if (drain->stream->failed) {
    take_failure(L, loop, promise);
  } else {
    stream_push_closed(L, drain->stream, "the stream was aborted");
    promise_reject_quietly(L, loop, promise);
  }
}

static void on_wait(lua_State *L, Loop *loop, Promise *promise) {
  Drain *drain = (Drain *)promise;
  try_settle(L, loop, promise);
  if (!promise_pending(promise) || heap_node_in_use(&drain->node)) return;
  if (drain->stream->handle.unreferenced) promise_unref(L, loop, promise);
  heap_add(&drain->stream->drains[drain->goal], &drain->node, comes_before);
}

static void leave(lua_State *L, Loop *loop, Promise *promise) {
  (void)loop;
  Drain *drain = (Drain *)promise;
  if (heap_node_in_use(&drain->node))
    heap_remove(&drain->stream->drains[drain->goal], &drain->node, comes_before);
  if (promise_pending(promise)) return;
  promise_push(L, promise);
  lua_pushnil(L);
  lua_setiuservalue(L, -2, 1);
  lua_pop(L, 1);
}

void drain_push(lua_State *L, Loop *loop, Stream *stream, int index, DrainGoal goal,
                uint64_t target) {
  static const Kind kind = {.name = "write",
                            .traits = PASSIVE | EXTERNAL,
                            .on_wait = on_wait,
                            .on_poll = try_settle,
                            .on_abandon = leave,
                            .on_settle = leave};
  Drain *drain = promise_new(L, loop, &kind, sizeof *drain, 1);
  *drain = (Drain){.promise = drain->promise, .stream = stream, .target = target, .goal = goal};
  user_value_copy(L, -1, 1, index);
  if (!has_outcome(drain)) return;
  lua_pushvalue(L, -1);
  promise_visit(L, loop, try_settle);
}

void drains_settle(lua_State *L, Loop *loop, Stream *stream) {
  for (Heap *heap = stream->drains; heap < stream->drains + DRAIN_GOALS; heap++) {
    while (*heap && has_outcome(drain_of(*heap))) {
      deferred_add(loop, &stream->deferred); /* for the rest, if memory runs out at this one */
      Drain *drain = drain_of(heap_remove(heap, *heap, comes_before));
      promise_visit_anchored(L, loop, &drain->promise, try_settle);
    }
  }
}

void drains_reject_writes(lua_State *L, Loop *loop, Stream *stream) {
  while (stream->drains[DRAIN_ROOM]) {
    lua_pushvalue(L, -1);
    promise_reject_quietly(L, loop, &drain_of(stream->drains[DRAIN_ROOM])->promise);
  }
}

void drains_unref(lua_State *L, Loop *loop, const Stream *stream) {
  for (int goal = 0; goal < DRAIN_GOALS; goal++)
    HEAP_EACH(node, stream->drains[goal]) promise_unref(L, loop, &drain_of(node)->promise);
}

bool drains_delay_stopping(const Stream *stream) {
  for (int goal = DRAIN_CLOSE; goal < DRAIN_GOALS; goal++) HEAP_EACH(node, stream->drains[goal]) {
      if (promise_delays_stopping(&drain_of(node)->promise)) return true;
    }
  return false;
}
