/* Errors that end the script. `lua` keeps its message handler in the bottom frame of the main
 * coroutine, and it runs only for errors that nothing catches. A wrapper takes its place there,
 * adds to its report, and lets the tasks clean up if the error is a Ctrl-C. */
#include "platform/interrupt.h"
#include "scheduler/diagnostics/diagnostics.h"

#include <string.h>

/* After a Ctrl-C: how long a task may run on, how long its handlers may compute if it had to be
 * stopped, and how long all tasks have to clean up if the script ends. */
#define STOP_DELAY (200 * MILLISECOND)
#define STOPPED_CLEAN_UP_TIME SECOND
#define CLEAN_UP_TIMEOUT (5 * SECOND)

/* How the message ends that `lua` raises for a Ctrl-C. */
#define CTRL_C "interrupted!"

/* The prompt empties the bottom frame, which otherwise begins with `argc` and `argv`. */
#define SLOT_AT_PROMPT 1

/* Busy main code looks for a new handler only this often in each tick of the clock. */
#define MAX_LOOKS_PER_TICK 16

/* The last rejected promise that main code has awaited. */
static const RegistryKey delivered;

/* Errors whose report has no traceback. */
static const RegistryKey brief = {"k"};

/* Returns the handler's slot in the bottom frame, and pushes it; or returns 0, and pushes nothing.
 * Only the chunk and its arguments come after it. */
static int push_handler(lua_State *main, lua_Debug *frame) {
  int slot = 0, depth = trace_depth(main);
  bool has_argv = false;
  if (depth < 2 || !lua_checkstack(main, 2) || !lua_getstack(main, depth - 1, frame)) return 0;
  lua_getinfo(main, "S", frame);
  for (int i = 1; frame->what[0] == 'C' && lua_getlocal(main, frame, i); i++, lua_pop(main, 1)) {
    if (lua_iscfunction(main, -1)) slot = i;
    has_argv |= i == 2 && lua_islightuserdata(main, -1);
  }
  return (has_argv || slot == SLOT_AT_PROMPT) && lua_getlocal(main, frame, slot) ? slot : 0;
}

/* Ctrl-C */

/* Runs in the signal handler, after that of `lua`. Only the task's own thread may set its hook. */
static uintptr_t on_ctrl_c(void *argument) {
  Loop *loop = argument;
  uintptr_t owner = loop->owner;
  stop_begin(loop, STOP_FOR_CTRL_C, STOP_DELAY, STOPPED_CLEAN_UP_TIME);
  if (owner != thread_identity()) return owner;
  stop_arm(loop);
  return 0;
}

/* For the error at index 1. */
static bool is_ctrl_c(lua_State *L) {
  const char *found = lua_type(L, 1) == LUA_TSTRING ? strstr(lua_tostring(L, 1), CTRL_C) : NULL;
  return found && strcmp(found, CTRL_C) == 0;
}

static void for_each_task(lua_State *L, Loop *loop, PromiseCallback *action) {
  pending_list_push(L, loop);
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, -1); i > 0; i--, lua_pop(L, 1)) {
    lua_rawgeti(L, -1, i);
    if (is_task(lua_touserdata(L, -1))) action(L, loop, lua_touserdata(L, -1));
  }
  lua_pop(L, 1);
}

static void cancel_task(lua_State *L, Loop *loop, Promise *task) {
  (void)task;
  promise_cancel(L, loop, -1);
}

static void give_up(Loop *loop, Timer *timer) {
  (void)timer;
  for_each_task(loop->co, loop, task_close_if_suspended);
}

static int clean_up(lua_State *L, Loop *loop) {
  for_each_task(L, loop, cancel_task);
  for_each_task(L, loop, blocking_wait);
  return 0;
}

static void clean_up_in_time(lua_State *L, Loop *loop) {
  Timer timer = {.deadline = loop_deadline(loop, CLEAN_UP_TIMEOUT), .fire = give_up};
  if (!timer_start(&loop->reactor, &timer)) return;
  stop_begin(loop, STOP_FOR_EXIT, CLEAN_UP_TIMEOUT, 0);
  loop_attempt(L, loop, clean_up);
  stop_end(loop);
  timer_stop(&loop->reactor, &timer);
}

/* The report */

/* Pushes a newline and the past of the error at index 1, or an empty string. */
static void push_origin(lua_State *L) {
  if (registry_push(L, &delivered) != LUA_TNIL) {
    promise_push_first(L, lua_touserdata(L, -1), -1);
    trace_push_failure(L, lua_gettop(L) - 1);
    if (lua_rawequal(L, 1, -2) && lua_rawlen(L, -1)) {
      lua_pushfstring(L, "\n%s", lua_tostring(L, -1));
      return;
    }
  }
  lua_pushliteral(L, "");
}

/* The upvalues are the original handler and its slot. That runs in this frame, so that its
 * traceback is what it would have been. `lua` gives an object with __tostring none. */
static int handle_uncaught(lua_State *L, Loop *loop) {
  int count = lua_tocfunction(L, lua_upvalueindex(2))(L), report = lua_gettop(L);
  if (count != 1 || lua_type(L, report) != LUA_TSTRING || !loop_takes_calls(loop)) return count;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  bool ends_script = lua_tointeger(L, lua_upvalueindex(3)) != SLOT_AT_PROMPT;
  loop->failures.uncaught = ends_script;
  bool is_brief = lua_istable(L, 1) && registry_lookup_at(L, 1, &brief) != LUA_TNIL;
  lua_settop(L, report);
  if (is_brief) return 1;
  size_t size;
  const char *text = lua_tolstring(L, report, &size), *stack = strstr(text, "\nstack traceback:");
  size_t message_size = stack ? (size_t)(stack - text) : size;
  push_origin(L);
  lua_pushlstring(L, text, message_size);
  lua_insert(L, -2);
  lua_pushlstring(L, text + message_size, size - message_size);
  lua_concat(L, 3);
  if (!stack && !lua_isstring(L, 1)) luaL_traceback(L, L, lua_tostring(L, -1), 1);
  if (is_ctrl_c(L) && ends_script) clean_up_in_time(L, loop);
  return 1;
}

/* Returns whether the wrapper is in place. `lua` sets both its handlers anew for each chunk. */
static bool install(lua_State *L, Loop *loop) {
  lua_State *main = loop->main;
  lua_Debug frame;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  int slot = push_handler(main, &frame);
  if (!slot) return false;
  lua_xmove(main, L, 1);
  if (lua_getupvalue(L, -1, 1)) { /* it is the wrapper, or could not run in the wrapper's frame */
    lua_pop(L, 2);
    return true;
  }
  lua_pushinteger(L, slot);
  loop_push_function(L, loop, handle_uncaught, ALWAYS, 2);
  lua_xmove(L, main, 1);
  lua_setlocal(main, &frame, slot);
  if (!loop->driver.forbidden.signals) relay_watch(on_ctrl_c, loop);
  return true;
}

void uncaught_prepare(lua_State *L, Loop *loop) {
  Nanos tick = clock_ceiling();
  if (tick != loop->failures.look_tick) loop->failures.looks = 0;
  loop->failures.look_tick = tick;
  if (loop->failures.looks++ < MAX_LOOKS_PER_TICK) install(L, loop);
}

void uncaught_note_failure(lua_State *L, Loop *loop) {
  if (!install(L, loop)) return;
  lua_pushvalue(L, 1);
  registry_set(L, &delivered);
}

bool uncaught_ended_script(const Loop *loop) { return loop->failures.uncaught; }

void uncaught_omit_traceback(lua_State *L) {
  lua_pushvalue(L, -1);
  lua_pushboolean(L, true);
  registry_store(L, &brief);
}

/* An error object can end a chunk that has neither waited nor made a task, and so has no wrapper.
 */
static int tostring_with_traceback(lua_State *L, Loop *loop) {
  lua_settop(L, 1);
  error_tostring(L);
  const char *message = lua_tostring(L, -1);
  lua_Debug frame;
  bool for_handler = L == loop->main && push_handler(L, &frame) && !loop_function_at(L, -1) &&
                     lua_getstack(L, 1, &frame) && lua_getinfo(L, "f", &frame) &&
                     lua_rawequal(L, -1, -2);
  lua_settop(L, 3);
  if (for_handler) luaL_traceback(L, L, message, 2);
  return 1;
}

void uncaught_init(lua_State *L, Loop *loop) {
  error_push_metatable(L);
  loop_push_function(L, loop, tostring_with_traceback, ALWAYS, 0);
  lua_setfield(L, -2, "__tostring");
  lua_pop(L, 1);
}
