/* Giving back. What a request takes for a combinator or a time-out may never be delivered, because
 * that promise, or one further out, may fail or lose its race. So a fulfilled promise keeps the
 * trait TAKES until Lua code could see its outcome, and it counts its *holders*: the combinators
 * that listen to it, or have made its outcome part of their own.
 *
 * When the last holder lets go, the promise is pending again. A combinator then lets go of its
 * inputs in turn, and a request gives its value back to the source. A failure that the last holder
 * lets go of has been received by nobody, and is reported. */
#include "scheduler/diagnostics/diagnostics.h"

bool promise_unhold(Promise *promise) {
  if (--promise->holders > 0) return false;
  return promise->state == REJECTED ? !(promise->flags & OBSERVED)
                                    : promise->state == FULFILLED && promise->traits & TAKES;
}

/* After the outermost visit every waiter has heard, and so has had its chance to claim it. */
void promise_reclaim_later(lua_State *L, Loop *loop) { promise_postpone(L, loop, promise_reclaim); }

void promise_reclaim(lua_State *L, Loop *loop, Promise *promise) {
  if (promise->holders || promise->waiters) return;
  if (promise->state == REJECTED) failure_note(L, loop, promise);
  if (promise->state != FULFILLED || !(promise->traits & TAKES)) return;
  int top = lua_gettop(L);
  promise_push(L, promise);
  promise_push_outcome(L, -1);
  promise->state = PENDING;
  promise->flags &= ~HAS_WITNESS;
  promise->kind->on_reopen(L, loop, promise);
  lua_settop(L, top);
}

/* What a queue keeps is a binary heap, so that values come out in their original order whenever and
 * however they came back. Its table has an entry's key at 2n - 1, and its value at 2n. A key is
 * twice the order, and odd for a list of several values. */
static const RegistryKey heaps = {"k"};

static lua_Integer key_at(lua_State *L, int heap, lua_Integer n) {
  lua_rawgeti(L, heap, 2 * n - 1);
  lua_Integer key = lua_tointeger(L, -1);
  lua_pop(L, 1);
  return key;
}

/* Pops a value. */
static void put(lua_State *L, int heap, lua_Integer n, lua_Integer key) {
  lua_rawseti(L, heap, 2 * n);
  lua_pushinteger(L, key);
  lua_rawseti(L, heap, 2 * n - 1);
}

static void move(lua_State *L, int heap, lua_Integer from, lua_Integer to) {
  lua_rawgeti(L, heap, 2 * from);
  put(L, heap, to, key_at(L, heap, from));
}

/* The source, the request and its value are on top. */
static void keep(lua_State *L, Request *request) {
  WaitQueue *queue = request->queue;
  request->promise.state = FULFILLED; /* so that the next turn tries again if memory runs out */
  int value = lua_gettop(L), heap = value + 1;
  if (registry_lookup_at(L, value - 2, &heaps) == LUA_TNIL) {
    lua_newtable(L);
    lua_replace(L, heap);
    lua_pushvalue(L, value - 2);
    lua_pushvalue(L, heap);
    registry_store(L, &heaps);
  }
  lua_Integer key = (lua_Integer)request->order * 2 + (request->promise.shape == PACKED_VALUES);
  lua_Integer hole = queue->returned + 1;
  for (; hole > 1 && key_at(L, heap, hole / 2) > key; hole /= 2) move(L, heap, hole / 2, hole);
  lua_pushvalue(L, value);
  put(L, heap, hole, key);
  queue->returned++;
  request->promise.state = PENDING;
}

bool wait_queue_take_returned(lua_State *L, WaitQueue *queue, int index, uint64_t *order) {
  registry_lookup_at(L, index, &heaps);
  int heap = lua_gettop(L);
  lua_Integer key = key_at(L, heap, 1), last = queue->returned--, hole = 1;
  lua_rawgeti(L, heap, 2);
  for (lua_Integer child; (child = 2 * hole) < last; hole = child) {
    if (child + 1 < last && key_at(L, heap, child + 1) < key_at(L, heap, child)) child++;
    if (key_at(L, heap, last) < key_at(L, heap, child)) break;
    move(L, heap, child, hole);
  }
  move(L, heap, last, hole);
  lua_pushnil(L);
  put(L, heap, last, 0);
  lua_remove(L, heap);
  if (order) *order = (uint64_t)key / 2;
  return key % 2;
}

/* Nobody is served until all that comes back together is in its old order again. A nil only tells
 * of an end, which the source will tell of again. */
void request_on_reopen(lua_State *L, Loop *loop, Promise *promise) {
  Request *request = (Request *)promise;
  WaitQueue *queue = request->queue;
  lua_getiuservalue(L, -2, REQUEST_SOURCE);
  lua_insert(L, -3);
  if (queue->kind->give_back)
    queue->kind->give_back(L, loop, request);
  else if (promise->shape != NO_VALUES && !lua_isnil(L, -1))
    keep(L, request);
  wait_queue_serve_later(loop, queue);
}
