/* Loaded modules, and the code and sentinels in their fields, cross between states by name. */
#include "worker/serialize/message.h"

#include "background/stock/stock.h"
#include "worker/job/job_promise.h"

#include <string.h>

/* From a loaded module, or a field of one, to its name; and a digest of the modules that it covers.
 */
static const RegistryKey names_key;
static LoopKey digest_key;

bool is_empty_table(lua_State *L, int index) {
  if (!lua_istable(L, index)) return false;
  lua_pushnil(L);
  bool has_pair = lua_next(L, index < 0 ? index - 1 : index);
  lua_pop(L, 2 * has_pair);
  return !has_pair;
}

/* A table in a module's field has a name if it holds a function, is a class, or is empty, as a
 * sentinel is. One of plain data may have changed since the module was loaded, and so has to be
 * copied. A job, such as worker.NOOP, has a name too. */
static bool has_name(lua_State *L, const Loop *loop) {
  if (!lua_istable(L, -1)) return lua_isfunction(L, -1) || job_promise_test(L, loop, -1);
  lua_pushliteral(L, "__index");
  bool found = lua_rawget(L, -2) != LUA_TNIL;
  lua_pop(L, 1);
  lua_pushnil(L);
  for (int looked = 0; lua_next(L, -2); lua_pop(L, 1)) {
    found |= lua_isfunction(L, -1) && lua_type(L, -2) == LUA_TSTRING;
    if (found || ++looked == 256) {
      lua_pop(L, 2);
      break;
    }
  }
  return found || is_empty_table(L, -1);
}

/* Names the value on top, unless it has a name. The indices are absolute; `field` may be 0. */
static void add_name(lua_State *L, int names, int module, int field) {
  lua_pushvalue(L, -1);
  bool known = lua_rawget(L, names) != LUA_TNIL;
  lua_pop(L, 1);
  if (known) return;
  lua_pushvalue(L, -1);
  lua_createtable(L, 3, 0);
  lua_pushboolean(L, field && is_empty_table(L, -2));
  lua_rawseti(L, -2, 3);
  lua_pushvalue(L, module);
  lua_rawseti(L, -2, 1);
  if (field) lua_pushvalue(L, field);
  if (field) lua_rawseti(L, -2, 2);
  lua_rawset(L, names);
}

/* A stock function and its replacement have one name, whichever of them the library holds now. */
static void add_counterpart(lua_State *L, int names, int module, int field) {
  lua_CFunction counterpart = stock_counterpart(lua_tocfunction(L, -1));
  if (!counterpart) return;
  lua_pushcfunction(L, counterpart);
  add_name(L, names, module, field);
  lua_pop(L, 1);
}

/* The module's name and value are on top. A script's own globals do not exist in a worker. */
static void add_fields(lua_State *L, const Loop *loop, int names, bool globals) {
  int module = lua_gettop(L) - 1;
  if (!lua_istable(L, -1)) return;
  for (lua_pushnil(L); lua_next(L, module + 1); lua_pop(L, 1))
    if (lua_type(L, -2) == LUA_TSTRING && (globals ? lua_iscfunction(L, -1) : has_name(L, loop))) {
      add_name(L, names, module, module + 2);
      add_counterpart(L, names, module, module + 2);
    }
}

static void add_standard_fields(lua_State *L, const Loop *loop, int names, int loaded) {
  static const char *const standard[] = {
      "evloop.core", "evloop.coroutine", "string", "table", "math",
      "utf8",        "coroutine",        "io",     "os",    "debug"};
  for (size_t i = 0; i < COUNT_OF(standard); i++) {
    lua_pushstring(L, standard[i]);
    lua_getfield(L, loaded, standard[i]);
    add_fields(L, loop, names, false);
    lua_pop(L, 2);
  }
}

/* A value may have several names. The surest to exist in a worker is entered first. */
static void build(lua_State *L, const Loop *loop, int loaded) {
  table_push_new(L, "k");
  int names = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, loaded); lua_pop(L, 1))
    if (lua_type(L, -2) == LUA_TSTRING && (lua_istable(L, -1) || lua_isfunction(L, -1)))
      add_name(L, names, names + 1, 0);
  add_standard_fields(L, loop, names, loaded);
  for (int globals = 0; globals <= 1; globals++)
    for (lua_pushnil(L); lua_next(L, loaded); lua_pop(L, 1))
      if (lua_type(L, -2) == LUA_TSTRING && (strcmp(lua_tostring(L, -2), "_G") == 0) == globals)
        add_fields(L, loop, names, globals);
}

void names_push(lua_State *L, Loop *loop, bool afresh) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  uintptr_t digest = 1;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) digest += (uintptr_t)lua_topointer(L, -1);
  if (afresh || digest != (uintptr_t)loop_get(loop, &digest_key)) {
    build(L, loop, lua_gettop(L));
    registry_set(L, &names_key);
    loop_set(loop, &digest_key, (void *)digest);
  }
  lua_pop(L, 1);
  registry_push(L, &names_key);
}

void names_resolve(lua_State *L) {
  int module = lua_gettop(L) - 1;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  lua_pushvalue(L, module);
  if (lua_rawget(L, -2) == LUA_TNIL) {
    lua_getglobal(L, "require");
    lua_pushvalue(L, module);
    lua_call(L, 1, 1);
  }
  if (!lua_isnil(L, module + 1)) {
    lua_pushvalue(L, module + 1);
    if (lua_gettable(L, -2) == LUA_TNIL)
      luaL_error(L, "the module '%s' has no field '%s' on this side of the copy",
                 lua_tostring(L, module), lua_tostring(L, module + 1));
  }
  lua_replace(L, module);
  lua_settop(L, module);
}
