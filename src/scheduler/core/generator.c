/* evloop.coroutine: the coroutine library, with a resume that lets `await` pass through.
 *
 * When a generator inside a task awaits, each coroutine between it and the task yields in turn, and
 * resumes the one inside it when the task goes on. Meanwhile they are *parked*. */
#include "scheduler/diagnostics/diagnostics.h"

#include <lualib.h>

#define PARKED_MESSAGE "a coroutine that is waiting in await"

/* A suspended generator, and the number of shields that it is inside. */
static const RegistryKey shield_counts = {"k"};

lua_State *_Atomic *loop_coroutine(Loop *loop) { return &loop->coroutine; }

static void hand_hook_over(const Loop *loop, lua_State *co, lua_State *heir) {
  lua_Hook hook = lua_gethook(co);
  if (!UNLIKELY(hook) || !loop->driver.owns_hook || !loop->driver.owns_hook(hook)) return;
  if (heir && !lua_gethook(heir))
    lua_sethook(heir, hook, lua_gethookmask(co), lua_gethookcount(co));
  lua_sethook(co, NULL, 0, 0);
}

void coroutine_disarm(const Loop *loop, lua_State *co) { hand_hook_over(loop, co, NULL); }

lua_State *coroutine_enter(Loop *loop, lua_State *co) {
  lua_State *outer = atomic_load_explicit(&loop->coroutine, memory_order_relaxed);
  atomic_store_explicit(&loop->coroutine, co, memory_order_relaxed);
  stop_follow(loop);
  return outer;
}

void coroutine_leave(Loop *loop, lua_State *co, lua_State *outer) {
  atomic_store_explicit(&loop->coroutine, outer, memory_order_relaxed);
  hand_hook_over(loop, co, outer);
  stop_follow(loop);
}

/* A coroutine is parked if it is suspended in one of the module's functions: nothing else of ours
 * yields. */
static bool find_parking(lua_State *co, lua_Debug *frame) {
  if (lua_status(co) != LUA_YIELD || !lua_getstack(co, 0, frame) || !lua_checkstack(co, 2))
    return false;
  lua_getinfo(co, "f", frame);
  bool parked = loop_function_at(co, -1);
  lua_pop(co, 1);
  return parked;
}

static bool is_parked(lua_State *co) {
  lua_Debug frame;
  return find_parking(co, &frame);
}

lua_State *generator_inside(lua_State *co) {
  lua_Debug frame;
  if (!find_parking(co, &frame) || !lua_getlocal(co, &frame, 1)) return NULL;
  lua_State *inner = lua_tothread(co, -1);
  lua_pop(co, 1);
  return inner;
}

/* Resuming. The coroutine is at index 1 throughout. A function made by `wrap` differs from `resume`
 * in having that coroutine as its second upvalue, and in how it returns. */

static bool wrapped(lua_State *L) { return lua_type(L, lua_upvalueindex(2)) == LUA_TTHREAD; }

/* The error is on top. */
static int fail(lua_State *L) {
  if (!wrapped(L)) {
    lua_pushboolean(L, false);
    lua_insert(L, -2);
    return 2;
  }
  if (lua_type(L, -1) == LUA_TSTRING && lua_status(lua_tothread(L, 1)) != LUA_ERRMEM) {
    luaL_where(L, 1);
    lua_insert(L, -2);
    lua_concat(L, 2);
  }
  return lua_error(L);
}

static int refuse(lua_State *L, const char *reason) {
  lua_pushstring(L, reason);
  return fail(L);
}

static int succeed(lua_State *L, lua_State *co, int count) {
  if (!lua_checkstack(L, count + 1)) {
    lua_pop(co, count);
    return refuse(L, "too many results to resume");
  }
  bool with_flag = !wrapped(L);
  if (with_flag) lua_pushboolean(L, true);
  lua_xmove(co, L, count);
  return count + with_flag;
}

/* A generator takes the shields that it is inside with it when it yields, and brings them back. */

static void take_shields_away(lua_State *L, Loop *loop, int outside) {
  int share = loop->running.task->shields - outside;
  loop->running.task->shields = (uint16_t)outside;
  loop->used.shields_in_generators = true;
  lua_pushvalue(L, 1);
  lua_pushinteger(L, share > 0 ? share : 0);
  registry_store(L, &shield_counts);
}

static void bring_shields_back(lua_State *L, Loop *loop) {
  if (registry_lookup_at(L, 1, &shield_counts) == LUA_TNUMBER) {
    loop->running.task->shields += (uint16_t)lua_tointeger(L, -1);
    lua_pushvalue(L, 1);
    lua_pushnil(L);
    registry_store(L, &shield_counts);
  }
  lua_pop(L, 1);
}

static int unpark(lua_State *L, int status, lua_KContext shields);

/* `shields` is the number that the task is inside, apart from the generator's. */
static int transfer(lua_State *L, Loop *loop, lua_State *co, int count, int shields) {
  Task *task = loop->running.task;
  lua_State *leaf = loop->running.leaf;
  bool passes_through = task && await_suspends(L, loop);
  if (passes_through) loop->running.leaf = co;
  lua_State *outer = coroutine_enter(loop, co);
  int status = lua_resume(co, L, count, &count);
  coroutine_leave(loop, co, outer);
  loop->running.leaf = leaf;

  if (passes_through && status == LUA_YIELD && task->phase != TASK_RUNNING)
    return lua_yieldk(L, 0, shields, unpark);
  if (task && task->shields != shields) take_shields_away(L, loop, shields);
  if (status == LUA_OK || status == LUA_YIELD) return succeed(L, co, count);
  lua_xmove(co, L, 1);
  return fail(L);
}

static int unpark(lua_State *L, int status, lua_KContext shields) {
  (void)status;
  Loop *loop = loop_of(L);
  if (!await_resumed_properly(L, loop)) return lua_yieldk(L, 0, shields, unpark);
  return transfer(L, loop, lua_tothread(L, 1), 0, (int)shields);
}

static lua_State *check_coroutine(lua_State *L) {
  lua_State *co = lua_tothread(L, 1);
  luaL_argexpected(L, co, 1, "thread");
  return co;
}

static int resume(lua_State *L, Loop *loop) {
  lua_State *co = check_coroutine(L);
  int count = lua_gettop(L) - 1;
  if (is_parked(co)) return refuse(L, "cannot resume " PARKED_MESSAGE);
  if (!lua_checkstack(co, count)) return refuse(L, "too many arguments to resume");
  lua_xmove(L, co, count);
  int shields = loop->running.task ? loop->running.task->shields : 0;
  if (UNLIKELY(loop->used.shields_in_generators) && loop->running.task) bring_shields_back(L, loop);
  return transfer(L, loop, co, count, shields);
}

static int resume_wrapped(lua_State *L, Loop *loop) {
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_insert(L, 1);
  return resume(L, loop);
}

static int wrapped_body_ended(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  return status == LUA_OK || status == LUA_YIELD ? lua_gettop(L) : lua_error(L);
}

/* The stock `wrap` closes a failed coroutine from outside, where its handlers could not await. */
static int wrapped_body(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, 1);
  int status = lua_pcallk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, 0, wrapped_body_ended);
  return wrapped_body_ended(L, status, 0);
}

static int wrap(lua_State *L, Loop *loop) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_State *co = lua_newthread(L);
  coroutine_disarm(loop, co);
  lua_pushvalue(L, 1);
  lua_pushcclosure(L, wrapped_body, 1);
  lua_xmove(L, co, 1);
  loop_push_function(L, loop, resume_wrapped, ALWAYS, 1);
  return 1;
}

/* These have the stock function as their second upvalue. */

static int call_stock(lua_State *L) { return lua_tocfunction(L, lua_upvalueindex(2))(L); }

static int create(lua_State *L, Loop *loop) {
  call_stock(L);
  coroutine_disarm(loop, lua_tothread(L, -1));
  return 1;
}

static bool argument_is_parked(lua_State *L) {
  return lua_isthread(L, 1) && is_parked(lua_tothread(L, 1));
}

static int status_of(lua_State *L, Loop *loop) {
  (void)loop;
  if (!argument_is_parked(L)) return call_stock(L);
  lua_pushliteral(L, "normal");
  return 1;
}

static int close_coroutine(lua_State *L, Loop *loop) {
  if (argument_is_parked(L)) return luaL_error(L, "cannot close " PARKED_MESSAGE);
  /* Lua 5.5 would jump out of the finaliser, and leave the collector stopped for good. */
  if ((lua_isnone(L, 1) || lua_tothread(L, 1) == L) && !lua_isyieldable(L) &&
      loop_in_finaliser(L, loop))
    return luaL_error(L, "cannot close the running coroutine in a finaliser");
  if (loop->used.shields_in_generators && loop->running.task && lua_isthread(L, 1))
    bring_shields_back(L, loop);
  return call_stock(L);
}

static void replace_stock(lua_State *L, Loop *loop, const char *name, LoopFunction *function) {
  lua_getfield(L, -1, name);
  loop_push_function(L, loop, function, ALWAYS, 1);
  lua_setfield(L, -2, name);
}

/* Lua names a function by searching the loaded modules for it, so this table must not hold the very
 * values that `coroutine` does. An upvalue makes a function distinct. */
static void make_distinct(lua_State *L) {
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    lua_pushvalue(L, -2);
    lua_pushnil(L);
    lua_pushcclosure(L, lua_tocfunction(L, -3), 1);
    lua_rawset(L, -5);
  }
}

void generator_push_library(lua_State *L, Loop *loop) {
  static const Function functions[] = {{"resume", resume, ALWAYS}, {"wrap", wrap, ALWAYS}, {0}};
  lua_pushcfunction(L, luaopen_coroutine);
  lua_call(L, 0, 1);
  make_distinct(L);
  replace_stock(L, loop, "create", create);
  replace_stock(L, loop, "status", status_of);
  replace_stock(L, loop, "close", close_coroutine);
  loop_register(L, loop, functions);
}
