#include "scheduler/diagnostics/diagnostics.h"

#include <string.h>

void class_push(lua_State *L, Loop *loop, const Class *type) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, type) == LUA_TTABLE) return;
  lua_pop(L, 1);
  lua_newtable(L);
  table_set_string(L, "__name", type->name);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  loop_register(L, loop, type->methods);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, type) == LUA_TTABLE) { /* a finaliser has made one */
    lua_remove(L, -2);
    return;
  }
  /* The class is not kept in the metatable, which Lua code can change. */
  lua_pushvalue(L, -2);
  lua_pushlightuserdata(L, (void *)type);
  lua_rawset(L, LUA_REGISTRYINDEX);
  lua_copy(L, -2, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, type);
}

void *object_new(lua_State *L, Loop *loop, const Class *type, size_t size, int user_values) {
  void *object = lua_newuserdatauv(L, size, user_values);
  memset(object, 0, size);
  class_push(L, loop, type);
  lua_setmetatable(L, -2);
  return object;
}

void *object_test(lua_State *L, Loop *loop, int index, const Class *type) {
  void *object = lua_touserdata(L, index);
  if (!object || !lua_getmetatable(L, index)) return NULL;
  const void *metatable = lua_topointer(L, -1);
  /* Calls tend to come for one class many times in a row. */
  if (loop->checked_class != type || !loop->checked_metatable) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, type);
    loop->checked_class = type;
    loop->checked_metatable = lua_topointer(L, -1);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  return metatable == loop->checked_metatable ? object : NULL;
}

void *object_check(lua_State *L, Loop *loop, int argument, const Class *type) {
  void *object = object_test(L, loop, argument, type);
  if (UNLIKELY(!object)) luaL_typeerror(L, argument, type->name);
  return object;
}

const Class *object_class(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TUSERDATA || !lua_getmetatable(L, index)) return NULL;
  bool found = lua_rawget(L, LUA_REGISTRYINDEX) == LUA_TLIGHTUSERDATA;
  const Class *type = found ? lua_touserdata(L, -1) : NULL;
  lua_pop(L, 1);
  return type;
}

const Mover *object_mover(lua_State *L, int index) {
  const Class *type = object_class(L, index);
  return type ? type->mover : NULL;
}
