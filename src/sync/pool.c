/* Pools of connections and the like. A pool has `size` places. A value fills one from the moment
 * that `create` is called for it until `close` has returned. Both run as tasks. */
#include "scheduler/task.h"

#define DEFAULT_SIZE 10
#define DEFAULT_IDLE (60 * SECOND)

/* The spare values are a table with keys from `first` up to `end`, the longest unused first. Value
 * n is at 2n, and the time at which it expires at 2n - 1. The newest is lent first, so that those
 * beyond the need do expire. */
typedef struct ValuePool {
  WaitQueue acquirers;
  lua_Integer size, filled, creating, first, end;
  Nanos idle;
  Timer timer; /* for the first spare value */
  int anchor;  /* of the pool, for its timer */
  bool closed;
} ValuePool;

/* The user values of a pool. CONTEXT_VALUES is a promise with those of the pool's maker. */
enum { CREATE = 1, CLOSE, SPARE, CONTEXT_VALUES };

typedef struct Lease {
  ValuePool *pool; /* NULL once it has ended */
} Lease;

enum { LEASE_POOL = 1, LEASE_VALUE };

/* Fills a place while `create` or `close` runs, and waits for that task. The pool is its second
 * user value. */
typedef struct Reservation {
  Promise promise;
  Waiter waiter;
  ValuePool *pool;
  bool creates;
} Reservation;

static const Class pool_class, lease_class;
static const Kind reservation_kind;

/* In all that follows, the pool is at `index`, which is absolute. */

/* Pops a function and `count` arguments, and returns their task, which has not begun. It comes
 * with a reservation. */
static Task *new_task(lua_State *L, Loop *loop, int index, int count) {
  Reservation *reservation = promise_new(L, loop, &reservation_kind, sizeof *reservation, 2);
  *reservation = (Reservation){
      reservation->promise, {.owner = &reservation->promise}, lua_touserdata(L, index), false};
  user_value_copy(L, -1, 2, index);
  lua_insert(L, -2 - count);
  anchor_reserve(L, loop);
  Task *task = task_create(L, loop, NO_SPAWNER, count);
  promise_pin(L, loop, &reservation->promise, -2);
  promise_join(L, loop, task_promise(task), &reservation->waiter);
  reservation->creates = count == 0;
  lua_getiuservalue(L, index, CONTEXT_VALUES);
  context_pass_on(L, loop, -1, task);
  lua_pop(L, 3);
  return task;
}

/* Pops a value, and returns the task that closes it. */
static Task *new_closing_task(lua_State *L, Loop *loop, int index) {
  lua_getiuservalue(L, index, CLOSE);
  lua_insert(L, -2);
  return new_task(L, loop, index, 1);
}

/* Spare values */

static void push_spare(lua_State *L, ValuePool *pool, int index, bool newest) {
  lua_Integer n = newest ? --pool->end : pool->first++;
  lua_getiuservalue(L, index, SPARE);
  lua_rawgeti(L, -1, 2 * n);
  lua_pushnil(L);
  lua_rawseti(L, -3, 2 * n);
  if (n < pool->first) {
    lua_pushnil(L);
    lua_rawseti(L, -3, 2 * n - 1);
  }
  lua_remove(L, -2);
  if (pool->first == pool->end) pool->first = pool->end = 1;
}

/* Closes the spare values that have expired, and returns when the next one will. */
static Nanos close_expired(lua_State *L, Loop *loop, ValuePool *pool, int index) {
  while (pool->first < pool->end) {
    lua_getiuservalue(L, index, SPARE);
    lua_rawgeti(L, -1, 2 * pool->first - 1);
    Nanos expiry = lua_tointeger(L, -1);
    lua_pop(L, 2);
    if (expiry > loop_deadline(loop, 0)) return expiry;
    push_spare(L, pool, index, false);
    task_queue(loop, new_closing_task(L, loop, index));
  }
  return NEVER;
}

static void on_timer(Loop *loop, Timer *timer);

/* The timer keeps no loop alive. */
static void set_timer(lua_State *L, Loop *loop, ValuePool *pool, int index, Nanos expiry) {
  if (expiry == NEVER || timer_running(&pool->timer)) return;
  if (!pool->anchor) pool->anchor = anchor_new(L, loop, index);
  pool->timer = (Timer){.deadline = expiry, .fire = on_timer};
  if (!timer_start(loop_reactor(loop), &pool->timer)) raise_no_memory(L);
}

static void on_timer(Loop *loop, Timer *timer) {
  lua_State *L = loop_state(loop);
  ValuePool *pool = CONTAINER_OF(timer, ValuePool, timer);
  anchor_push(L, pool->anchor);
  anchor_drop(L, loop, pool->anchor);
  pool->anchor = 0;
  set_timer(L, loop, pool, lua_gettop(L), close_expired(L, loop, pool, lua_gettop(L)));
  lua_pop(L, 1);
}

/* Pops a value that is fit to be lent again. The caller serves the acquirers. */
static void add_spare(lua_State *L, Loop *loop, ValuePool *pool, int index) {
  if (pool->closed) {
    task_queue(loop, new_closing_task(L, loop, index));
    return;
  }
  Nanos expiry = loop_deadline(loop, pool->idle);
  lua_getiuservalue(L, index, SPARE);
  lua_pushinteger(L, expiry);
  lua_rawseti(L, -2, 2 * pool->end - 1);
  lua_insert(L, -2);
  lua_rawseti(L, -2, 2 * pool->end);
  pool->end++;
  lua_pop(L, 1);
  set_timer(L, loop, pool, index, expiry);
}

/* Reservations */

/* A failure to create goes to the first acquirer. Any other is the reservation's, and so is
 * reported. */
static void reservation_on_input(lua_State *L, Loop *loop, Waiter *waiter) {
  Reservation *reservation = (Reservation *)waiter->owner;
  Request *first = wait_queue_first(&reservation->pool->acquirers);
  int top = lua_gettop(L);
  promise_push(L, &reservation->promise);
  lua_getiuservalue(L, -1, 2);
  promise_push(L, waiter->on);
  if (promise_state(waiter->on) == REJECTED) {
    promise_settle_like(L, loop,
                        reservation->creates && first ? &first->promise : &reservation->promise);
  } else if (reservation->creates) {
    promise_push_first(L, waiter->on, -1);
    add_spare(L, loop, reservation->pool, top + 2);
    reservation->pool->filled++; /* the value takes over the reservation's place */
  }
  if (promise_pending(&reservation->promise)) promise_fulfil(L, loop, &reservation->promise, 0);
  lua_settop(L, top);
}

static void reservation_on_settle(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  const Reservation *reservation = (Reservation *)promise;
  reservation->pool->creating -= reservation->creates;
  reservation->pool->filled--;
  wait_queue_serve_later(loop, &reservation->pool->acquirers);
}

static const Kind reservation_kind = {.name = "pool",
                                      .next_input = promise_sole_input,
                                      .on_input = reservation_on_input,
                                      .on_settle = reservation_on_settle};

/* Leases */

static bool serve(lua_State *L, Loop *loop, Request *request) {
  ValuePool *pool = CONTAINER_OF(request->queue, ValuePool, acquirers);
  int index = lua_gettop(L) - 1;
  if (pool->closed) {
    error_push(L, "closed", "cannot acquire: the pool is closed");
    return promise_reject_quietly(L, loop, &request->promise);
  }
  if (pool->first < pool->end) {
    Lease *lease = object_new(L, loop, &lease_class, sizeof *lease, LEASE_VALUE);
    lease->pool = pool;
    user_value_copy(L, -1, LEASE_POOL, index);
    push_spare(L, pool, index, true);
    lua_setiuservalue(L, -2, LEASE_VALUE);
    return promise_fulfil(L, loop, &request->promise, 1);
  }
  while (pool->filled < pool->size && (size_t)pool->creating < pool->acquirers.wanted) {
    lua_getiuservalue(L, index, CREATE);
    task_queue(loop, new_task(L, loop, index, 0));
    pool->filled++;
    pool->creating++;
  }
  return false;
}

static void give_back(lua_State *L, Loop *loop, Request *request) {
  lua_getiuservalue(L, -1, LEASE_VALUE);
  add_spare(L, loop, CONTAINER_OF(request->queue, ValuePool, acquirers), lua_gettop(L) - 3);
}

/* Ends the lease at index 1. */
static int end_lease(lua_State *L, Loop *loop, bool reuse) {
  Lease *lease = object_check(L, loop, 1, &lease_class);
  ValuePool *pool = lease->pool;
  if (!pool) return luaL_error(L, "this lease has ended already");
  lua_settop(L, 1);
  lua_getiuservalue(L, 1, LEASE_POOL);
  lua_getiuservalue(L, 1, LEASE_VALUE);
  lease->pool = NULL;
  lua_pushnil(L);
  lua_setiuservalue(L, 1, LEASE_VALUE);
  pool->filled--; /* so that the place is free if memory runs out before the value has it again */
  wait_queue_serve_later(loop, &pool->acquirers);
  Task *closing = reuse && !pool->closed ? NULL : new_closing_task(L, loop, 2);
  pool->filled++;
  if (closing)
    task_start(L, loop, closing);
  else
    add_spare(L, loop, pool, 2);
  wait_queue_serve(L, loop, &pool->acquirers);
  return 0;
}

static int release(lua_State *L, Loop *loop) { return end_lease(L, loop, true); }
static int discard(lua_State *L, Loop *loop) { return end_lease(L, loop, false); }

static int close_lease(lua_State *L, Loop *loop) {
  const Lease *lease = object_check(L, loop, 1, &lease_class);
  return lease->pool ? end_lease(L, loop, !scope_is_cut_short(L, loop, 2)) : 0;
}

static int index_lease(lua_State *L, Loop *loop) {
  object_check(L, loop, 1, &lease_class);
  lua_settop(L, 2);
  lua_pushliteral(L, "value");
  if (lua_rawequal(L, 2, 3)) {
    lua_getiuservalue(L, 1, LEASE_VALUE);
    return 1;
  }
  lua_getmetatable(L, 1);
  lua_pushvalue(L, 2);
  lua_rawget(L, -2);
  return 1;
}

static const Function lease_methods[] = {{"release", release, MUTATES},
                                         {"discard", discard, MUTATES},
                                         {"__index", index_lease, ALWAYS},
                                         {"__close", close_lease, MUTATES},
                                         {0}};
static const Class lease_class = {.name = "lease", .methods = lease_methods};

/* Pools */

/* The timer cannot fire while main code is busy. */
static void on_wait(lua_State *L, Loop *loop, Promise *promise) {
  promise_push_user_value(L, promise, 2);
  close_expired(L, loop, lua_touserdata(L, -1), lua_gettop(L));
  lua_pop(L, 1);
  request_on_wait(L, loop, promise);
}

static int acquire(lua_State *L, Loop *loop) {
  static const Kind kind = {.name = "acquire",
                            .traits = PASSIVE | TAKES,
                            .on_wait = on_wait,
                            .on_poll = request_on_poll,
                            .on_abandon = request_on_leave,
                            .on_settle = request_on_leave,
                            REQUEST_CALLBACKS};
  ValuePool *pool = object_check(L, loop, 1, &pool_class);
  request_new(L, loop, &kind, sizeof(Request), &pool->acquirers);
  return 1;
}

static int close_pool(lua_State *L, Loop *loop) {
  ValuePool *pool = object_check(L, loop, 1, &pool_class);
  pool->closed = true;
  timer_stop(loop_reactor(loop), &pool->timer);
  if (pool->anchor) anchor_drop(L, loop, pool->anchor);
  pool->anchor = 0;
  wait_queue_serve(L, loop, &pool->acquirers);
  while (pool->first < pool->end) {
    push_spare(L, pool, 1, false);
    task_start(L, loop, new_closing_task(L, loop, 1));
  }
  return 0;
}

static const Function methods[] = {{"acquire", acquire, READS},
                                   {"close", close_pool, MUTATES},
                                   {"__close", close_pool, MUTATES},
                                   {0}};
static const Class pool_class = {.name = "pool", .methods = methods};

/* Takes the options, and the functions that evloop.sync has made of them. */
static int new_pool(lua_State *L, Loop *loop) {
  static const WaitQueueKind kind = {.source = "pool", .serve = serve, .give_back = give_back};
  static const char *const known[] = {"create", "close", "size", "idle", NULL};
  check_option_names(L, 1, known);
  luaL_argcheck(L, push_option(L, 1, "create", LUA_TFUNCTION), 1, "option 'create' is missing");
  push_option(L, 1, "close", LUA_TFUNCTION);
  lua_Integer size = opt_integer_field(L, 1, "size", 1, LUA_MAXINTEGER, DEFAULT_SIZE);
  Nanos idle = DEFAULT_IDLE;
  if (push_option(L, 1, "idle", LUA_TNUMBER)) idle = check_duration(L, lua_gettop(L));
  lua_settop(L, 3);
  lua_newtable(L);
  promise_new_plain(L, loop);
  context_capture(L, loop, -1);
  ValuePool *pool = object_new(L, loop, &pool_class, sizeof *pool, CONTEXT_VALUES);
  *pool = (ValuePool){.acquirers.kind = &kind, .size = size, .first = 1, .end = 1, .idle = idle};
  lua_insert(L, 2);
  for (int value = CONTEXT_VALUES; value >= CREATE; value--) lua_setiuservalue(L, 2, value);
  return 1;
}

INTERNAL const Function value_pool_functions[] = {{"pool", new_pool, READS}, {0}};
