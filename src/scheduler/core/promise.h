/* Promises, as only the scheduler sees them, and the one way to wait.
 *
 * Whoever waits for a promise (a task, a combinator, blocked main code) joins it with a Waiter, and
 * hears once when it settles, unless it leaves first. The promise's kind is told when a waiter
 * comes and when the last one leaves. */
#ifndef EVLOOP_SCHEDULER_CORE_PROMISE_H
#define EVLOOP_SCHEDULER_CORE_PROMISE_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

/* What a settled promise's first user value holds. */
typedef enum Shape { NO_VALUES, ONE_VALUE, PACKED_VALUES } Shape;

/* More traits. */
enum {
  AUTHOR = LAST_TRAIT << 1,    /* it has run Lua code, so what it waits for is its own work */
  SLIM = LAST_TRAIT << 2,      /* it has no user value, as it hardly ever has an outcome to hold */
  DISGUISED = LAST_TRAIT << 3, /* see promise_set_disguise */
  LATE_CALL = LAST_TRAIT << 4, /* see entry.c */
};

/* Flags: what has happened to it. */
enum {
  PINNED = 1 << 0,
  VISITED = 1 << 1, /* a callback is at work on it, so it keeps its anchor */
  SHARED = 1 << 2,
  CANCELLED = 1 << 3,
  OBSERVED = 1 << 4,
  UNOBSERVED = 1 << 5,   /* it is among the failures to report */
  FROM_HANDLER = 1 << 6, /* the on_error handler has made it, or something that that made */
  UNREFERENCED = 1 << 7,
  WEAK = 1 << 8,            /* unref'd, or waited for only on behalf of such */
  COUNTED = 1 << 9,         /* in the loop's `alive` */
  MARKED = 1 << 10,         /* during a search */
  KEPT = 1 << 11,           /* see debug.keep */
  EXIT_COUNTED = 1 << 12,   /* in the loop's `failures.counted_at_exit` */
  FAILED_AT_CALL = 1 << 13, /* an operation failed in the call that made it, and this with it */
  HAS_WITNESS = 1 << 14,    /* a waiter that was found to be strong still is: see liveness.c */
  WITNESS = 1 << 15,        /* it has been the owner of such a waiter */
  INHERITED = FROM_HANDLER | KEPT, /* a promise has these from the task that makes it */
};

static inline Waiter *promise_input(lua_State *L, Promise *promise, Waiter *previous) {
  return promise->kind->next_input ? promise->kind->next_input(L, promise, previous) : NULL;
}

#define EACH_INPUT(input, L, promise)                                                              \
  for (Waiter * (input) = NULL; ((input) = promise_input(L, promise, input));)

static inline void *promise_create(lua_State *L, Loop *loop, const Kind *kind, size_t size,
                                   int user_values, RegistrySlot metatable) {
  Promise *promise = lua_newuserdatauv(L, size, user_values);
  const Promise *starter = task_promise(loop->running.task);
  *promise = (Promise){.kind = kind,
                       .id = ++loop->serial,
                       .starter = starter ? starter->id : 0,
                       .traits = kind->traits,
                       .flags = starter ? starter->flags & INHERITED : 0};
  slot_push(L, loop, metatable);
  lua_setmetatable(L, -2);
  return promise;
}

/* If the value is a promise, leaves its metatable on the stack. */
static inline Promise *promise_peek(lua_State *L, const Loop *loop, int index) {
  Promise *promise = lua_touserdata(L, index);
  if (!promise || !lua_getmetatable(L, index)) return NULL;
  const void *metatable = lua_topointer(L, -1);
  if (metatable == loop->promise_metatable || metatable == loop->disguise) return promise;
  lua_pop(L, 1);
  return NULL;
}

/* Whether Lua code sees the value as a promise, as it must for one to be adopted. */
static inline bool promise_is_evident(lua_State *L, const Loop *loop, int index) {
  const Promise *promise = promise_peek(L, loop, index);
  if (promise) lua_pop(L, 1);
  return promise && !(promise->traits & DISGUISED);
}

static inline void promise_anchor(lua_State *L, Loop *loop, Promise *promise, int index) {
  if (!promise->anchor) promise->anchor = anchors_take(L, &loop->anchors, index);
}

/* Drops the anchor if nothing needs it. The promise may be collected from then on. */
static inline void promise_drop_anchor(lua_State *L, Loop *loop, Promise *promise) {
  if (!promise->anchor || promise->waiters || promise->flags & (PINNED | VISITED)) return;
  anchors_return(L, &loop->anchors, promise->anchor);
  promise->anchor = 0;
}

/* As promise_settle, for a promise at the absolute `index`, which need not be anchored. */
bool promise_settle_at(lua_State *L, Loop *loop, Promise *promise, int index, PromiseState state,
                       int count);

/* The same for the usual case: it is pending, and fulfilled with one value. */
void promise_fulfil_one(lua_State *L, Loop *loop, Promise *promise, int index);

/* As promise_settle_like, but the promise on top can still be given back. */
void promise_forward(lua_State *L, Loop *loop, Promise *promise);

/* Pushes the first user value of a settled promise, wherever that is kept. */
void promise_push_outcome(lua_State *L, int index);

/* Lua code gets the outcome of this settled promise, so that can no longer be given back. */
static inline void promise_claim(Promise *promise) { promise->traits &= ~TAKES; }

/* The same, and a failure counts as observed. For one that has only just settled. */
static inline void promise_receive(Promise *promise) {
  promise_claim(promise);
  promise->flags |= OBSERVED;
}

/* Visits. These two make one of the code between them, for an anchored promise. Give the second
 * what the first returns. */

typedef struct Visit {
  int depth;
  uint16_t was_visited;
} Visit;

static inline Visit visit_begin(Loop *loop, Promise *promise) {
  Visit visit = {loop->visits.depth, promise->flags & VISITED};
  promise->flags |= VISITED;
  if (visit.depth < (int)COUNT_OF(loop->visits.promises))
    loop->visits.promises[loop->visits.depth++] = promise;
  return visit;
}

void visits_resume(lua_State *L, Loop *loop);

static inline void visit_end(lua_State *L, Loop *loop, Promise *promise, Visit visit) {
  loop->visits.depth = visit.depth;
  promise->flags = (promise->flags & ~VISITED) | visit.was_visited;
  promise_drop_anchor(L, loop, promise);
  if (UNLIKELY(loop->visits.postponed_end) && visit.depth == 0) visits_resume(L, loop);
}

/* As promise_visit, but always after the outermost visit. */
void promise_postpone(lua_State *L, Loop *loop, PromiseCallback *callback);

/* For the start of a turn: ends the visits that an error has cut short. */
void visits_recover(lua_State *L, Loop *loop);

/* Waiting */

/* Anchors the pending promise at `index`, and tells its kind that a waiter is coming. Join it next,
 * unless that has settled it. */
static inline void promise_want(lua_State *L, Loop *loop, Promise *promise, int index) {
  promise_anchor(L, loop, promise, index);
  if (!promise->kind->on_wait) return;
  Visit visit = visit_begin(loop, promise);
  promise->kind->on_wait(L, loop, promise);
  uint16_t was_visited = visit.was_visited;
  visit.was_visited = VISITED; /* it keeps its anchor for the waiter */
  visit_end(L, loop, promise, visit);
  promise->flags = (promise->flags & ~VISITED) | was_visited;
  if (!promise_pending(promise)) promise_drop_anchor(L, loop, promise);
}

/* The callback that calls `on_wait`, if the promise is pending and has a waiter. */
PromiseCallback promise_tell_wanted;

/* Takes a waiter away from `waiter->on`, which stays set. It need not have joined. */
void promise_leave(lua_State *L, Loop *loop, Waiter *waiter);

/* An input's position counts from 1. Its owner is anchored, unless the input is. */
void promise_push_input(lua_State *L, const Waiter *input, lua_Integer position);
void promise_leave_input(lua_State *L, Loop *loop, Waiter *input, lua_Integer position);
PromiseCallback promise_leave_inputs;

/* The task, by id, for which this promise's inputs would have been started. */
static inline uint64_t promise_author(const Promise *promise) {
  return promise->traits & AUTHOR ? promise->id : promise->starter;
}

/* The pending promise may fail with the error of this input. */
static inline void promise_note_failed_input(Promise *promise, const Promise *input) {
  promise->flags &= ~FAILED_AT_CALL;
  if (input->starter == promise_author(promise)) promise->flags |= input->flags & FAILED_AT_CALL;
}

static inline bool promise_has_one_waiter(const Promise *promise) {
  return promise->waiters && promise->waiters->next == promise->waiters;
}

/* liveness.c */

/* Whether the reactor will settle this promise. */
static inline bool promise_active(const Promise *promise) {
  return promise_pending(promise) &&
         (promise->traits & UNDER_WAY || (promise->traits & EXTERNAL && promise->waiters));
}

/* Brings the loop's counts up to date with the promise's flags and waiters. */
static inline void liveness_count(Loop *loop, Promise *promise) {
  bool counts = promise_active(promise) && !(promise->flags & WEAK);
  if (counts == ((promise->flags & COUNTED) != 0)) return;
  promise->flags ^= COUNTED;
  size_t change = counts ? 1 : (size_t)-1;
  loop->alive += change;
  if (!(promise->traits & UNHURRIED)) loop->outstanding += change;
}

/* For a waiter that has just joined, or left. */
void liveness_joined(lua_State *L, Loop *loop, const Waiter *waiter);
void liveness_left(lua_State *L, Loop *loop, const Waiter *waiter);

/* Whether a pending promise depends on anything that can still happen, weak or not. */
bool liveness_reaches(lua_State *L, Promise *promise);

static inline void waiter_join(lua_State *L, Loop *loop, Promise *promise, Waiter *waiter) {
  waiter->on = promise;
  list_append(&promise->waiters, &waiter->link);
  if (loop->used.unref || promise->traits & EXTERNAL) liveness_joined(L, loop, waiter);
}

/* cancel.c */

/* Pops a promise that `author` no longer waits for. Cancels it if that task started it, it is not
 * passive or shared, and nobody else waits for it. */
void cancel_pass_down(lua_State *L, Loop *loop, uint64_t author);

/* Has an anchored promise leave each of its inputs, and passes cancellation down to them. */
PromiseCallback cancel_inputs;

/* adopt.c */

/* Makes the promise at the absolute `index` follow the promise on top, and pops that. */
void promise_adopt(lua_State *L, Loop *loop, Promise *promise, int index);
bool promise_is_adopting(const Promise *promise);

/* give_back.c */

/* A combinator relies on an input's outcome between these two. The second returns true if the input
 * has settled and is now nobody's: push it then, and call promise_reclaim_later, which pops it. */
static inline void promise_hold(Promise *promise) { promise->holders++; }
bool promise_unhold(Promise *promise);
void promise_reclaim_later(lua_State *L, Loop *loop);
PromiseCallback promise_reclaim;

/* A request's user value. */
#define REQUEST_SOURCE 2

/* wait_queue.c */

/* Takes the requests that a task has made since an id, and nobody wants, out of their queues; or
 * only makes them all nobody's. */
void requests_withdraw(lua_State *L, Loop *loop, List *requests, uint64_t since);
void requests_disown(List *requests);

void promise_api_init(lua_State *L, Loop *loop);

END_INTERNAL

#endif
