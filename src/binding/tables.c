#include "binding/tables.h"

void table_push_new(lua_State *L, const char *mode) {
  lua_newtable(L);
  if (!mode) return;
  lua_createtable(L, 0, 1);
  table_set_string(L, "__mode", mode);
  lua_setmetatable(L, -2);
}

void registry_push_table(lua_State *L, const RegistryKey *key) {
  if (registry_push(L, key) == LUA_TTABLE) return;
  lua_pop(L, 1);
  table_push_new(L, key->mode);
  lua_pushvalue(L, -1);
  registry_set(L, key);
}

int registry_lookup(lua_State *L, const RegistryKey *table) {
  if (registry_push(L, table) == LUA_TTABLE) {
    lua_insert(L, -2);
    lua_rawget(L, -2);
  }
  lua_remove(L, -2);
  return lua_type(L, -1);
}

void registry_store(lua_State *L, const RegistryKey *table) {
  registry_push_table(L, table);
  lua_insert(L, -3);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

void values_pack(lua_State *L, int count) {
  lua_createtable(L, count, 1);
  lua_insert(L, -count - 1);
  for (int i = count; i > 0; i--) lua_rawseti(L, -i - 1, i);
  table_set_integer(L, "n", count);
}

/* So many fit in the user values of a userdata, whose size is their number. */
#define MAX_OPAQUE_VALUES 8

void values_pack_opaque(lua_State *L, int count) {
  if (count > MAX_OPAQUE_VALUES) {
    values_pack(L, count);
    return;
  }
  lua_newuserdatauv(L, (size_t)count, count);
  lua_insert(L, -count - 1);
  for (int i = count; i > 0; i--) lua_setiuservalue(L, -i - 1, i);
}

static int unpack_opaque(lua_State *L) {
  int count = (int)lua_rawlen(L, -1);
  luaL_checkstack(L, count + LUA_MINSTACK, NULL);
  for (int i = 1; i <= count; i++) lua_getiuservalue(L, -i, i);
  lua_remove(L, -count - 1);
  return count;
}

int values_unpack(lua_State *L) {
  if (!lua_istable(L, -1)) return unpack_opaque(L);
  lua_getfield(L, -1, "n");
  int count = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  luaL_checkstack(L, count + LUA_MINSTACK, "too many values in a promise");
  for (int i = 1; i <= count; i++) lua_rawgeti(L, -i, i);
  lua_remove(L, -count - 1);
  return count;
}

void values_unpack_first(lua_State *L) {
  if (lua_istable(L, -1))
    lua_rawgeti(L, -1, 1);
  else
    lua_getiuservalue(L, -1, 1);
  lua_replace(L, -2);
}

/* What table.pack can make. A larger `n` is a key like any other. */
#define LONGEST_PACK 1000000

/* Returns the length of the table as a list, or -1 for a map; and the number of its entries. */
static lua_Integer measure(lua_State *L, int index, int *entries) {
  lua_Integer highest = 0, in_list = 0;
  *entries = 0;
  for (lua_pushnil(L); lua_next(L, index); ++*entries) {
    lua_pop(L, 1);
    lua_Integer key = lua_isinteger(L, -1) ? lua_tointeger(L, -1) : 0;
    in_list += key > 0;
    if (key > highest) highest = key;
  }
  if (in_list == *entries) return highest == in_list ? highest : -1;
  lua_pushliteral(L, "n");
  lua_rawget(L, index);
  lua_Integer n = lua_isinteger(L, -1) ? lua_tointeger(L, -1) : -1;
  lua_pop(L, 1);
  return in_list + 1 == *entries && highest <= n && n <= LONGEST_PACK ? n : -1;
}

size_t items_push(lua_State *L, int index) {
  int entries;
  lua_Integer count = measure(L, index, &entries);
  lua_createtable(L, count < 0 ? entries : (int)count, 0);
  if (count >= 0) {
    for (lua_Integer i = 1; i <= count; i++) {
      lua_rawgeti(L, index, i);
      lua_rawseti(L, -2, i);
    }
    lua_pushnil(L);
    return (size_t)count;
  }
  lua_createtable(L, entries, 0);
  count = 0;
  for (lua_pushnil(L); lua_next(L, index);) {
    lua_rawseti(L, -4, ++count);
    lua_pushvalue(L, -1);
    lua_rawseti(L, -3, count);
  }
  return (size_t)count;
}

static void mark_holes(lua_State *L, lua_Integer count) {
  for (lua_Integer i = 1; i <= count; i++) {
    int type = lua_rawgeti(L, -1, i);
    lua_pop(L, 1);
    if (type != LUA_TNIL) continue;
    table_set_integer(L, "n", count);
    return;
  }
}

void items_rebuild(lua_State *L, size_t count) {
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    mark_holes(L, (lua_Integer)count);
    return;
  }
  lua_createtable(L, 0, (int)count);
  for (lua_Integer i = 1; i <= (lua_Integer)count; i++) {
    lua_rawgeti(L, -2, i);
    lua_rawgeti(L, -4, i);
    lua_rawset(L, -3);
  }
  lua_replace(L, -3);
  lua_pop(L, 1);
}
