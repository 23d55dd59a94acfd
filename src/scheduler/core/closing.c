/* Closing the coroutines of a suspended task. Its <close> handlers cannot wait, so one that tries
 * raises, and Lua puts that error in the place of any earlier one. lua_closethread takes no message
 * handler, so a hook watches for such earlier errors. */
#include "scheduler/diagnostics/diagnostics.h"

typedef struct Closing {
  lua_State *co;
  bool in_handler; /* the last handler that was called has not returned */
  lua_Hook hook;   /* the one that the coroutine would have otherwise, and its mask */
  int mask;
} Closing;

static bool is_caused_by_closing(lua_State *L, const Loop *loop) {
  return error_is_from_closing(L, loop, -1) || error_is_cancellation(L, loop, -1);
}

/* For a call hook. Returns false, and pushes nothing, if Lua does not give the argument. */
static bool push_second_argument(lua_State *L, lua_Debug *call) {
  lua_getinfo(L, "u", call);
  return lua_getlocal(L, call, call->isvararg && call->nparams < 2 ? call->nparams - 2 : 2);
}

/* If a handler is called while the last has not returned, it is given the error of that one. */
static void note_failure(lua_State *L, Loop *loop, lua_Debug *event) {
  lua_Debug caller;
  bool is_call = event->event == LUA_HOOKCALL;
  if ((!is_call && event->event != LUA_HOOKRET) || lua_getstack(L, 1, &caller)) return;
  bool has_failed = loop->closing->in_handler && is_call;
  loop->closing->in_handler = is_call;
  if (!has_failed || !push_second_argument(L, event)) return;
  if (!is_caused_by_closing(L, loop)) {
    promise_push(L, &loop->running.task->promise);
    lua_pushliteral(L, "");
    trace_set(L, lua_gettop(L) - 1, lua_gettop(L) - 2);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

/* A coroutine that a handler makes inherits this hook, and gets the other in its place. */
static void on_event(lua_State *L, lua_Debug *event) {
  Loop *loop = loop_find(L);
  lua_pop(L, 1);
  Closing closing = loop->closing ? *loop->closing : (Closing){0};
  if (loop->closing && closing.co == L)
    note_failure(L, loop, event);
  else
    lua_sethook(L, closing.hook, closing.mask, lua_gethookcount(L));
  int kind = event->event == LUA_HOOKTAILCALL ? LUA_HOOKCALL : event->event;
  if (closing.hook && closing.mask & 1 << kind) closing.hook(L, event);
}

void task_set_hook(Loop *loop, lua_State *co, lua_Hook hook, int mask, int count) {
  Closing *closing = loop->closing;
  if (closing && closing->co == co) {
    closing->hook = hook;
    closing->mask = mask;
    lua_sethook(co, on_event, mask | LUA_MASKCALL | LUA_MASKRET, count);
  } else {
    lua_sethook(co, hook, mask, count);
  }
}

static int run_handlers(Loop *loop, Task *task, lua_State *co) {
  Closing *outer_closing = loop->closing;
  loop->closing = &(Closing){.co = co};
  /* No signal handler arms `co` before its task is the running one. */
  task_set_hook(loop, co, lua_gethook(co), lua_gethookmask(co), lua_gethookcount(co));
  Running outer = runner_enter(loop, CLEAN_UP, task, NULL);
  stop_follow(loop);
  int status = lua_closethread(co, NULL);
  loop->running = outer;
  loop->closing = outer_closing;
  return status;
}

/* Pops an error and its traceback. A report makes calls, and on the main coroutine one of those
 * would take the Ctrl-C for which the task was stopped. So it is left to an unobserved promise. */
static void report_later(lua_State *L, Loop *loop) {
  Promise *promise = promise_new_plain(L, loop);
  lua_insert(L, -3);
  int index = lua_gettop(L) - 2;
  trace_set(L, index, index + 1);
  promise_settle_at(L, loop, promise, index, REJECTED, 1);
  lua_pop(L, 1);
}

/* The task's trace has the last error that was not caused by closing: a handler's, or the one with
 * which the task was failing when its clean-up had to wait. As in Lua, only the last error
 * counts. */
void task_close_coroutines(lua_State *L, Loop *loop, Task *task, lua_State *co) {
  if (lua_status(co) != LUA_YIELD) return;
  lua_State *inner = generator_inside(co);
  if (inner) task_close_coroutines(L, loop, task, inner);
  int status = run_handlers(loop, task, co), top = lua_gettop(L);
  trace_take_failure(L, &task->promise);
  if (status != LUA_OK) {
    lua_xmove(co, L, 1);
    if (is_caused_by_closing(L, loop))
      lua_pop(L, 1);
    else
      lua_pushliteral(L, "");
  }
  if (lua_gettop(L) > top) report_later(L, loop);
  lua_settop(L, top);
}
