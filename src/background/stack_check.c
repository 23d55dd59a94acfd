#include "background/stack_check.h"

#include "background/exclusive.h"
#include "background/pairs_guard.h"

/* Lua finds a level by counting from the top, so a look at every level takes quadratic time: about
 * 10 ms at this depth. */
#define DEEPEST_STACK 4000

/* More than Lua's own limit on nested resumes. */
#define MOST_COROUTINES 256

#define FIRST_ARGUMENT 1

typedef struct Walk {
  Loop *loop;
  /* Has the frame's function on top of L. Returns false to end the walk. */
  bool (*visit)(lua_State *L, Loop *loop, lua_State *co, lua_Debug *frame);
} Walk;

/* Pushes the frame's function onto L. */
static void push_function(lua_State *L, lua_State *co, lua_Debug *frame) {
  if (!lua_checkstack(co, 2)) luaL_error(L, "stack overflow");
  lua_getinfo(co, "f", frame);
  lua_xmove(co, L, 1);
}

static bool is_kept(lua_State *L, Loop *loop, Kept which) {
  loop_push(L, loop, which);
  bool same = lua_rawequal(L, -1, -2);
  lua_pop(L, 1);
  return same;
}

/* The coroutine that `co` has resumed: the argument of `resume`, or the upvalue of `wrap`. */
static lua_State *resumed_by(lua_State *L, lua_State *co) {
  lua_Debug frame;
  if (!lua_getstack(co, 0, &frame)) return NULL;
  int top = lua_gettop(L);
  push_function(L, co, &frame);
  if (!lua_getupvalue(L, -1, 1) || !lua_isthread(L, -1))
    frame_push_local(L, co, &frame, FIRST_ARGUMENT);
  lua_State *inner = lua_tothread(L, -1);
  lua_settop(L, top);
  return inner && inner != co && lua_status(inner) == LUA_OK ? inner : NULL;
}

static bool walk_coroutine(lua_State *L, const Walk *walk, lua_State *co) {
  lua_Debug frame;
  if (lua_getstack(co, DEEPEST_STACK, &frame)) return false;
  for (int level = 0; lua_getstack(co, level, &frame); level++) {
    push_function(L, co, &frame);
    bool go_on = walk->visit(L, walk->loop, co, &frame);
    lua_pop(L, 1);
    if (!go_on) return false;
  }
  return true;
}

static bool walk_all(lua_State *L, const Walk *walk) {
  lua_State *co = walk->loop->main;
  for (int i = 0; co && co != L && i < MOST_COROUTINES; i++, co = resumed_by(L, co))
    if (!walk_coroutine(L, walk, co)) return false;
  return walk_coroutine(L, walk, L);
}

static bool note_require(lua_State *L, Loop *loop, lua_State *co, lua_Debug *frame) {
  if (!is_kept(L, loop, KEPT_REQUIRE)) return true;
  frame_push_local(L, co, frame, FIRST_ARGUMENT);
  lua_pushboolean(L, true);
  if (lua_type(L, -2) == LUA_TSTRING)
    loop_store(L, loop, KEPT_OUTER_REQUIRES);
  else
    lua_pop(L, 2);
  return true;
}

void stack_note_requires(lua_State *L, Loop *loop) {
  lua_newtable(L);
  loop_keep(L, loop, KEPT_OUTER_REQUIRES);
  walk_all(L, &(Walk){.loop = loop, .visit = note_require});
}

/* A module that is interrupted while it loads could be loaded a second time by a task. */
static bool allows_tasks(lua_State *L, Loop *loop, lua_State *co, lua_Debug *frame) {
  if (lua_tocfunction(L, -1) == exclusive_call) return false;
  if (!is_kept(L, loop, KEPT_REQUIRE)) return true;
  frame_push_local(L, co, frame, FIRST_ARGUMENT);
  bool outer = loop_lookup(L, loop, KEPT_OUTER_REQUIRES) != LUA_TNIL;
  lua_pop(L, 1);
  return outer;
}

static bool guard_loops(lua_State *L, Loop *loop, lua_State *co, lua_Debug *frame) {
  if (!lua_iscfunction(L, -1)) pairs_guard(L, loop, co, frame);
  return true;
}

static int check(lua_State *L) {
  Walk walk = *(const Walk *)lua_touserdata(L, 1);
  bool allowed = walk_all(L, &walk);
  walk.visit = guard_loops;
  lua_pushboolean(L, allowed && walk_all(L, &walk));
  return 1;
}

bool stack_check(lua_State *L, Loop *loop) {
  if (!lua_checkstack(L, 2)) return false;
  Walk walk = {.loop = loop, .visit = allows_tasks};
  lua_pushcfunction(L, check);
  lua_pushlightuserdata(L, &walk);
  bool allowed = lua_pcall(L, 1, 1, 0) == LUA_OK && lua_toboolean(L, -1);
  lua_pop(L, 1);
  return allowed;
}

static void keep_global(lua_State *L, Loop *loop, const char *name, Kept which) {
  lua_pushglobaltable(L);
  lua_pushstring(L, name);
  if (lua_rawget(L, -2) == LUA_TFUNCTION)
    loop_keep(L, loop, which);
  else
    lua_pop(L, 1);
  lua_pop(L, 1);
}

void stack_check_init(lua_State *L, Loop *loop) {
  keep_global(L, loop, "next", KEPT_NEXT);
  keep_global(L, loop, "require", KEPT_REQUIRE);
}
