#include "scheduler/core/turn.h"

#include "scheduler/core/deferred.h"
#include "scheduler/core/idle.h"
#include "scheduler/core/sleep.h"
#include "scheduler/core/task.h"
#include "scheduler/lifecycle/exiting.h"
#include "scheduler/warm_up.h"

/* Tasks that become ready during a turn run in it too, up to this many, so that a hand-over between
 * two of them needs no poll. It is a count, not a time, to keep the order repeatable. */
#define LATECOMERS 64

static void wake_yielded(Loop *loop) {
  for (Link *link; (link = list_pop(&loop->yielded));)
    task_wake(loop, CONTAINER_OF(link, Task, waiter.link));
}

static bool timers_are_far(const Reactor *reactor) {
  return !reactor->timers.count || reactor_next_timer(reactor) > clock_ceiling();
}

static void fire_timers(Loop *loop) {
  Reactor *reactor = &loop->reactor;
  if (timers_are_far(reactor)) return;
  Nanos now = reactor_now(reactor);
  if (timers_next(&reactor->timers) > now) return;
  warm_up_timers(loop->co, loop, now);
  size_t fired = 0;
  for (Timer *timer; (timer = timers_take_due(&reactor->timers, now)); fired++)
    timer->fire(loop, timer);
  reactor_rest(reactor, now, fired);
}

/* The task that an event wakes runs at once, while its socket and buffer are still in the cache. */
static void fire_watches(lua_State *L, Loop *loop) {
  unsigned events;
  for (Watch *watch; (watch = watches_take_ready(&loop->reactor.watches, &events));) {
    watch->fire(loop, watch, events);
    if (!task_run_ready(L, loop, 0)) return;
  }
}

static void deliver_completions(Loop *loop) {
  for (Completion *completion; (completion = reactor_take_completion(&loop->reactor));)
    completion->deliver(loop, completion);
}

static void poll_reactor(Loop *loop, const Turn *turn) {
  Nanos limit = loop_busy(loop) ? AT_ONCE : turn->sleep_until;
  if (UNLIKELY(loop->reactor.frozen) && !loop_busy(loop) && (limit != AT_ONCE || turn->patient))
    reactor_poll_virtually(&loop->reactor, limit, loop->outstanding == 0);
  else
    reactor_poll(&loop->reactor, limit);
}

static void one_turn(lua_State *L, Loop *loop, Turn *turn) {
  unsigned resumes = loop->resumes;
  if (UNLIKELY(loop->depth || loop->postponed_end)) {
    promise_resume_visits(L, loop);
    turn->sleep_until = AT_ONCE; /* that may have been what main code waits for */
  }
  poll_reactor(loop, turn);
  loop->turns++;
  loop->stop_at = turn->stop_at;
  wake_yielded(loop);
  sleep_fire_ticks(L, loop);
  fire_watches(L, loop); /* first, so that what has arrived beats its time-out */
  fire_timers(loop);
  deliver_completions(loop);
  if (loop->deferred) deferred_run_all(L, loop);
  if (loop->idlers) idle_fire(L, loop);
  task_run_ready(L, loop, LATECOMERS);
  if (loop->resumes != resumes) reactor_suspect(&loop->reactor);
}

static int take(lua_State *L) {
  Loop *loop = lua_touserdata(L, 1);
  Turn *turn = lua_touserdata(L, 2);
  do one_turn(L, loop, turn);
  while (turn->again && turn->again(loop, turn));
  return 0;
}

int turn_take(Loop *loop, Turn *turn) {
  lua_pushcfunction(loop->co, take);
  lua_pushlightuserdata(loop->co, loop);
  lua_pushlightuserdata(loop->co, turn);
  loop->turning = true;
  loop_set_owner(loop);
  int status = lua_pcall(loop->co, 2, 0, 0);
  loop->turning = false;
  loop->current = NULL;
  loop->leaf = NULL;
  return status;
}

/* Whether a host sleeps on the loop's behalf, and so must be told what a turn has left to do. */
static bool host_watches(const Loop *loop) {
  return (loop->lookout || loop->reactor.exposed) && !loop->threaded && !loop_forked(loop);
}

/* Most of a host's steps find nothing, and such a turn needs no protected call. If the poll does
 * find something, the real turn does not repeat it. */
static bool take_empty_turn(Loop *loop, const Turn *turn) {
  Reactor *reactor = &loop->reactor;
  if (turn->again || loop_busy(loop) || loop->depth || reactor->frozen) return false;
  if (!timers_are_far(reactor) && timers_next(&reactor->timers) <= reactor_now(reactor))
    return false;
  reactor_peek(reactor);
  if (reactor->watches.ready || reactor->completions) return false;
  loop->turns++;
  return true;
}

int turn_take_for(lua_State *L, Loop *loop, Turn *turn) {
  if (loop->driver.attend) loop->driver.attend(loop);
  if (host_watches(loop)) reactor_withdraw(&loop->reactor);
  int status = take_empty_turn(loop, turn) ? LUA_OK : turn_take(loop, turn);
  if (status != LUA_OK) lua_xmove(loop->co, L, 1);
  if (host_watches(loop)) {
    turn_publish(loop);
    if (loop->lookout) loop->lookout->turn_ended(loop);
  }
  return status;
}
