#include "scheduler/core/task_state.h"

/* Tasks that become ready during a turn run in it too, up to this many, so that a hand-over between
 * two of them needs no poll. It is a count, not a time, to keep the order repeatable. */
#define LATECOMERS 64

void deferred_add(Loop *loop, Deferred *deferred) {
  if (link_in_use(&deferred->link)) return;
  list_append(&loop->agenda.deferred, &deferred->link);
  if (!loop->running.task) reactor_expect(&loop->reactor, AT_ONCE);
}

void deferred_remove(Loop *loop, Deferred *deferred) {
  list_discard(&loop->agenda.deferred, &deferred->link);
}

void deferred_run_all(lua_State *L, Loop *loop) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (Link *link; (link = list_pop(&loop->agenda.deferred));) {
    Deferred *deferred = CONTAINER_OF(link, Deferred, link);
    deferred->run(L, loop, deferred);
  }
}

static void poll_reactor(Loop *loop, const Turn *turn) {
  Nanos limit = loop_busy(loop) ? AT_ONCE : turn->sleep_until;
  if (UNLIKELY(loop->reactor.frozen) && !loop_busy(loop) && (limit != AT_ONCE || turn->patient))
    reactor_poll_virtually(&loop->reactor, limit, loop->outstanding == 0);
  else
    reactor_poll(&loop->reactor, limit);
  int error = loop->reactor.watches.error;
  if (!UNLIKELY(error)) return;
  loop->reactor.watches.error = 0;
  raise_errno(loop->co, error, "cannot wait for events");
}

static void wake_yielded(Loop *loop) {
  for (Link *link; (link = list_pop(&loop->agenda.yielded));)
    task_wake(loop, CONTAINER_OF(link, Task, waiter.link));
}

/* The task that an event wakes runs at once, while the data for it is still in the cache. */
static void fire_watches(lua_State *L, Loop *loop) {
  unsigned events;
  for (Watch *watch; (watch = watches_take_ready(&loop->reactor.watches, &events));) {
    watch->fire(loop, watch, events);
    if (!task_run_ready(L, loop, 0)) return;
  }
}

/* Most turns find the timers far off, which the cheaper clock can tell. */
static void fire_timers(Loop *loop) {
  Reactor *reactor = &loop->reactor;
  if (!reactor->timers.count || reactor_next_timer(reactor) > clock_ceiling()) return;
  Nanos now = reactor_now(reactor);
  size_t fired = 0;
  for (Timer *timer; (timer = timers_take_due(&reactor->timers, now)); fired++)
    timer->fire(loop, timer);
  reactor_coalesce(reactor, now, fired);
}

static void deliver_completions(Loop *loop) {
  for (Completion *completion; (completion = reactor_take_completion(&loop->reactor));) {
    completion->deliver(loop, completion);
    if (loop->stop_at != NEVER && clock_now() >= loop->stop_at) return;
  }
}

static void one_turn(lua_State *L, Loop *loop, Turn *turn) {
  const Agenda *agenda = &loop->agenda;
  uint64_t resumes = loop->resumes;
  if (UNLIKELY(loop->visits.depth || loop->visits.postponed_end)) {
    loop->turns++; /* which also ends any serving of a wait queue */
    visits_recover(L, loop);
    turn->sleep_until = AT_ONCE; /* that may have been what main code waits for */
  }
  poll_reactor(loop, turn);
  loop->turns++;
  loop->stop_at = turn->stop_at;
  wake_yielded(loop);
  if (agenda->ticks) sleep_fire_ticks(L, loop);
  fire_watches(L, loop); /* first, so that what has arrived beats its time-out */
  fire_timers(loop);
  if (loop->reactor.completions) deliver_completions(loop);
  if (agenda->deferred) deferred_run_all(L, loop);
  if (agenda->idlers) sleep_fire_idler(L, loop);
  if (agenda->ready) task_run_ready(L, loop, LATECOMERS);
  if (loop->resumes != resumes) reactor_schedule_audit(&loop->reactor);
}

static int take_turns(lua_State *L) {
  Loop *loop = lua_touserdata(L, 1);
  Turn *turn = lua_touserdata(L, 2);
  do one_turn(L, loop, turn);
  while (turn->again && turn->again(loop, turn));
  return 0;
}

/* It runs on the loop's own coroutine, so any thread that has the lock can take one. An error stays
 * on that stack. */
static int take_protected(Loop *loop, Turn *turn) {
  lua_pushcfunction(loop->co, take_turns);
  lua_pushlightuserdata(loop->co, loop);
  lua_pushlightuserdata(loop->co, turn);
  Running outer = runner_enter(loop, TURN, NULL, NULL);
  loop_set_owner(loop);
  int status = lua_pcall(loop->co, 2, 0, 0);
  loop->running = outer;
  return status;
}

bool turn_take_elsewhere(Loop *loop, Turn *turn) {
  if (take_protected(loop, turn) == LUA_OK) return !loop->faulted;
  if (loop->faulted) lua_pop(loop->co, 1);
  loop->faulted = true;
  return false;
}

/* Whether a host sleeps on the loop's behalf, and so must be told what a turn has left to do. */
static bool host_watches(const Loop *loop) {
  return (loop->driver.wakeup_thread || loop->reactor.exposed) && !loop->driver.threaded &&
         !loop_forked(loop);
}

int turn_take(lua_State *L, Loop *loop, Turn *turn) {
  if (loop->driver.on_main_turn) loop->driver.on_main_turn(loop);
  if (host_watches(loop)) reactor_withdraw(&loop->reactor);
  int status = take_protected(loop, turn);
  if (status != LUA_OK) lua_xmove(loop->co, L, 1);
  if (host_watches(loop)) {
    turn_publish(loop);
    if (loop->driver.wakeup_thread) loop->driver.wakeup_thread->turn_ended(loop);
  }
  return status;
}

Nanos turn_deadline(const Loop *loop) {
  return loop_busy(loop) ? AT_ONCE : reactor_deadline(&loop->reactor);
}

bool turn_is_due(const Loop *loop) {
  Nanos deadline = turn_deadline(loop);
  return deadline == AT_ONCE || (deadline <= clock_ceiling() && clock_left(deadline) == 0);
}

void turn_publish(Loop *loop) { reactor_publish(&loop->reactor, turn_deadline(loop)); }

Nanos turn_stop_at(const Loop *loop) { return loop->stop_at; }
