/* Closing the coroutines of a suspended task. Its <close> handlers cannot wait, so one that tries
 * raises, and Lua puts that error in the place of any earlier one. lua_closethread takes no message
 * handler, so a hook watches for such earlier errors. */
#include "scheduler/diagnostics/diagnostics.h"

typedef struct Closing {
  lua_State *co;
  bool in_handler; /* the last handler that was called has not returned */
} Closing;

/* For a call hook. Returns false, and pushes nothing, if Lua does not give the argument. */
static bool push_second_argument(lua_State *L, lua_Debug *call) {
  lua_getinfo(L, "u", call);
  return lua_getlocal(L, call, call->isvararg && call->nparams < 2 ? call->nparams - 2 : 2);
}

/* If a handler is called while the last has not returned, it is given the error of that one. A
 * coroutine that a handler makes inherits the hook. */
static void on_call_or_return(lua_State *L, lua_Debug *event) {
  lua_Debug caller;
  if (lua_getstack(L, 1, &caller) || event->event == LUA_HOOKTAILCALL) return;
  Loop *loop = loop_find(L);
  lua_pop(L, 1);
  Closing *closing = loop->closing;
  if (!closing || closing->co != L) {
    lua_sethook(L, NULL, 0, 0);
    return;
  }
  bool has_failed = closing->in_handler && event->event == LUA_HOOKCALL;
  closing->in_handler = event->event == LUA_HOOKCALL;
  if (!has_failed || !push_second_argument(L, event) || error_is_from_closing(L, loop, -1)) return;
  promise_push(L, &loop->running.task->promise);
  lua_pushliteral(L, "");
  trace_set(L, lua_gettop(L) - 1, lua_gettop(L) - 2);
}

static int run_handlers(Loop *loop, Task *task, lua_State *co) {
  Closing *outer_closing = loop->closing;
  loop->closing = &(Closing){.co = co};
  if (!lua_gethook(co)) lua_sethook(co, on_call_or_return, LUA_MASKCALL | LUA_MASKRET, 0);
  Running outer = runner_enter(loop, CLEAN_UP, task, NULL);
  stop_follow(loop);
  int status = lua_closethread(co, NULL);
  loop->running = outer;
  loop->closing = outer_closing;
  return status;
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
    if (error_is_from_closing(L, loop, -1))
      lua_pop(L, 1);
    else
      lua_pushliteral(L, "");
  }
  if (lua_gettop(L) > top) failure_report(L, loop);
  lua_settop(L, top);
}
