#include "scheduler/core/wait_queue.h"

#include "scheduler/combinators/give_back.h"
#include "scheduler/core/liveness.h"

/* A request that can give back keeps its source in a second user value, as the first gets the
 * outcome. */
enum { SOURCE = 1, LASTING_SOURCE };

static void enter(Request *request) {
  list_append(&request->queue->requests, &request->link);
  request->promise.flags |= PINNED;
}

static int source_value(const WaitQueue *queue) {
  return queue->rule->put_back ? LASTING_SOURCE : SOURCE;
}

void request_init(lua_State *L, Request *request, WaitQueue *queue) {
  request->link = (Link){0};
  request->queue = queue;
  request->wanted = false;
  if (queue->unreferenced) request->promise.flags |= UNREFERENCED | WEAK;
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, source_value(queue));
}

void *request_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, WaitQueue *queue) {
  Request *request = promise_new(L, loop, kind, size, source_value(queue));
  request_init(L, request, queue);
  promise_anchor(L, loop, &request->promise, -1);
  enter(request);
  return request;
}

static void push_source(lua_State *L, const Request *request) {
  promise_push(L, &request->promise);
  lua_getiuservalue(L, -1, source_value(request->queue));
}

void wait_queue_push_source(lua_State *L, const WaitQueue *queue) {
  push_source(L, CONTAINER_OF(queue->requests, Request, link));
  lua_replace(L, -2);
}

/* The source is held on the stack, because its last request lets go of it. */
static int serve(lua_State *L, Loop *loop, WaitQueue *queue) {
  bool served = true;
  push_source(L, CONTAINER_OF(queue->requests, Request, link));
  int top = lua_gettop(L);
  while (served && queue->wanted) {
    Request *request = CONTAINER_OF(queue->requests, Request, link);
    promise_push(L, &request->promise);
    served = queue->rule->take(L, loop, request);
    lua_settop(L, top);
  }
  return top - 2;
}

void wait_queue_serve(lua_State *L, Loop *loop, WaitQueue *queue) {
  /* A finaliser, or what a settled request sets off, may come back here. The outer call goes on. An
   * error may also have left the mark behind, so it counts only within one turn. */
  if (!queue->wanted || (queue->serving && queue->serving_turn == loop->turns)) return;
  luaL_checkstack(L, 16, NULL);
  queue->serving = true;
  queue->serving_turn = loop->turns;
  int top = serve(L, loop, queue);
  queue->serving = false;
  if (queue->rule->changed) queue->rule->changed(loop, queue);
  lua_settop(L, top);
}

void wait_queue_reject_all(lua_State *L, Loop *loop, WaitQueue *queue) {
  while (queue->requests) {
    Promise *promise = &CONTAINER_OF(queue->requests, Request, link)->promise;
    promise->flags |= OBSERVED;
    lua_pushvalue(L, -1);
    promise_reject(L, loop, promise);
  }
  lua_pop(L, 1);
}

void wait_queue_unref(lua_State *L, Loop *loop, WaitQueue *queue) {
  queue->unreferenced = loop->has_unrefs = true;
  LIST_EACH(link, queue->requests) {
    promise_push(L, &CONTAINER_OF(link, Request, link)->promise);
    liveness_unref(L, loop, lua_gettop(L));
    lua_pop(L, 1);
  }
}

void request_wanted(lua_State *L, Loop *loop, Promise *promise) {
  Request *request = (Request *)promise;
  if (!link_in_use(&request->link)) enter(request);
  request_want(request);
  wait_queue_serve(L, loop, request->queue);
}

void request_deserted(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  Request *request = (Request *)promise;
  WaitQueue *queue = request->queue;
  if (!link_in_use(&request->link)) return;
  list_remove(&queue->requests, &request->link);
  queue->wanted -= request->wanted;
  request->wanted = false;
  promise->flags &= ~PINNED;
  if (queue->rule->changed && !queue->serving) queue->rule->changed(loop, queue);
}

void request_settled(lua_State *L, Loop *loop, Promise *promise) {
  if (promise->flags & (ONE_VALUE | MANY_VALUES) && promise->flags & FULFILLED &&
      ((Request *)promise)->queue->rule->put_back)
    claim_open(promise);
  request_deserted(L, loop, promise);
}

void request_give_back(lua_State *L, Loop *loop, Promise *promise) {
  const Request *request = (Request *)promise;
  WaitQueue *queue = request->queue;
  if (!(promise->flags & RECALLED)) return;
  promise_claim(promise);
  if (queue->rule->keeps && queue->rule->keeps(request)) return;
  promise->flags &= ~OUTCOME;
  push_source(L, request);
  lua_getiuservalue(L, -2, 1);
  queue->rule->put_back(L, loop, queue);
  lua_pop(L, 2);
}

void request_serve_line(lua_State *L, Loop *loop, Promise *promise) {
  wait_queue_serve(L, loop, ((Request *)promise)->queue);
}

void request_describe(lua_State *L, Loop *loop, Promise *promise) {
  (void)loop;
  const WaitQueueKind *rule = ((Request *)promise)->queue->rule;
  push_source(L, (Request *)promise);
  lua_pushfstring(L, "on %s %p", rule->source, lua_topointer(L, -1));
  lua_replace(L, -3);
  lua_pop(L, 1);
}
