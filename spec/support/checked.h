/* Comes before each of the module's sources in a checked build. Wherever one of them calls Lua in a
 * way that may run the collector, it does run, with the finaliser of checked.lua. */
#ifndef EVLOOP_SPEC_CHECKED_H
#define EVLOOP_SPEC_CHECKED_H

#include "binding/versions.h"

/* Up to this size, which a child interpreter keeps to, a collection is a full one and so frees
 * whatever the module has failed to anchor. Beyond it, it is a young one. */
#define CHECKED_SMALL_HEAP_KB 400

/* The work that one spec may cause, in slots of the registry: each collection goes through those.
 */
#define CHECKED_BUDGET 150000
#define CHECKED_YOUNG_COST 500
#define CHECKED_FULL_COST 2000

/* The items of checked.lua's table. */
enum { CHECKED_SPENT = 1, CHECKED_SKIPS, CHECKED_PLACE, CHECKED_PAUSED, CHECKED_NEXT_FULL_KB };

/* Adds to an item of the table on top, and returns what it was. */
static inline lua_Integer checked_add(lua_State *L, int item, lua_Integer amount) {
  lua_rawgeti(L, -1, item);
  lua_Integer before = lua_tointeger(L, -1);
  lua_pushinteger(L, before + amount);
  lua_rawseti(L, -3, item);
  lua_pop(L, 1);
  return before;
}

/* A spec that has spent its budget, on a million promises, say, skips ever more allocations. */
static inline bool checked_is_due(lua_State *L, bool full, const void *place) {
  if (checked_add(L, CHECKED_PAUSED, 0)) return false;
  /* Never twice in a row at one place: `run` allocates there after any task has run, and would
   * never be done with the finaliser's. */
  lua_Integer step = (lua_Integer)(intptr_t)place - checked_add(L, CHECKED_PLACE, 0);
  checked_add(L, CHECKED_PLACE, step);
  if (step == 0) return false;
  if (checked_add(L, CHECKED_SKIPS, -1) > 0) return false;
  lua_Integer cost = (lua_Integer)lua_rawlen(L, LUA_REGISTRYINDEX);
  cost += full ? CHECKED_FULL_COST : CHECKED_YOUNG_COST;
  lua_Integer budgets = checked_add(L, CHECKED_SPENT, cost) / CHECKED_BUDGET;
  checked_add(L, CHECKED_SKIPS, (lua_Integer)1 << (budgets < 10 ? 4 * budgets : 40));
  return true;
}

/* Not inlined, so that its return address tells the place. */
__attribute__((noinline, unused)) static lua_State *checked_collect(lua_State *L) {
  if (lua_status(L) != LUA_OK || lua_gc(L, LUA_GCISRUNNING) <= 0 || !lua_checkstack(L, 4)) return L;
  bool full = lua_gc(L, LUA_GCCOUNT) < CHECKED_SMALL_HEAP_KB;
  if (lua_getfield(L, LUA_REGISTRYINDEX, "spec.checked") == LUA_TTABLE &&
      checked_is_due(L, full, __builtin_return_address(0))) {
    if (!full) lua_gc(L, LUA_GCGEN, 0, 0);
    lua_newuserdatauv(L, 0, 0);
    lua_pushvalue(L, -2);
    lua_setmetatable(L, -2);
    lua_pop(L, 1);
    /* Dead coroutines that have grown old slow every young collection down. */
    full = full || lua_gc(L, LUA_GCCOUNT) > checked_add(L, CHECKED_NEXT_FULL_KB, 0);
    lua_gc(L, full ? LUA_GCCOLLECT : LUA_GCSTEP, (size_t)0);
    if (full) {
      lua_pushinteger(L, lua_gc(L, LUA_GCCOUNT) / 2 * 3);
      lua_rawseti(L, -2, CHECKED_NEXT_FULL_KB);
    }
  }
  lua_pop(L, 1);
  return L;
}

#define lua_concat(L, ...) lua_concat(checked_collect(L), __VA_ARGS__)
#define lua_createtable(L, ...) lua_createtable(checked_collect(L), __VA_ARGS__)
#define lua_newthread(L) lua_newthread(checked_collect(L))
#define lua_newuserdatauv(L, ...) lua_newuserdatauv(checked_collect(L), __VA_ARGS__)
#define lua_pushcclosure(L, fn, count)                                                             \
  lua_pushcclosure((count) ? checked_collect(L) : (L), fn, count)
#define lua_pushfstring(L, ...) lua_pushfstring(checked_collect(L), __VA_ARGS__)
#define lua_pushlstring(L, ...) lua_pushlstring(checked_collect(L), __VA_ARGS__)
#define lua_pushstring(L, ...) lua_pushstring(checked_collect(L), __VA_ARGS__)
#define lua_pushvfstring(L, ...) lua_pushvfstring(checked_collect(L), __VA_ARGS__)
#define luaL_error(L, ...) luaL_error(checked_collect(L), __VA_ARGS__)
#define luaL_gsub(L, ...) luaL_gsub(checked_collect(L), __VA_ARGS__)
#define luaL_tolstring(L, ...) luaL_tolstring(checked_collect(L), __VA_ARGS__)
#define luaL_traceback(L, ...) luaL_traceback(checked_collect(L), __VA_ARGS__)
#define luaL_where(L, ...) luaL_where(checked_collect(L), __VA_ARGS__)
#define luaL_pushresult(buffer) (checked_collect((buffer)->L), luaL_pushresult(buffer))

#endif
