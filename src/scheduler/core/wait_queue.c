/* A request is pinned while it is in its queue, and keeps its source alive. */
#include "scheduler/core/task_state.h"

static void join_queue(Request *request) {
  list_append(&request->queue->requests, &request->link);
  request->promise.flags |= PINNED;
}

static void disown(Request *request) {
  if (request->task) list_remove(&request->task->requests, &request->task_link);
  request->task = NULL;
}

void *request_new_at(lua_State *L, Loop *loop, const Kind *kind, size_t size, WaitQueue *queue,
                     int index, int user_values) {
  Request *request = promise_create(L, loop, kind, size, user_values, SLOT_PROMISE_METATABLE);
  *request = (Request){.promise = request->promise, .queue = queue};
  if (queue->unreferenced) request->promise.flags |= UNREFERENCED | WEAK;
  user_value_copy(L, -1, REQUEST_SOURCE, index);
  if (!queue->kind->ordered) return request;
  promise_anchor(L, loop, &request->promise, -1);
  join_queue(request);
  request->task = loop->running.task;
  if (request->task) list_append(&request->task->requests, &request->task_link);
  return request;
}

void requests_withdraw(lua_State *L, Loop *loop, List *requests, uint64_t since) {
  while (*requests) {
    Promise *promise = &CONTAINER_OF((*requests)->previous, Request, task_link)->promise;
    if (promise->id < since) return;
    request_on_leave(L, loop, promise);
    promise_drop_anchor(L, loop, promise);
  }
}

void requests_disown(List *requests) {
  while (*requests) disown(CONTAINER_OF(*requests, Request, task_link));
}

static void push_source(lua_State *L, const Request *request) {
  promise_push_user_value(L, &request->promise, REQUEST_SOURCE);
}

void wait_queue_push_source(lua_State *L, const WaitQueue *queue) {
  push_source(L, wait_queue_first(queue));
}

/* Serving */

/* The source is on top. */
static bool serve_first(lua_State *L, Loop *loop, WaitQueue *queue) {
  Request *request = wait_queue_first(queue);
  Promise *promise = &request->promise;
  if (UNLIKELY(queue->returned))
    return wait_queue_take_returned(L, queue, -1, &request->order)
               ? promise_fulfil_packed(L, loop, promise)
               : promise_fulfil(L, loop, promise, 1);
  request->order = ++loop->serial;
  promise_push(L, promise);
  return queue->kind->serve(L, loop, request);
}

/* Whether a visit further out is serving the queue. That goes on to the next request anyway, and a
 * source need not expect to be asked again while it settles one. */
static bool is_being_served(const Loop *loop, const WaitQueue *queue) {
  return loop->visits.depth > 0 && queue->serving_turn == loop->turns + 1;
}

void wait_queue_serve(lua_State *L, Loop *loop, WaitQueue *queue) {
  if (!queue->wanted || is_being_served(loop, queue)) return;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  wait_queue_push_source(L, queue); /* its last request is about to let go of it */
  int source = lua_gettop(L);
  for (bool served = true; served && queue->wanted;) {
    Promise *promise = &wait_queue_first(queue)->promise;
    Visit visit = visit_begin(loop, promise);
    queue->serving_turn = loop->turns + 1;
    served = serve_first(L, loop, queue);
    queue->serving_turn = 0;
    lua_settop(L, source);
    visit_end(L, loop, promise, visit);
  }
  if (queue->kind->on_demand) queue->kind->on_demand(loop, queue);
  lua_pop(L, 1);
}

static void serve_deferred(lua_State *L, Loop *loop, Deferred *deferred) {
  wait_queue_serve(L, loop, CONTAINER_OF(deferred, WaitQueue, later));
}

void wait_queue_serve_later(Loop *loop, WaitQueue *queue) {
  queue->later.run = serve_deferred;
  if (queue->wanted) deferred_add(loop, &queue->later);
}

bool wait_queue_is_starved(const Loop *loop, const WaitQueue *queue) {
  return queue->wanted && !queue->returned && !is_being_served(loop, queue);
}

void wait_queue_hand_over(lua_State *L, Loop *loop, WaitQueue *queue, int count) {
  Request *request = wait_queue_first(queue);
  request->order = ++loop->serial;
  promise_fulfil(L, loop, &request->promise, count);
}

void wait_queue_reject_all(lua_State *L, Loop *loop, WaitQueue *queue) {
  while (queue->requests) {
    lua_pushvalue(L, -1);
    promise_reject_quietly(L, loop, &wait_queue_first(queue)->promise);
  }
  lua_pop(L, 1);
}

void wait_queue_unref(lua_State *L, Loop *loop, WaitQueue *queue) {
  queue->unreferenced = loop->used.unref = true;
  LIST_EACH(link, queue->requests) {
    promise_unref(L, loop, &CONTAINER_OF(link, Request, link)->promise);
  }
}

/* The callbacks of a request */

void request_want(Request *request) {
  if (!link_in_use(&request->link)) join_queue(request);
  disown(request);
  request->queue->wanted += !request->wanted;
  request->wanted = true;
}

void request_on_wait(lua_State *L, Loop *loop, Promise *promise) {
  Request *request = (Request *)promise;
  if (request->queue->unreferenced) promise->flags |= UNREFERENCED | WEAK;
  request_want(request);
  wait_queue_serve(L, loop, request->queue);
}

static void stop_wanting(Loop *loop, Request *request) {
  WaitQueue *queue = request->queue;
  queue->wanted -= request->wanted;
  request->wanted = false;
  if (!queue->wanted) deferred_remove(loop, &queue->later);
  if (queue->kind->on_demand && !is_being_served(loop, queue)) queue->kind->on_demand(loop, queue);
}

/* It takes what there is now. In an ordered queue it keeps its place. */
void request_on_poll(lua_State *L, Loop *loop, Promise *promise) {
  Request *request = (Request *)promise;
  request_on_wait(L, loop, promise);
  if (!promise_pending(promise) || promise->waiters) return;
  if (request->queue->kind->ordered)
    stop_wanting(loop, request);
  else
    request_on_leave(L, loop, promise);
}

void request_on_leave(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  Request *request = (Request *)promise;
  if (!link_in_use(&request->link)) return;
  list_remove(&request->queue->requests, &request->link);
  if (promise_pending(promise)) promise->flags &= ~PINNED;
  disown(request);
  stop_wanting(loop, request);
  /* The next may be content with what there is. */
  if (!is_being_served(loop, request->queue)) wait_queue_serve_later(loop, request->queue);
}

void request_describe(lua_State *L, Loop *loop, Promise *promise) {
  (void)loop;
  push_source(L, (Request *)promise);
  lua_pushfstring(L, "on %s %p", ((Request *)promise)->queue->kind->source, lua_topointer(L, -1));
  lua_replace(L, -2);
}
