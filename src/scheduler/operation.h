/* The scheduler's face: all that a feature needs to offer an *operation*, which is something that
 * takes time and ends in a promise. docs/architecture.md follows one from start to end. The state
 * lock guards everything here.
 *
 * task.h adds what is needed to run Lua code, and driver.h what is needed to run the loop. */
#ifndef EVLOOP_SCHEDULER_OPERATION_H
#define EVLOOP_SCHEDULER_OPERATION_H

#include "binding/anchor.h"
#include "binding/errors.h"
#include "binding/options.h"
#include "binding/tables.h"
#include "reactor/reactor.h"

BEGIN_INTERNAL

/* The loop: one for each Lua state */

typedef struct Loop Loop;

/* A loop begins with its reactor. */
static inline Reactor *loop_reactor(const Loop *loop) { return (Reactor *)loop; }

static inline Blocks *blocks_of(const Loop *loop) { return &loop_reactor(loop)->blocks; }

static inline Nanos loop_deadline(const Loop *loop, Nanos duration) {
  return time_after(reactor_now(loop_reactor(loop)), duration);
}

/* The coroutine on which the reactor's callbacks use Lua. */
lua_State *loop_state(const Loop *loop);

bool loop_in_task(const Loop *loop);

/* Whether this is the child of a fork, which must change nothing that it shares with its parent. */
bool loop_forked(const Loop *loop);

/* Whether new work can begin, as it cannot once the state is closing. The second raises if not. */
bool loop_is_open(const Loop *loop);
void loop_check_open(lua_State *L, const Loop *loop);

/* A static one, all zeros, names a pointer that a feature keeps for each loop. That starts as NULL.
 */
typedef struct LoopKey {
  atomic_int index;
} LoopKey;

void *loop_get(const Loop *loop, LoopKey *key);
void loop_set(Loop *loop, LoopKey *key, void *value);

/* Keeps the value at `index` alive, for anchor_push. [-0, +0, m] */
int anchor_new(lua_State *L, Loop *loop, int index);
void anchor_drop(lua_State *L, Loop *loop, int anchor);

/* Makes sure that the next two anchors, or pinnings of promises, need no memory. [-0, +0, m] */
void anchor_reserve(lua_State *L, Loop *loop);

/* Functions that Lua calls
 *
 * Any allocation may run a finaliser, and that may call the module. Such a call changes nothing on
 * the spot, so no code here has to expect a change between two of its own lines. */

typedef enum CallMode {
  /* It may change what exists. In a finaliser the call returns a promise of its results, and is
   * made as a task: before the next call from outside a finaliser, or in the next turn. */
  MUTATES,
  /* It only reads, or makes something new, and so runs in a finaliser too. */
  READS,
  /* The same, and it also runs once the loop is closed, or in the child of a fork. */
  ALWAYS,
  /* A __gc that only frees its own object. It waits for any calls that finalisers have made,
   * and for one on that object which it has interrupted. */
  COLLECTS,
} CallMode;

typedef int LoopFunction(lua_State *L, Loop *loop);

/* A list of these ends with {0}. */
typedef struct Function {
  const char *name;
  LoopFunction *function;
  CallMode mode;
} Function;

/* Pops values, and pushes a closure that has them as its upvalues from the second on. */
void loop_push_function(lua_State *L, Loop *loop, LoopFunction *function, CallMode mode, int count);

/* Calls a function in protected mode, as lua_pcall does. */
int loop_pcall(lua_State *L, Loop *loop, LoopFunction *function, int arguments, int results);

/* Raises in a finaliser: for a function whose result cannot be a promise, and which may change what
 * exists. It is registered as READS. */
void loop_refuse_finaliser(lua_State *L, const Loop *loop, const char *action);

/* Raises unless the argument is a function or has __call. */
void check_callable(lua_State *L, const Loop *loop, int argument);

/* Kinds of userdata, other than promises. A class's metatable is made when it is first needed. */
typedef struct Class {
  const char *name;
  const Function *methods;   /* with the metamethods */
  const struct Mover *mover; /* NULL unless its objects can move to another state */
  bool allows_hand_over;     /* its objects begin with a WaitQueue: see wait_queue_hand_over */
} Class;

/* An object moves as a *parcel*: plain memory that owns all that the object owned, and belongs to
 * no state. Nothing can fail while it changes hands, so a move is made whole or not at all. */
typedef struct Mover {
  const char *module; /* the receiving state loads it, for the methods that are written in Lua */
  size_t parcel_size;
  /* Gets the object ready. Returns why it cannot move now, as "it is closed", or NULL. */
  const char *(*prepare)(lua_State *L, Loop *loop, void *object);
  /* Fills the parcel, and leaves the object closed. It neither uses Lua nor settles a promise. */
  void (*pack)(void *object, void *parcel);
  /* The first pushes an object that is closed, and the second empties a parcel into it. */
  void (*create)(lua_State *L, Loop *loop);
  void (*unpack)(void *object, void *parcel);
  /* Closes what a parcel holds, on any thread. The child of a fork shares that with its parent. */
  void (*discard)(void *parcel, bool forked);
} Mover;

/* Each returns NULL unless the value is an object that has one. */
const Class *object_class(lua_State *L, int index);
const Mover *object_mover(lua_State *L, int index);

/* Pushes a new object, all zeros. */
void *object_new(lua_State *L, Loop *loop, const Class *type, size_t size, int user_values);

/* The first returns NULL if the value is not of this class, and the second raises. */
void *object_test(lua_State *L, Loop *loop, int index, const Class *type);
void *object_check(lua_State *L, Loop *loop, int argument, const Class *type);

/* Pushes a class's metatable. That holds its methods too, and evloop's Lua code may add to them. */
void class_push(lua_State *L, Loop *loop, const Class *type);

/* Promises
 *
 * A promise is one userdata, which begins with a Promise and has no finaliser. Its first user value
 * holds its outcome and, until then, whatever its kind needs. It is *anchored* while it has waiters
 * or is pinned. C code may keep a pointer to it only for that long. */

typedef enum PromiseState { PENDING, FULFILLED, REJECTED } PromiseState;

/* Only the scheduler touches these fields. */
typedef struct Promise {
  const struct Kind *kind;
  List waiters;
  uint64_t id;      /* counts up as promises are made, and is renewed as they settle */
  uint64_t starter; /* the id of the task that made it; 0 for main code */
  int anchor;
  uint32_t holders; /* see give_back.c */
  uint8_t state, shape;
  uint16_t traits, flags;
  uint16_t unchecked; /* see liveness.c */
} Promise;

/* How a promise waits for another. */
typedef struct Waiter {
  Link link;
  Promise *on;
  Promise *owner;
} Waiter;

/* The traits of a kind of promise. */
enum {
  PASSIVE = 1 << 0,    /* cancellation never passes down to it: it only loses a waiter */
  TAKES = 1 << 1,      /* waiting for it takes something, that only its waiter gets */
  EXTERNAL = 1 << 2,   /* the reactor will settle it, so it keeps the loop alive while awaited */
  UNDER_WAY = 1 << 3,  /* the same, awaited or not, from when it is pinned */
  UNHURRIED = 1 << 4,  /* it is no reply to anything, so virtual time need not wait for it */
  RESOLVABLE = 1 << 5, /* Lua code may settle it */
  SUPERVISOR = 1 << 6, /* its waiting does not keep cancellation from passing down to its inputs */
  LAST_TRAIT = SUPERVISOR,
};

typedef void PromiseCallback(lua_State *L, Loop *loop, Promise *promise);

/* Every callback is optional, and runs with the promise anchored. */
typedef struct Kind {
  const char *name;
  uint16_t traits;

  /* A waiter is coming; Lua code asks for the state. Either may settle the promise. */
  PromiseCallback *on_wait, *on_poll;
  /* Its last waiter has left; it has settled. Neither may settle a promise. */
  PromiseCallback *on_abandon, *on_settle;
  /* Replaces the usual cancellation, which passes down to the inputs and then rejects. */
  PromiseCallback *on_cancel;
  /* For one that TAKES: it is pending again, as nobody will get its outcome, which is on top. */
  PromiseCallback *on_reopen;
  /* It has stopped being promise_is_unobserved. It need not be anchored. */
  void (*on_observed)(Promise *promise);

  /* For a promise that waits for others. While it has left an input, its first user value holds
   * that input, or a list of them all. Settling leaves every input. `next_input` gives the one
   * after `previous`, the first if that is NULL, and NULL at the end. */
  Waiter *(*next_input)(lua_State *L, Promise *promise, Waiter *previous);
  void (*on_input)(lua_State *L, Loop *loop, Waiter *waiter);

  /* Pushes a few words on what it waits for. */
  PromiseCallback *describe;
  /* Sets fields that say how far it has got in the table on top, for the error of a time-out. It
   * may have just been cancelled, and then is not anchored. */
  void (*add_progress)(lua_State *L, const Promise *promise);
} Kind;

/* Pushes a new promise of `size` bytes. Only its Promise part is initialised. */
void *promise_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, int user_values);

/* Pushes a promise that only a call settles. */
Promise *promise_new_plain(lua_State *L, Loop *loop);

/* Pushes a promise that is fulfilled with no values. [-0, +1, -] */
void promise_push_done(lua_State *L, const Loop *loop);

/* Replaces a value with a promise that is FULFILLED or REJECTED with it. */
void promise_wrap(lua_State *L, Loop *loop, PromiseState state);

static inline PromiseState promise_state(const Promise *promise) { return promise->state; }
static inline bool promise_pending(const Promise *promise) { return promise->state == PENDING; }
static inline bool promise_is_awaited(const Promise *promise) { return promise->waiters; }
static inline const Kind *promise_kind(const Promise *promise) { return promise->kind; }

/* Whether it has failed, and that has been neither received nor reported yet. */
bool promise_is_unobserved(const Promise *promise);

/* A thread that exits tells how many such failures other loops have. This leaves one out. */
void failure_uncount(Loop *loop, Promise *promise);

/* Whether an error has ended the script. Unfinished work is then no surprise, and is not told of.
 */
bool uncaught_ended_script(const Loop *loop);

/* If the error object on top ends the script, only its message is shown. [-0, +0, m] */
void uncaught_omit_traceback(lua_State *L);

/* No two promises of a loop ever have the same. A later one is greater. */
static inline uint64_t promise_id(const Promise *promise) { return promise->id; }

/* For an anchored promise. */
static inline void promise_push(lua_State *L, const Promise *promise) {
  anchor_push(L, promise->anchor);
}

static inline void promise_push_user_value(lua_State *L, const Promise *promise, int n) {
  promise_push(L, promise);
  lua_getiuservalue(L, -1, n);
  lua_replace(L, -2);
}

/* Keeps the promise at `index` anchored until it settles, or is unpinned. [-0, +0, m] */
void promise_pin(lua_State *L, Loop *loop, Promise *promise, int index);
void promise_unpin(lua_State *L, Loop *loop, Promise *promise);

/* Stops a new or anchored promise from keeping the loop alive. */
void promise_unref(lua_State *L, Loop *loop, Promise *promise);

/* Settles an anchored promise with the top `count` values, which it pops, and returns true; or only
 * pops them if it has settled. Unless it is on the stack, the promise may be gone afterwards. */
bool promise_settle(lua_State *L, Loop *loop, Promise *promise, PromiseState state, int count);

static inline bool promise_fulfil(lua_State *L, Loop *loop, Promise *promise, int count) {
  return promise_settle(L, loop, promise, FULFILLED, count);
}

static inline bool promise_reject(lua_State *L, Loop *loop, Promise *promise) {
  return promise_settle(L, loop, promise, REJECTED, 1);
}

/* The same for a failure that is not to be reported if nobody receives it. */
bool promise_reject_quietly(lua_State *L, Loop *loop, Promise *promise);

/* Fulfils an anchored, pending promise with the values in a list from values_pack. [-1, +0, m] */
bool promise_fulfil_packed(lua_State *L, Loop *loop, Promise *promise);

/* Rejects an anchored promise with "cancelled". */
PromiseCallback promise_reject_cancelled;

/* Pops a promise and calls back with it, anchored. Make an outcome in such a *visit*: if memory
 * runs out there, the next turn rejects the promise with that error. Promises can depend on each
 * other to any depth, so a visit that is nested too deep for the C stack waits for the end of the
 * outermost. The callback must check that there is still a reason for it. */
void promise_visit(lua_State *L, Loop *loop, PromiseCallback *callback);

/* The same for an anchored promise, which need not be on the stack. */
#define promise_visit_anchored(L, loop, promise, callback)                                         \
  (promise_push(L, promise), promise_visit(L, loop, callback))

/* Awaits the promise at index 1, in a READS function: `return await_promise(...)`. */
int await_promise(lua_State *L, Loop *loop, Promise *promise);

/* For a __close metamethod that has begun to close its object: the stack holds the promise of that,
 * and then the error that is unwinding, or nil. Waits for the promise, shielded, wherever waiting
 * is possible. A failure is raised unless it has been seen already or would replace that error. Use
 * as `return await_closing(...)`. */
int await_closing(lua_State *L, Loop *loop);

/* For a __close metamethod, with its error argument at `index`: whether the variable's scope ends
 * by an error, or because its task is being closed, for which Lua passes no error. */
bool scope_is_cut_short(lua_State *L, const Loop *loop, int index);

/* Whether an await that is ready would simply return here, so that a caller may do without it. */
bool await_can_skip(lua_State *L, const Loop *loop);

/* Counts work as so many ready awaits. After a certain number of those, others get to run. */
void await_spend(Loop *loop, uint64_t awaits);

/* Deferred work, which is done when the running task waits, or else in the next turn */

typedef struct Deferred {
  Link link;
  void (*run)(lua_State *L, Loop *loop, struct Deferred *deferred);
} Deferred;

/* Either does nothing if it has been done. */
void deferred_add(Loop *loop, Deferred *deferred);
void deferred_remove(Loop *loop, Deferred *deferred);

/* Wait queues, for operations that take something: receive, acquire, accept, read
 *
 * Each is a *request* in the queue of its *source*, and takes only while it is *wanted*: awaited,
 * or being asked for its state. When its last waiter leaves, so does the request, with nothing.
 * What it took for a combinator that does not deliver it is given back, and the request is pending
 * again. */

typedef struct Request {
  Promise promise; /* its second user value is the source */
  Link link;
  struct WaitQueue *queue;
  uint64_t order; /* of what it took, among all that the source has given */
  bool wanted;
  struct Task *task; /* for an `ordered` queue: whose it is, until it is wanted */
  Link task_link;
} Request;

typedef struct WaitQueueKind {
  const char *source; /* its name */
  /* Requests keep the order of their calls: each is in the queue from its call, and takes if one
   * behind it is wanted, unless its task has failed. Otherwise one joins when it is wanted. */
  bool ordered;
  /* Settles the first request, which is on top of the stack and above its source. Returns false if
   * there is nothing for it. */
  bool (*serve)(lua_State *L, Loop *loop, Request *request);
  /* Optional. What is wanted has changed, or could not be had. It must not settle a promise. */
  void (*on_demand)(Loop *loop, struct WaitQueue *queue);
  /* Optional. Takes back the value on top, which is above the request and its source. Without this
   * the queue keeps such values, in their original order, and serves them first. */
  void (*give_back)(lua_State *L, Loop *loop, Request *request);
} WaitQueueKind;

/* Part of a source. Start with all zeros, but for `kind`. */
typedef struct WaitQueue {
  const WaitQueueKind *kind;
  List requests;
  size_t wanted;        /* how many of them are */
  lua_Integer returned; /* how many values it keeps */
  uint64_t serving_turn;
  Deferred later;
  bool unreferenced;
} WaitQueue;

/* Each pushes a request: to the source at an absolute index, or at index 1. It has at least two
 * user values. */
void *request_new_at(lua_State *L, Loop *loop, const Kind *kind, size_t size, WaitQueue *queue,
                     int index, int user_values);

static inline void *request_new(lua_State *L, Loop *loop, const Kind *kind, size_t size,
                                WaitQueue *queue) {
  return request_new_at(L, loop, kind, size, queue, 1, 2);
}

PromiseCallback request_on_wait, request_on_poll, request_on_leave, request_on_reopen,
    request_describe;

/* The fields of a Kind of request. A later one of the same name cannot replace them. */
#define REQUEST_CALLBACKS .on_reopen = request_on_reopen, .describe = request_describe
#define REQUEST_KIND(title, more_traits)                                                           \
  {                                                                                                \
    .name = (title), .traits = PASSIVE | TAKES | (more_traits), .on_wait = request_on_wait,        \
    .on_poll = request_on_poll, .on_abandon = request_on_leave, .on_settle = request_on_leave,     \
    REQUEST_CALLBACKS                                                                              \
  }

/* For an `on_wait` that knows that there is nothing to serve: only marks the request as wanted. */
void request_want(Request *request);

static inline Request *wait_queue_first(const WaitQueue *queue) {
  return queue->requests ? CONTAINER_OF(queue->requests, Request, link) : NULL;
}

/* Pushes the source of a queue that has requests. */
void wait_queue_push_source(lua_State *L, const WaitQueue *queue);

/* Lets requests take, for as long as one is wanted and there is something. The second does so as
 * deferred work, and so suits a place where no promise may settle. */
void wait_queue_serve(lua_State *L, Loop *loop, WaitQueue *queue);
void wait_queue_serve_later(Loop *loop, WaitQueue *queue);

/* Whether a request waits, and neither the source nor the queue has anything for it. The second
 * then pops values and fulfils that request, as if they came from the source. */
bool wait_queue_is_starved(const Loop *loop, const WaitQueue *queue);
void wait_queue_hand_over(lua_State *L, Loop *loop, WaitQueue *queue, int count);

/* Pushes the oldest value that the queue of the source at `index` keeps, and forgets it. Returns
 * whether that is a list of several. `returned` must not be 0. */
bool wait_queue_take_returned(lua_State *L, WaitQueue *queue, int index, uint64_t *order);

/* Pops an error, and rejects every request with it, quietly. */
void wait_queue_reject_all(lua_State *L, Loop *loop, WaitQueue *queue);

/* Unrefs the requests, and those to come. */
void wait_queue_unref(lua_State *L, Loop *loop, WaitQueue *queue);

/* Handles: things of the system's that the loop has open, such as descriptors, children and
 * threads. The loop lists them, to show them and to close them when the state closes. */

typedef struct Handle {
  Link link;
  const struct HandleKind *kind;
  bool unreferenced, counted;
  bool permanent; /* neither debug.reset nor a fork counts it as open */
  bool kept;      /* see debug.keep */
  bool spare;     /* it is only kept for reuse, so a reset or a fork's child closes it unasked */
} Handle;

#define DESCRIPTION_SIZE 256

/* How long `finish` may go without progress. */
#define EXIT_TIMEOUT (5 * SECOND)

/* The callbacks are optional for an internal handle. */
typedef struct HandleKind {
  const char *name;
  bool internal;
  /* Writes a few words, and returns whether anything is under way. */
  bool (*describe)(Handle *handle, char text[DESCRIPTION_SIZE]);
  /* Closes it at once, rejects what waits on it, and removes it from the list. */
  void (*abort)(lua_State *L, Loop *loop, Handle *handle);
  /* Optional. The state is closing or the process exiting, and no Lua code will run again: blocks
   * to finish what it can. It gives up at the given time, which any progress puts off. */
  void (*finish)(Loop *loop, Handle *handle, Nanos *give_up_at);
  /* The state is closing: lets go of all that it has, and removes it from the list. In a forked
   * child, it must change nothing that the parent shares. */
  void (*abandon)(Loop *loop, Handle *handle);
} HandleKind;

void handle_add(Loop *loop, Handle *handle, const HandleKind *kind);
void handle_remove(Loop *loop, Handle *handle);

/* Says whether the handle has work under way, which keeps the loop alive unless it is unref'd. */
void handle_set_busy(Loop *loop, Handle *handle, bool busy);

/* The handle after `previous`, the oldest if that is NULL, and NULL at the end. */
Handle *handle_next(const Loop *loop, const Handle *previous);

/* Sets the interest in a descriptor. Returns false if the poller refuses it: then no event will
 * come, and the owner fails its waiting operations with the watch's `error`. */
static inline bool io_watch(Loop *loop, Watch *watch, unsigned events) {
  if (events == watch->wanted) return true;
  int error = watch_set(&loop_reactor(loop)->watches, watch, events);
  if (error) watch->error = error;
  return !error;
}

/* Call it before closing the descriptor. The child of a fork shares its parent's poller. */
static inline void io_unwatch(Loop *loop, Watch *watch) {
  (loop_forked(loop) ? watch_forget : watch_stop)(&loop_reactor(loop)->watches, watch);
}

/* Sets what is called after the handles have finished: with the loop as that ends, and with NULL,
 * for the loops of all threads, as the process exits. */
void exiting_set_flush(void (*flush)(Loop *loop));

/* Sets what is called last as the process exits, when the changes to files have ended. */
void exiting_set_report(void (*report)(void));

/* Says that the calling thread has the state, and so must finish the loop's work if it exits. */
void loop_set_owner(Loop *loop);

END_INTERNAL

#endif
