#include "background/stack_check.h"

#include "platform/array.h"

#include <lualib.h>
#include <stdlib.h>
#include <string.h>

#define STRIPPED "=?"

static const RegistryKey own_modules_key;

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

/* Modules. The table own_modules_key has `true` for each name that the program gave, and `false`
 * for each submodule whose file is known. */

/* Replaces a module's name with the function that would load it, or nil. [-1, +1, e] */
static void find_loader(lua_State *L, bool runs_lua) {
  int name = lua_gettop(L);
  lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  bool found = false;
  if (lua_getfield(L, -1, LUA_LOADLIBNAME) == LUA_TTABLE &&
      lua_getfield(L, -1, "searchers") == LUA_TTABLE) {
    for (int i = 1, searchers = lua_gettop(L); !found && lua_rawgeti(L, searchers, i); i++) {
      if (runs_lua || lua_iscfunction(L, -1)) {
        lua_pushvalue(L, name);
        found = lua_pcall(L, 1, 1, 0) == LUA_OK && lua_isfunction(L, -1);
      }
      if (!found) lua_pop(L, 1);
    }
  }
  if (!found) lua_pushnil(L);
  lua_replace(L, name);
  lua_settop(L, name);
}

void own_code_check_modules(lua_State *L, int index, int argument) {
  lua_Unsigned length = lua_rawlen(L, index), entries = 0;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    luaL_argcheck(L, lua_isinteger(L, -2) && lua_type(L, -1) == LUA_TSTRING && ++entries <= length,
                  argument, "option 'interrupt' must be a boolean or a list of module names");
    lua_pushvalue(L, -1);
    find_loader(L, true);
    if (lua_isnil(L, -1))
      luaL_argerror(
          L, argument,
          lua_pushfstring(L, "option 'interrupt': module '%s' not found", lua_tostring(L, -2)));
    lua_pop(L, 1);
  }
}

void own_code_add_modules(lua_State *L, OwnCode *own, int index) {
  if (!own->has_modules) {
    lua_newtable(L);
    registry_set(L, &own_modules_key);
  }
  own->has_modules = true;
  for (lua_Integer i = 1; lua_rawgeti(L, index, i) == LUA_TSTRING; i++) {
    lua_pushvalue(L, -1);
    lua_pushboolean(L, true);
    registry_store(L, &own_modules_key);
    find_loader(L, true);
    own_code_add_function(L, own, -1);
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

/* For the name on top: whether it is a submodule of a name that the program gave, and new. */
static bool is_new_submodule(lua_State *L) {
  if (lua_type(L, -1) != LUA_TSTRING) return false;
  const char *name = lua_tostring(L, -1);
  bool found = false;
  for (const char *end = name; !found && (end = strpbrk(end, "./")); end++) {
    lua_pushlstring(L, name, (size_t)(end - name));
    registry_lookup(L, &own_modules_key);
    found = lua_toboolean(L, -1);
    lua_pop(L, 1);
  }
  if (!found) return false;
  bool is_new = registry_lookup_at(L, -1, &own_modules_key) == LUA_TNIL;
  lua_pop(L, 1);
  return is_new;
}

/* A searcher that is written in Lua names a chunk after its module, or after the module's path. */
static bool is_named_after(lua_State *L, const lua_Debug *frame, const char *module) {
  bool named = frame->source[0] == '@' || frame->source[0] == '=';
  const char *found = named ? strstr(luaL_gsub(L, frame->source, "/", "."), module) : NULL;
  return found && (found[strlen(module)] == '.' || found[strlen(module)] == '\0');
}

/* The submodule's name is on top. [-0, +0, m] */
static void add_submodule(lua_State *L, OwnCode *own, const lua_Debug *frame) {
  int name = lua_gettop(L);
  lua_pushvalue(L, name);
  find_loader(L, false);
  bool found = lua_isfunction(L, -1);
  own_code_add_function(L, own, -1);
  if (!found && (found = is_named_after(L, frame, lua_tostring(L, name))))
    own_code_add(L, own, frame);
  lua_settop(L, name);
  if (!found) return;
  lua_pushvalue(L, name);
  lua_pushboolean(L, false);
  registry_store(L, &own_modules_key);
}

bool own_code_discover(lua_State *L, OwnCode *own, const lua_Debug *frame) {
  if (own_code_has(own, frame)) return true;
  if (!own->has_modules) return false;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  for (lua_pushnil(L); lua_next(L, -2);) {
    lua_pop(L, 1);
    if (is_new_submodule(L)) add_submodule(L, own, frame);
  }
  lua_pop(L, 1);
  return own_code_has(own, frame);
}
