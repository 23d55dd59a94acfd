/* Promises of time. A sleep's deadline is fixed by the call, but it is among the timers only while
 * it has waiters. The other two need no clock: sleep(0) is a *tick*, which the next turn settles,
 * and an *idler* is settled by a turn that has nothing else to do. */
#include "scheduler/core/promise.h"

#define SLEEP_TRAITS (PASSIVE | EXTERNAL | RESOLVABLE | SLIM | UNHURRIED)

typedef struct Sleep {
  Promise promise;
  Timer timer;
} Sleep;

/* An idler too. */
typedef struct Tick {
  Promise promise;
  Link link;
  uint64_t turn; /* in which it was made */
} Tick;

static void catch_up(lua_State *L, Loop *loop, Promise *promise) {
  if (sleep_overdue_since(loop, promise) != NEVER) promise_fulfil(L, loop, promise, 0);
}

static void sleep_fire(Loop *loop, Timer *timer) {
  promise_fulfil(loop->co, loop, &CONTAINER_OF(timer, Sleep, timer)->promise, 0);
}

static void sleep_start(lua_State *L, Loop *loop, Promise *promise) {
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
                                .traits = SLEEP_TRAITS,
                                .on_wait = sleep_start,
                                .on_poll = catch_up,
                                .on_abandon = sleep_stop,
                                .on_settle = sleep_stop,
                                .describe = sleep_describe};

static const Kind tick_kind;

static List *list_of(Loop *loop, const Promise *promise) {
  return promise->kind == &tick_kind ? &loop->agenda.ticks : &loop->agenda.idlers;
}

static void tick_start(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  Link *link = &((Tick *)promise)->link;
  if (!link_in_use(link)) list_append(list_of(loop, promise), link);
  reactor_expect(&loop->reactor, AT_ONCE);
}

static void tick_stop(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  list_discard(list_of(loop, promise), &((Tick *)promise)->link);
}

#define TICK_KIND(title)                                                                           \
  {                                                                                                \
    .name = (title), .traits = SLEEP_TRAITS, .on_wait = tick_start, .on_poll = catch_up,           \
    .on_abandon = tick_stop, .on_settle = tick_stop                                                \
  }

static const Kind tick_kind = TICK_KIND("timer"), idler_kind = TICK_KIND("idle time");

Nanos sleep_overdue_since(const Loop *loop, const Promise *promise) {
  if (!promise_pending(promise)) return NEVER;
  if (promise->kind == &tick_kind)
    return ((const Tick *)promise)->turn != loop->turns ? AT_ONCE : NEVER;
  if (promise->kind != &sleep_kind) return NEVER;
  Nanos deadline = ((const Sleep *)promise)->timer.deadline;
  return deadline <= reactor_now(&loop->reactor) ? deadline : NEVER;
}

static void fire_first(lua_State *L, Loop *loop, List list) {
  promise_fulfil(L, loop, &CONTAINER_OF(list, Tick, link)->promise, 0);
}

void sleep_fire_ticks(lua_State *L, Loop *loop) {
  while (loop->agenda.ticks) fire_first(L, loop, loop->agenda.ticks);
}

void sleep_fire_idler(lua_State *L, Loop *loop) {
  const Agenda *agenda = &loop->agenda;
  if (!agenda->ready && !agenda->yielded && !agenda->ticks) fire_first(L, loop, agenda->idlers);
}

static int push_tick(lua_State *L, Loop *loop, const Kind *kind) {
  Tick *tick = promise_create(L, loop, kind, sizeof *tick, 0, SLOT_PROMISE_METATABLE);
  tick->link = (Link){0};
  tick->turn = loop->turns;
  return 1;
}

static int new_sleep(lua_State *L, Loop *loop) {
  Nanos duration = check_duration(L, 1);
  if (duration == 0) return push_tick(L, loop, &tick_kind);
  Sleep *sleep = promise_create(L, loop, &sleep_kind, sizeof *sleep, 0, SLOT_PROMISE_METATABLE);
  sleep->timer = (Timer){.deadline = loop_deadline(loop, duration), .fire = sleep_fire};
  return 1;
}

static int idle(lua_State *L, Loop *loop) { return push_tick(L, loop, &idler_kind); }

static int now(lua_State *L, Loop *loop) {
  lua_pushnumber(L, (lua_Number)reactor_now(&loop->reactor) / MILLISECOND);
  return 1;
}

INTERNAL const Function sleep_functions[] = {
    {"now", now, READS}, {"sleep", new_sleep, READS}, {"idle", idle, READS}, {0}};
