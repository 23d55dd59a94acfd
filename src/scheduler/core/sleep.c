#include "scheduler/core/sleep.h"

#include "scheduler/diagnostics/error.h"

#define SLEEP_FLAGS (PASSIVE | EXTERNAL | RESOLVABLE | SLIM | CLOCKED)

typedef struct Sleep {
  Promise promise;
  Timer timer;
} Sleep;

typedef struct Tick {
  Promise promise;
  Link link;
  unsigned turn; /* in which it was made */
} Tick;

static void catch_up(lua_State *L, Loop *loop, Promise *promise) {
  if (sleep_overdue_since(loop, promise) != NEVER) promise_fulfil(L, loop, promise, 0);
}

static void sleep_fire(Loop *loop, Timer *timer) {
  promise_fulfil(loop->co, loop, &CONTAINER_OF(timer, Sleep, timer)->promise, 0);
}

static void sleep_wanted(lua_State *L, Loop *loop, Promise *promise) {
  Timer *timer = &((Sleep *)promise)->timer;
  if (!timer_running(timer) && !timer_start(&loop->reactor, timer)) raise_no_memory(L);
}

static void sleep_stop(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  timer_stop(&loop->reactor, &((Sleep *)promise)->timer);
}

static void sleep_describe(lua_State *L, Loop *loop, Promise *promise) {
  Nanos deadline = ((Sleep *)promise)->timer.deadline;
  Nanos left = later(deadline - reactor_now(&loop->reactor), 0);
  if (deadline == NEVER)
    lua_pushliteral(L, "never due");
  else
    lua_pushfstring(L, "due in %I ms", (lua_Integer)((left + MILLISECOND - 1) / MILLISECOND));
}

static const Kind sleep_kind = {.name = "timer",
                                .flags = SLEEP_FLAGS,
                                .on_wait = sleep_wanted,
                                .on_poll = catch_up,
                                .on_abandon = sleep_stop,
                                .on_settle = sleep_stop,
                                .describe = sleep_describe};

static void tick_wanted(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  Link *link = &((Tick *)promise)->link;
  if (!link_in_use(link)) list_append(&loop->ticks, link);
  reactor_expect(&loop->reactor, AT_ONCE);
}

static void tick_stop(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  list_discard(&loop->ticks, &((Tick *)promise)->link);
}

static const Kind tick_kind = {.name = "timer",
                               .flags = SLEEP_FLAGS,
                               .on_wait = tick_wanted,
                               .on_poll = catch_up,
                               .on_abandon = tick_stop,
                               .on_settle = tick_stop};

Nanos sleep_overdue_since(const Loop *loop, const Promise *promise) {
  if (!promise_pending(promise)) return NEVER;
  if (promise->kind == &tick_kind)
    return ((const Tick *)promise)->turn != loop->turns ? AT_ONCE : NEVER;
  if (promise->kind != &sleep_kind) return NEVER;
  Nanos deadline = ((const Sleep *)promise)->timer.deadline;
  return deadline <= reactor_now(&loop->reactor) ? deadline : NEVER;
}

Promise *sleep_of(Timer *timer) {
  return timer->fire == sleep_fire ? &CONTAINER_OF(timer, Sleep, timer)->promise : NULL;
}

void sleep_fire_ticks(lua_State *L, Loop *loop) {
  while (loop->ticks) promise_fulfil(L, loop, &CONTAINER_OF(loop->ticks, Tick, link)->promise, 0);
}

static int new_sleep(lua_State *L) {
  Loop *loop = loop_enter(L);
  Nanos duration = check_duration(L, 1);
  if (duration == 0) {
    Tick *tick = promise_new(L, loop, &tick_kind, sizeof *tick, 0);
    tick->link = (Link){0};
    tick->turn = loop->turns;
  } else {
    Nanos deadline = loop_deadline(loop, duration);
    Sleep *sleep = promise_new(L, loop, &sleep_kind, sizeof *sleep, 0);
    sleep->timer = (Timer){.deadline = deadline, .fire = sleep_fire};
  }
  return 1;
}

static int now(lua_State *L) {
  lua_pushnumber(L, (lua_Number)reactor_now(&loop_enter(L)->reactor) / MILLISECOND);
  return 1;
}

const luaL_Reg sleep_functions[] = {{"now", now}, {"sleep", new_sleep}, {NULL, NULL}};
