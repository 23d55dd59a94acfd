/* Promises, and the one way to wait.
 *
 * A promise is one userdata with no finaliser. Its first user value holds its outcome and, until
 * then, whatever its kind needs. Whoever waits for it (a task, a combinator, blocked main code)
 * joins it with a Waiter, and hears once when it settles, unless it leaves first. Its kind is told
 * when a waiter comes and when the last one leaves.
 *
 * A finaliser can take a promise's last waiter away, and with it the anchor. So outside a hook,
 * code that creates an outcome holds the promise on the stack, and settles it by its index.
 *
 * A promise is anchored while it has waiters or is pinned. Pin it for as long as C points to it. */
#ifndef EVLOOP_SCHEDULER_CORE_PROMISE_H
#define EVLOOP_SCHEDULER_CORE_PROMISE_H

#include "scheduler/core/anchor.h"

BEGIN_INTERNAL

enum {
  /* Its outcome. */
  FULFILLED = 1 << 0,
  REJECTED = 1 << 1,
  ONE_VALUE = 1 << 2,
  MANY_VALUES = 1 << 3, /* held in a table with an `n` */
  SETTLED = FULFILLED | REJECTED,
  OUTCOME = SETTLED | ONE_VALUE | MANY_VALUES,

  /* Its nature. */
  PASSIVE = 1 << 4,     /* cancellation never passes down to it */
  TAKES = 1 << 5,       /* waiting for it takes something, that only its waiter gets */
  EXTERNAL = 1 << 6,    /* the reactor will settle it, if somebody waits */
  UNDER_WAY = 1 << 7,   /* the reactor will settle it, waited for or not */
  RESOLVABLE = 1 << 8,  /* Lua code may settle it */
  AUTHOR = 1 << 9,      /* it has run Lua code, so what it waits for is its own work */
  REPORTER = 1 << 10,   /* it runs the on_error handler */
  SLIM = 1 << 11,       /* it has no user value, as it hardly ever has an outcome to hold */
  CLOCKED = 1 << 12,    /* only the clock settles it */
  SUPERVISOR = 1 << 13, /* its waiting does not keep cancellation from passing down to its inputs */
  DISGUISED = 1 << 14,  /* by its metatable, Lua code takes it for an object with __await */

  /* What has happened to it. */
  PINNED = 1 << 15,  /* see promise_pin */
  VISITED = 1 << 16, /* a hook is at work on it, so it keeps its anchor */
  BEGUN = 1 << 17,   /* a task whose coroutine has been resumed */
  SHARED = 1 << 18,
  CANCELLED = 1 << 19,
  INTERRUPTED = 1 << 20, /* a task whose wait was ended by its cancellation */
  OBSERVED = 1 << 21,
  UNOBSERVED = 1 << 22, /* it is among the failures to report */
  UNREFERENCED = 1 << 23,
  WEAK = 1 << 24,    /* unref'd, or waited for only on behalf of such */
  COUNTED = 1 << 25, /* in the loop's `alive` */
  MARKED = 1 << 26,  /* during a search */

  /* See claims.h. */
  UNSEEN = 1 << 27,
  UNCLAIMED = 1 << 28,
  FORWARDED = 1 << 29,
  RECALLED = 1 << 30,
};

typedef struct Promise {
  const struct Kind *kind;
  List waiters;
  uint32_t flags;
  int anchor;
  uint32_t starter; /* the id of the task that made it; 0 for main code */
  uint32_t id;      /* counts up as promises are made, and is renewed as they settle */
} Promise;

typedef struct Waiter {
  Link link;
  Promise *on;
  Promise *owner;
} Waiter;

typedef void PromiseCallback(lua_State *L, Loop *loop, Promise *promise);

/* Every hook is optional, and runs with the promise anchored. */
typedef struct Kind {
  const char *name;
  uint32_t flags; /* a new promise's */

  /* A waiter is coming, or Lua code asks for the state. Either may settle the promise. */
  PromiseCallback *on_wait, *on_poll;
  /* It has no waiter left; it has settled. Neither may settle a promise or create a Lua object. */
  PromiseCallback *on_abandon, *on_settle;
  /* Replaces the usual cancellation, which passes down to the inputs and then rejects. */
  PromiseCallback *on_cancel;

  /* For a promise that waits for others. While it has left an input, its first user value holds
   * that input, or a list of them all. Settling leaves every input. `inputs` gives the one after
   * `previous`, the first if that is NULL, and NULL at the end. */
  Waiter *(*next_input)(lua_State *L, Promise *promise, Waiter *previous);
  void (*on_input)(lua_State *L, Loop *loop, Waiter *waiter);

  /* Pushes a few words on what it waits for. */
  PromiseCallback *describe;
} Kind;

static inline Waiter *promise_input(lua_State *L, Promise *promise, Waiter *previous) {
  return promise->kind->next_input ? promise->kind->next_input(L, promise, previous) : NULL;
}

#define EACH_INPUT(input, L, promise)                                                              \
  for (Waiter * (input) = NULL; ((input) = promise_input(L, promise, input));)

static inline Promise *promise_new_with(lua_State *L, Loop *loop, const Kind *kind, size_t size,
                                        int user_values, RegistrySlot metatable) {
  Promise *promise = lua_newuserdatauv(L, size, user_values);
  if (UNLIKELY(++loop->serial == 0)) loop->serial++;
  /* A task begins with its promise. */
  const Promise *starter = (const Promise *)loop->current;
  *promise = (Promise){
      .kind = kind, .flags = kind->flags, .starter = starter ? starter->id : 0, .id = loop->serial};
  slot_push(L, loop, metatable);
  lua_setmetatable(L, -2);
  return promise;
}

/* Pushes a new promise of `size` bytes. Only its Promise part is initialised. */
static inline void *promise_new(lua_State *L, Loop *loop, const Kind *kind, size_t size,
                                int user_values) {
  return promise_new_with(L, loop, kind, size, user_values, SLOT_PROMISE_METATABLE);
}

static inline bool promise_pending(const Promise *promise) { return !(promise->flags & SETTLED); }

/* Lua code may see the promise's outcome, so that can no longer be given back. */
static inline void promise_claim(Promise *promise) {
  promise->flags &= ~(UNSEEN | UNCLAIMED | FORWARDED | RECALLED);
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

static inline Promise *promise_test(lua_State *L, const Loop *loop, int index) {
  Promise *promise = promise_peek(L, loop, index);
  if (promise) lua_pop(L, 1);
  return promise;
}

/* Whether Lua code sees the value as a promise, as it must for one to be adopted. */
static inline bool promise_is_evident(lua_State *L, const Loop *loop, int index) {
  const Promise *promise = promise_test(L, loop, index);
  return promise && !(promise->flags & DISGUISED);
}

static inline Promise *promise_check(lua_State *L, const Loop *loop, int argument) {
  Promise *promise = promise_test(L, loop, argument);
  if (UNLIKELY(!promise)) luaL_typeerror(L, argument, "promise");
  return promise;
}

/* As promise_test, but first replaces an object with what its __await metamethod gives. */
Promise *promise_coerce(lua_State *L, const Loop *loop, int index);

/* For an anchored promise. */
static inline void promise_push(lua_State *L, const Promise *promise) {
  anchor_push(L, promise->anchor);
}

static inline void promise_anchor(lua_State *L, Loop *loop, Promise *promise, int index) {
  if (!promise->anchor) promise->anchor = anchor_new(L, loop, index);
}

/* Drops the anchor if nothing needs it. The promise may be collected from then on. */
static inline void promise_drop_anchor(lua_State *L, Loop *loop, Promise *promise) {
  if (!promise->anchor || promise->waiters || promise->flags & (PINNED | VISITED)) return;
  anchor_drop(L, loop, promise->anchor);
  promise->anchor = 0;
}

/* Between these two, no finaliser takes the anchor away. Give the second what the first returns. */
static inline uint32_t promise_hold(Promise *promise) {
  uint32_t outer_visit = promise->flags & VISITED;
  promise->flags |= VISITED;
  return outer_visit;
}

static inline void promise_unhold(Promise *promise, uint32_t outer_visit) {
  promise->flags = (promise->flags & ~VISITED) | outer_visit;
}

/* Keeps the promise at `index` anchored until it settles, or PINNED is cleared. */
void promise_pin(lua_State *L, Loop *loop, Promise *promise, int index);

/* Settles a promise as FULFILLED or REJECTED with the top `count` values, which it pops. `index` is
 * the promise's absolute place on the stack, or 0 if it is anchored. Returns whether it was
 * pending. Unless it is on the stack, the promise may be gone afterwards. */
bool promise_settle(lua_State *L, Loop *loop, Promise *promise, int index, unsigned state,
                    int count);

/* The same for the usual case: it is pending, on the stack, and fulfilled with one value. */
void promise_fulfil_one(lua_State *L, Loop *loop, Promise *promise, int index);

static inline bool promise_fulfil(lua_State *L, Loop *loop, Promise *promise, int count) {
  return promise_settle(L, loop, promise, 0, FULFILLED, count);
}

static inline bool promise_reject(lua_State *L, Loop *loop, Promise *promise) {
  return promise_settle(L, loop, promise, 0, REJECTED, 1);
}

/* Replaces the top `count` values with a list of them that has an `n`. */
void values_pack(lua_State *L, int count);

/* The reverse. Returns their number. */
int values_unpack(lua_State *L);

/* Fulfils an anchored, pending promise with the values in such a list, which it pops. Unlike
 * promise_settle, it runs no finaliser first. */
bool promise_fulfil_packed(lua_State *L, Loop *loop, Promise *promise);

/* Settles an anchored promise just as the one on top has settled, and pops that. */
void promise_settle_like(lua_State *L, Loop *loop, Promise *promise);

/* Pushes all the values, or the error, of the settled promise at `index`. Returns their number. */
int promise_push_values(lua_State *L, const Loop *loop, const Promise *promise, int index);

/* Pushes the first of them, or nil. */
void promise_push_first(lua_State *L, const Loop *loop, const Promise *promise, int index);

/* Anchors the pending promise at `index`, and tells its kind that a waiter is coming. Join it next,
 * unless that has settled it. */
static inline void promise_want(lua_State *L, Loop *loop, Promise *promise, int index) {
  promise_anchor(L, loop, promise, index);
  if (!promise->kind->on_wait) return;
  uint32_t held = promise_hold(promise);
  promise->kind->on_wait(L, loop, promise);
  promise_unhold(promise, held);
  if (!promise_pending(promise)) promise_drop_anchor(L, loop, promise);
}

/* Brings the loop's liveness up to date with a waiter that has just joined. */
void liveness_joined(lua_State *L, Loop *loop, const Waiter *waiter);

/* Adds a waiter to an anchored, pending promise. */
static inline void promise_join(lua_State *L, Loop *loop, Promise *promise, Waiter *waiter) {
  waiter->on = promise;
  list_append(&promise->waiters, &waiter->link);
  if (loop->has_unrefs || promise->flags & EXTERNAL) liveness_joined(L, loop, waiter);
}

/* Takes a waiter away from `waiter->on`, which stays set. It need not have joined. */
void promise_leave(lua_State *L, Loop *loop, Waiter *waiter);

PromiseCallback promise_leave_inputs;

/* Pops a promise and calls the hook on it, anchored. Promises can depend on each other to any
 * depth, so a visit that is nested too deep for the C stack is postponed until the outermost one
 * ends; the hook must check that there is still a reason for it. */
void promise_visit(lua_State *L, Loop *loop, PromiseCallback *hook);

/* As promise_visit, but always after the outermost visit. */
void promise_postpone(lua_State *L, Loop *loop, PromiseCallback *hook);

/* Takes up the visits that an error, or a full stack, has left over. */
void promise_resume_visits(lua_State *L, Loop *loop);

/* The hook that calls a pending promise's `wanted`. */
PromiseCallback promise_tell_wanted;

/* The task, by id, for which this promise's inputs would have been started. */
static inline uint32_t promise_author(const Promise *promise) {
  return promise->flags & AUTHOR ? promise->id : promise->starter;
}

/* A combinator over such a promise does not begin until it is wanted itself: until then it is not
 * known that anybody will get what is taken. */
static inline bool promise_waits_to_take(const Promise *promise) {
  return (promise->flags & (TAKES | SETTLED)) == TAKES;
}

static inline bool promise_has_one_waiter(const Promise *promise) {
  return promise->waiters && promise->waiters->next == promise->waiters;
}

static inline bool promise_older(const Promise *a, const Promise *b) {
  return (int32_t)(a->id - b->id) < 0;
}

END_INTERNAL

#endif
