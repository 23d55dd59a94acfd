#include "scheduler/turn.h"

#include "scheduler/sleep.h"
#include "scheduler/task.h"

/* Tasks that become ready during a turn run in it too, up to this many, so that a hand-over between
 * two of them needs no poll. It is a count, not a time, to keep the order repeatable. */
#define LATECOMERS 64

static void wake_yielded(Loop *loop) {
  for (Link *link; (link = list_pop(&loop->yielded));)
    task_wake(loop, OWNER_OF(link, Task, waiter.link));
}

static void fire_timers(Loop *loop) {
  Reactor *reactor = &loop->reactor;
  if (!reactor->timers.count) return;
  Nanos now = reactor_now(reactor);
  size_t fired = 0;
  for (Timer *timer; (timer = timers_take_due(&reactor->timers, now)); fired++)
    timer->fire(loop, timer);
  reactor_rest(reactor, now, fired);
}

static void fire_watches(Loop *loop) {
  unsigned events;
  for (Watch *watch; (watch = watches_take_ready(&loop->reactor.watches, &events));)
    watch->fire(loop, watch, events);
}

static void deliver_mail(Loop *loop) {
  for (Mail *mail; (mail = reactor_take_mail(&loop->reactor));) mail->deliver(loop, mail);
}

static void run_ready(lua_State *L, Loop *loop, Nanos stop_at) {
  for (size_t most = loop->ready_count + LATECOMERS; loop->ready && most > 0; most--) {
    loop->ready_count--;
    task_run(L, loop, OWNER_OF(list_pop(&loop->ready), Task, waiter.link));
    if (stop_at != NEVER && clock_now() >= stop_at) break;
  }
}

typedef struct Order {
  Loop *loop;
  Turn turn;
} Order;

static int take(lua_State *L) {
  const Order *order = lua_touserdata(L, 1);
  Loop *loop = order->loop;
  unsigned resumes = loop->resumes;
  promise_resume_visits(L, loop);

  bool busy = loop->ready || loop->yielded || loop->ticks;
  reactor_poll(&loop->reactor, busy ? AT_ONCE : order->turn.sleep_until);
  loop->turns++;
  wake_yielded(loop);
  sleep_fire_ticks(L, loop);
  fire_timers(loop);
  fire_watches(loop);
  deliver_mail(loop);
  run_ready(L, loop, order->turn.stop_at);

  if (loop->resumes != resumes) reactor_suspect(&loop->reactor);
  return 0;
}

int turn_take(Loop *loop, Turn turn) {
  Order order = {loop, turn};
  lua_pushcfunction(loop->co, take);
  lua_pushlightuserdata(loop->co, &order);
  loop->turning = true;
  int status = lua_pcall(loop->co, 1, 0, 0);
  loop->turning = false;
  loop->current = NULL;
  loop->leaf = NULL;
  return status;
}

int turn_take_for(lua_State *L, Loop *loop, Turn turn) {
  if (loop->driver.attend) loop->driver.attend(loop);
  int status = turn_take(loop, turn);
  if (status != LUA_OK) lua_xmove(loop->co, L, 1);
  return status;
}
