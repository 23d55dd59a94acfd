/* Operations that take something: receive, acquire, read, accept.
 *
 * Each is a *request* in its source's queue. It holds its place from the call, but takes only while
 * it, or one behind it, is wanted. When its last waiter leaves it steps out of queue with nothing,
 * and it goes to the back if it is wanted again. So no race or time-out loses anything. */
#ifndef EVLOOP_SCHEDULER_CORE_WAIT_QUEUE_H
#define EVLOOP_SCHEDULER_CORE_WAIT_QUEUE_H

#include "scheduler/core/promise.h"

BEGIN_INTERNAL

struct WaitQueue;

/* Its last user value is the source: the object that holds the queue. */
typedef struct Request {
  Promise promise;
  Link link;
  struct WaitQueue *queue;
  bool wanted;
} Request;

typedef struct WaitQueueKind {
  const char *source; /* its name */
  /* Settles the first request and returns true, or returns false if there is nothing for it. The
   * request is on top of the stack, and its source below it. After creating a Lua object, check
   * wait_queue_is_first before consuming anything. */
  bool (*take)(lua_State *L, Loop *loop, Request *request);
  /* Optional. What is wanted has changed, or could not be had. It must not settle a promise. */
  void (*changed)(Loop *loop, struct WaitQueue *queue);
  /* Optional. Pops what a request took, and puts it back, but serves nobody. Below it are the
   * source, and the request. */
  void (*put_back)(lua_State *L, Loop *loop, struct WaitQueue *queue);
  /* Optional. Whether it is too late for that, so that the request keeps it. */
  bool (*keeps)(const Request *request);
} WaitQueueKind;

typedef struct WaitQueue {
  const WaitQueueKind *rule;
  List requests;
  size_t wanted; /* how many of them are */
  unsigned serving_turn;
  bool serving, unreferenced;
} WaitQueue;

/* Pushes a request, at the back of the queue. The source is at index 1. */
void *request_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, WaitQueue *queue);

/* Makes a request of the new promise on top. It joins the queue only when it is first wanted. */
void request_init(lua_State *L, Request *request, WaitQueue *queue);

/* Pushes the source of a queue that has requests. */
void wait_queue_push_source(lua_State *L, const WaitQueue *queue);

/* Lets requests take, for as long as one is wanted and there is something. */
void wait_queue_serve(lua_State *L, Loop *loop, WaitQueue *queue);

/* Pops an error, and rejects every request with it. One that nobody waits for is not reported. */
void wait_queue_reject_all(lua_State *L, Loop *loop, WaitQueue *queue);

/* Unrefs the requests, and those to come. */
void wait_queue_unref(lua_State *L, Loop *loop, WaitQueue *queue);

static inline bool wait_queue_is_first(const Request *request) {
  return request->queue->requests == &request->link;
}

/* Marks a request that is in queue as wanted, and leaves the serving to the caller. */
static inline void request_want(Request *request) {
  request->queue->wanted += !request->wanted;
  request->wanted = true;
}

PromiseCallback request_wanted, request_deserted, request_settled, request_describe;

/* Returns what a RECALLED request took, and makes it pending again. Serve its queue next. */
PromiseCallback request_give_back, request_serve_line;

#define REQUEST_KIND(title, nature)                                                                \
  {                                                                                                \
    .name = (title), .flags = PASSIVE | TAKES | (nature), .on_wait = request_wanted,               \
    .on_poll = request_wanted, .on_abandon = request_deserted, .on_settle = request_settled,       \
    .describe = request_describe                                                                   \
  }

END_INTERNAL

#endif
