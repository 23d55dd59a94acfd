/* How main code lets the loop advance: a blocking await, run and step. */
#include "scheduler/diagnostics/diagnostics.h"

#define MAX_LINES_IN_ERROR 40

static void receive(lua_State *L, Loop *loop, Waiter *waiter) {
  (void)L, (void)loop;
  promise_receive(waiter->on);
}

static const Kind blocker_kind = {.name = "main code", .on_input = receive};

bool blocker_over(lua_State *L, const Loop *loop, const Blocker *blocker) {
  Promise *promise = blocker->waiter.on;
  if (promise && (blocker->until_idle ? promise->state == REJECTED : !promise_pending(promise)))
    return true;
  if (UNLIKELY(loop->phase != LOOP_OPEN)) return true; /* another thread is closing the state */
  if (loop_alive(loop) || loop->visits.postponed_end || loop->visits.depth) return false;
  if (!promise || !promise_pending(promise)) return true;
  return !loop->agenda.ready && !loop->driver.open_ended &&
         !(loop->used.unref && liveness_reaches(L, promise));
}

typedef struct BlockedTurn {
  Turn turn;
  const Blocker *blocker;
} BlockedTurn;

static bool still_blocked(Loop *loop, Turn *turn) {
  const BlockedTurn *blocked = (BlockedTurn *)turn;
  if (loop->driver.on_main_turn && !loop->driver.on_main_turn(loop)) return false;
  if (turn->sleep_until == AT_ONCE ? !turn_is_due(loop) : loop->driver.threaded) return false;
  return !blocker_over(loop->co, loop, blocked->blocker) && !blocking_foreign_hook(loop);
}

int blocking_take_turns(lua_State *L, Loop *loop, Blocker *blocker) {
  BlockedTurn blocked = {{.sleep_until = loop->driver.threaded ? AT_ONCE : NEVER,
                          .stop_at = NEVER,
                          .again = still_blocked},
                         blocker};
  return turn_take(L, loop, &blocked.turn);
}

lua_Hook blocking_foreign_hook(const Loop *loop) {
  return lua_gethookmask(loop->main) & LUA_MASKCALL ? lua_gethook(loop->main) : NULL;
}

static int do_nothing(lua_State *L) {
  (void)L;
  return 0;
}

/* On Ctrl-C, `lua` sets a hook on the main coroutine that raises at the next call there. So one is
 * made, and what it raises is passed on. */
static int let_hook_run(lua_State *L, Loop *loop, Blocker *blocker) {
  lua_State *main = loop->main;
  blocker->hook = blocking_foreign_hook(loop);
  if (!blocker->hook || lua_status(main) != LUA_OK) return LUA_OK;
  if (!lua_checkstack(main, 1)) return LUA_OK;
  lua_pushcfunction(main, do_nothing);
  int status = lua_pcall(main, 0, 0, 0);
  if (status != LUA_OK) lua_xmove(main, L, 1);
  return status;
}

static int raise_deadlock(lua_State *L, Loop *loop, const Promise *promise) {
  luaL_where(L, 1);
  const char *name = pending_list_push_name(L, promise);
  pending_list_push_listing(L, loop, MAX_LINES_IN_ERROR);
  error_push(L, "deadlock", "%sdeadlock: main code waits for %s, which nothing can settle%s",
             lua_tostring(L, -3), name, lua_tostring(L, -1));
  return lua_error(L);
}

static int raise_fault(lua_State *L, Loop *loop) {
  loop->faulted = false;
  lua_xmove(loop->co, L, 1);
  return lua_error(L);
}

/* The caller keeps the promise, if there is one, on the stack. Nothing may raise while the blocker
 * is joined. */
static void block(lua_State *L, Loop *loop, const Kind *kind, Promise *promise, bool until_idle) {
  uncaught_prepare(L, loop);
  Blocker blocker = {.promise.kind = kind, .until_idle = until_idle};
  blocker.waiter = (Waiter){.on = promise, .owner = &blocker.promise};
  bool joins = promise && promise_pending(promise);
  reactor_schedule_audit(&loop->reactor);
  if (joins) {
    /* Not waiter_join: weakness stays as it is, and blocker_over looks past it. */
    list_append(&promise->waiters, &blocker.waiter.link);
    liveness_count(loop, promise);
  }

  int status = LUA_OK;
  while (status == LUA_OK && !loop->faulted && !blocker_over(L, loop, &blocker)) {
    status = let_hook_run(L, loop, &blocker);
    if (status == LUA_OK) status = loop->driver.block(L, loop, &blocker);
  }
  /* If Ctrl-C has stopped the very task that is awaited, the error is still that of Ctrl-C. */
  if (UNLIKELY(loop->stop.from) && status == LUA_OK) status = let_hook_run(L, loop, &blocker);

  if (joins) list_discard(&promise->waiters, &blocker.waiter.link);
  if (loop_forked(loop)) loop_refuse(L, loop);
  if (joins) promise_leave(L, loop, &blocker.waiter);
  loop->running.budget = AWAIT_BUDGET;
  shutdown_stay_first(L, loop);
  if (status != LUA_OK) lua_error(L);
  if (!until_idle && !promise_pending(promise)) return;
  if (loop->phase != LOOP_OPEN) loop_refuse(L, loop);
  if (loop->faulted) raise_fault(L, loop);
  if (joins && promise_pending(promise)) raise_deadlock(L, loop, promise);
}

static void check_outside_loop(lua_State *L, Loop *loop, const char *action) {
  if (loop->phase != LOOP_OPEN) loop_refuse(L, loop);
  loop_refuse_finaliser(L, loop, action);
  if (loop->running.who != MAIN_CODE)
    luaL_error(L, "cannot %s inside a task: the loop is running already; use await", action);
}

static void take_quick_turn(lua_State *L, Loop *loop, Turn turn) {
  int status = turn_take(L, loop, &turn);
  if (status != LUA_OK) lua_error(L);
  loop->running.budget = AWAIT_BUDGET;
  shutdown_stay_first(L, loop);
}

int blocking_await(lua_State *L, Loop *loop, Promise *promise) {
  loop_refuse_finaliser(L, loop, "await");
  if (UNLIKELY(loop->phase != LOOP_OPEN || loop->running.who != MAIN_CODE)) {
    promise_leave(L, loop, &(Waiter){.on = promise}); /* a request leaves its queue */
    check_outside_loop(L, loop, "await");
  }
  if (UNLIKELY(--loop->running.budget <= 0) && !loop->driver.forbidden.blocking) {
    if (!promise_pending(promise)) promise_claim(promise);
    if (!promise_pending(promise)) failure_observe(L, loop, 1);
    take_quick_turn(L, loop, (Turn){.stop_at = NEVER});
  }
  if (promise_pending(promise)) promise_want(L, loop, promise, 1);
  if (promise_pending(promise)) block(L, loop, &blocker_kind, promise, false);
  return await_deliver(L, loop, promise);
}

static void ignore(lua_State *L, Loop *loop, Waiter *waiter) { (void)L, (void)loop, (void)waiter; }

void blocking_wait(lua_State *L, Loop *loop, Promise *promise) {
  static const Kind kind = {.name = "main code", .on_input = ignore};
  check_outside_loop(L, loop, "wait");
  block(L, loop, &kind, promise, false);
}

static int run(lua_State *L, Loop *loop) {
  check_outside_loop(L, loop, "run the loop");
  if (loop->driver.forbidden.blocking)
    return luaL_error(L, "the host forbids run: it runs the loop itself");
  uint64_t printed = loop->failures.printed;
  Promise *promise = NULL;
  if (lua_gettop(L) > 1 || !lua_isnoneornil(L, 1)) {
    check_callable(L, loop, 1);
    Task *task = task_create(L, loop, 1, lua_gettop(L) - 1);
    promise = &task->promise;
    task_start(L, loop, task);
  }
  do { /* the on_error handler may start more work, or fail */
    block(L, loop, &blocker_kind, promise, true);
    if (promise) failure_observe(L, loop, 1);
    failures_report_all(L, loop);
  } while (loop->failures.unobserved ||
           (loop_alive(loop) && !(promise && promise->state == REJECTED)));

  int count = promise ? await_deliver(L, loop, promise) : 0;
  if (printed == loop->failures.printed) return count;
  error_push(L, "unobserved", "%d unobserved failure(s), shown above",
             (int)(loop->failures.printed - printed));
  return lua_error(L);
}

void blocking_step(lua_State *L, Loop *loop, Nanos budget) {
  check_outside_loop(L, loop, "step the loop");
  /* The check would wake a host that sleeps on the loop, whose step would ask for the next one. */
  if (!loop->driver.wakeup_thread && !loop->reactor.exposed) reactor_schedule_audit(&loop->reactor);
  Nanos stop_at = budget == NEVER ? NEVER : clock_now() + budget;
  take_quick_turn(L, loop, (Turn){.stop_at = stop_at, .patient = true});
}

bool blocking_can_skip_step(const Loop *loop) {
  return loop->driver.wakeup_thread && !loop->driver.wakeup_thread->saw_work(loop) &&
         !loop_busy(loop) && loop->running.who == MAIN_CODE && !loop->reactor.frozen;
}

FLATTEN static int step(lua_State *L, Loop *loop) {
  Nanos budget = lua_isnoneornil(L, 1) ? NEVER : check_duration(L, 1);
  bool skips = blocking_can_skip_step(loop);
  if (!skips) blocking_step(L, loop, budget);
  lua_pushboolean(L, loop_alive(loop));
  lua_pushboolean(L, !skips && turn_is_due(loop));
  return 2;
}

INTERNAL const Function blocking_functions[] = {{"run", run, READS}, {"step", step, READS}, {0}};
