/* Stopping tasks that spin, and so never see a cancellation. A signal handler sets a hook on the
 * running task, and while the stop lasts, the hook follows whichever coroutine runs next. */
#include "scheduler/core/task_state.h"

/* A turn that has run this long is spinning. */
#define SPIN_TIME (10 * MILLISECOND)

/* The first task that is stopped starts the time for clean-up. After each of the next few, and for
 * each task that is being closed, <close> handlers get only this long. */
#define SHORT_CLEAN_UP_TIME (100 * MILLISECOND)
#define MAX_CLEAN_UPS 4

#define INSTRUCTIONS_PER_CHECK 1000

static void on_count(lua_State *L, lua_Debug *event);

void loop_arm_running(Loop *loop, void (*arm)(lua_State *, void *), void *argument) {
  lua_State *generator = loop->coroutine;
  arm(loop->main, argument);
  if (loop->running.task && loop->running.task->co) arm(loop->running.task->co, argument);
  if (generator) arm(generator, argument);
}

/* The main coroutine is no task's, and has the interpreter's hook after a Ctrl-C. */
static void arm(lua_State *co, void *loop) {
  if (co != loop_main(loop)) task_set_hook(loop, co, on_count, LUA_MASKCOUNT, 1);
}

static bool applies(Loop *loop) {
  if (loop->stop.cause == STOP_FOR_CTRL_C && !blocking_foreign_hook(loop)) stop_end(loop);
  return loop->stop.from && loop->running.task;
}

void stop_arm(Loop *loop) {
  if (applies(loop)) loop_arm_running(loop, arm, loop);
}

void stop_begin(Loop *loop, StopCause cause, Nanos delay, Nanos clean_up_time) {
  loop->stop.cause = cause;
  loop->stop.clean_up_time = clean_up_time;
  loop->stop.clean_ups = 0;
  loop->stop.from = clock_now() + delay;
}

void stop_end(Loop *loop) { loop->stop.from = 0; }
Nanos stop_time(const Loop *loop) { return loop->stop.from; }

bool stop_begin_clean_up(Loop *loop) {
  if (loop->stop.clean_ups) return false;
  loop->stop.clean_ups = 1;
  loop->stop.from = clock_now() + loop->stop.clean_up_time;
  return true;
}

static bool is_spared(Loop *loop, Nanos now) {
  Stop *stop = &loop->stop;
  if (stop->turn != loop->turns + 1) stop->spared_until = now + SPIN_TIME;
  stop->turn = loop->turns + 1; /* 0 stands for none */
  if (now < stop->from || now < stop->spared_until) return true;
  if (loop->running.who != CLEAN_UP) return false;
  if (stop->closing != loop->running.task->promise.id) stop->closing_since = now;
  stop->closing = loop->running.task->promise.id;
  return now < stop->closing_since + SHORT_CLEAN_UP_TIME;
}

/* Whether a C function, such as pcall, lies between the hook and the task's body. */
static bool may_catch(lua_State *L) {
  lua_Debug frame;
  int foreign = 0;
  for (int level = 0; foreign < 2 && lua_getstack(L, level, &frame); level++, lua_pop(L, 1)) {
    lua_getinfo(L, "f", &frame);
    foreign += lua_iscfunction(L, -1) && !loop_function_at(L, -1);
  }
  return foreign > 1;
}

/* An error lets the task's handlers await, and is the only way out of a generator or a C call. A
 * task that could catch it is suspended and closed instead. */
static void stop_task(lua_State *L, Loop *loop, Nanos now) {
  Task *task = loop->running.task;
  bool first = stop_begin_clean_up(loop);
  if (!first && loop->stop.clean_ups < MAX_CLEAN_UPS) {
    loop->stop.clean_ups++;
    loop->stop.spared_until = now + SHORT_CLEAN_UP_TIME;
  }
  arm(L, loop);
  if (L == task->co && await_suspends(L, loop) && (!first || may_catch(L))) {
    task->phase = TASK_STOPPED;
    lua_yield(L, 0);
    return;
  }
  promise_push(L, &task->promise);
  promise_cancel(L, loop, -1);
  error_push_cancellation(L, loop);
  lua_error(L);
}

/* A hook halves the speed of clean-up, so it goes if a later signal will bring it back. */
static void on_count(lua_State *L, lua_Debug *event) {
  (void)event;
  Loop *loop = loop_find(L);
  lua_pop(L, 1);
  Nanos now = clock_now();
  if (!applies(loop) || (loop->stop.cause == STOP_REPEATED && now < loop->stop.from))
    task_set_hook(loop, L, NULL, 0, 0);
  else if (is_spared(loop, now))
    task_set_hook(loop, L, on_count, LUA_MASKCOUNT, INSTRUCTIONS_PER_CHECK);
  else
    stop_task(L, loop, now);
}
