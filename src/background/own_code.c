#include "background/own_code.h"

#include "platform/array.h"
#include "scheduler/error.h"

#include <lualib.h>
#include <stdlib.h>
#include <string.h>

#define STRIPPED "=?"

typedef struct OwnFile {
  char *name;
  size_t length;
} OwnFile;

bool own_code_has(const OwnCode *own, const lua_Debug *frame) {
  for (size_t i = 0; i < own->count; i++) {
    const OwnFile *file = &own->files[i];
    if (file->length == frame->srclen && memcmp(file->name, frame->source, file->length) == 0)
      return true;
  }
  return false;
}

void own_code_add(lua_State *L, OwnCode *own, const lua_Debug *frame) {
  if (frame->what[0] == 'C' || strcmp(frame->source, STRIPPED) == 0 || own_code_has(own, frame))
    return;
  char *name =
      ARRAY_RESERVE(own->files, own->capacity, own->count + 1) ? malloc(frame->srclen + 1) : NULL;
  if (!name) raise_no_memory(L);
  memcpy(name, frame->source, frame->srclen);
  own->files[own->count++] = (OwnFile){name, frame->srclen};
}

void own_code_add_function(lua_State *L, OwnCode *own, int index) {
  if (!lua_isfunction(L, index)) return;
  lua_Debug function;
  lua_pushvalue(L, index);
  lua_getinfo(L, ">S", &function);
  own_code_add(L, own, &function);
}

void own_code_clear(OwnCode *own) {
  for (size_t i = 0; i < own->count; i++) free(own->files[i].name);
  free(own->files);
  *own = (OwnCode){0};
}

/* Modules. KEPT_OWN_MODULES has `true` for each name that the program gave, and `false` for each
 * submodule whose file has been looked for. */

/* Replaces a module's name with the function that would load it, or nil. [-1, +1, e] */
static int find_loader(lua_State *L) {
  int name = lua_gettop(L);
  lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  bool found = false;
  if (lua_getfield(L, -1, LUA_LOADLIBNAME) == LUA_TTABLE &&
      lua_getfield(L, -1, "searchers") == LUA_TTABLE) {
    for (int i = 1, searchers = lua_gettop(L); !found && lua_rawgeti(L, searchers, i); i++) {
      lua_pushvalue(L, name);
      lua_call(L, 1, 1);
      found = lua_isfunction(L, -1);
      if (!found) lua_pop(L, 1);
    }
  }
  if (!found) lua_pushnil(L);
  lua_replace(L, name);
  lua_settop(L, name);
  return 1;
}

void own_code_check_modules(lua_State *L, int index, int argument) {
  lua_Unsigned length = lua_rawlen(L, index), entries = 0;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    luaL_argcheck(L, lua_isinteger(L, -2) && lua_type(L, -1) == LUA_TSTRING && ++entries <= length,
                  argument, "option 'interrupt' must be a boolean or a list of module names");
    lua_pushvalue(L, -1);
    find_loader(L);
    if (lua_isnil(L, -1))
      luaL_argerror(
          L, argument,
          lua_pushfstring(L, "option 'interrupt': module '%s' not found", lua_tostring(L, -2)));
    lua_pop(L, 1);
  }
}

/* Adds the file of the module whose name is on top. One that no longer compiles is left out.
 * [-1, +0, m] */
static void add_module(lua_State *L, OwnCode *own) {
  lua_pushcfunction(L, find_loader);
  lua_insert(L, -2);
  if (lua_pcall(L, 1, 1, 0) == LUA_OK) own_code_add_function(L, own, -1);
  lua_pop(L, 1);
}

void own_code_add_modules(lua_State *L, Loop *loop, OwnCode *own, int index) {
  if (!own->has_modules) {
    lua_newtable(L);
    loop_keep(L, loop, KEPT_OWN_MODULES);
  }
  own->has_modules = true;
  own->last_stranger = NULL;
  for (lua_Integer i = 1; lua_rawgeti(L, index, i) == LUA_TSTRING; i++) {
    lua_pushvalue(L, -1);
    lua_pushboolean(L, true);
    loop_store(L, loop, KEPT_OWN_MODULES);
    add_module(L, own);
  }
  lua_pop(L, 1);
}

/* For the name on top: whether it is a submodule of a name that the program gave, and new. */
static bool is_new_submodule(lua_State *L, Loop *loop) {
  if (lua_type(L, -1) != LUA_TSTRING) return false;
  const char *name = lua_tostring(L, -1);
  bool found = false;
  for (const char *end = name; !found && (end = strpbrk(end, "./")); end++) {
    lua_pushlstring(L, name, (size_t)(end - name));
    loop_lookup(L, loop, KEPT_OWN_MODULES);
    found = lua_toboolean(L, -1);
    lua_pop(L, 1);
  }
  if (!found) return false;
  lua_pushvalue(L, -1);
  bool is_new = loop_lookup(L, loop, KEPT_OWN_MODULES) == LUA_TNIL;
  lua_pop(L, 1);
  return is_new;
}

/* A searcher may load modules itself, so the names are listed before any is looked for. */
static void add_loaded_submodules(lua_State *L, Loop *loop, OwnCode *own) {
  lua_newtable(L);
  int names = lua_gettop(L), count = 0;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  for (lua_pushnil(L); lua_next(L, names + 1);) {
    lua_pop(L, 1);
    if (!is_new_submodule(L, loop)) continue;
    lua_pushvalue(L, -1);
    lua_rawseti(L, names, ++count);
  }
  for (int i = 1; i <= count; i++) {
    lua_rawgeti(L, names, i);
    lua_pushvalue(L, -1);
    lua_pushboolean(L, false);
    loop_store(L, loop, KEPT_OWN_MODULES);
    add_module(L, own);
  }
  lua_settop(L, names - 1);
}

bool own_code_discover(lua_State *L, Loop *loop, OwnCode *own, const lua_Debug *frame) {
  if (own_code_has(own, frame)) return true;
  if (!own->has_modules || own->last_stranger == frame->source) return false;
  add_loaded_submodules(L, loop, own);
  bool found = own_code_has(own, frame);
  if (!found) own->last_stranger = frame->source;
  return found;
}
