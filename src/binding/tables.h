/* Tables that C code keeps, packs or copies. */
#ifndef EVLOOP_BINDING_TABLES_H
#define EVLOOP_BINDING_TABLES_H

#include "binding/versions.h"

BEGIN_INTERNAL

/* Pushes an empty table. `mode` is its __mode, or NULL. */
void table_push_new(lua_State *L, const char *mode);

/* These set a field of the table on top. [-0, +0, m] */
#define table_set_string(L, name, value) (lua_pushstring(L, value), lua_setfield(L, -2, name))
#define table_set_integer(L, name, value) (lua_pushinteger(L, value), lua_setfield(L, -2, name))

/* The address of a static one names a value in the registry. If that is a table, it is made on
 * first use, with this __mode. */
typedef struct RegistryKey {
  const char *mode;
} RegistryKey;

static inline int registry_push(lua_State *L, const RegistryKey *key) {
  return lua_rawgetp(L, LUA_REGISTRYINDEX, key);
}

/* [-1, +0, m] */
static inline void registry_set(lua_State *L, const RegistryKey *key) {
  lua_rawsetp(L, LUA_REGISTRYINDEX, key);
}

void registry_push_table(lua_State *L, const RegistryKey *key);

/* Replaces the key on top with its value in that table, and returns the type. [-1, +1, -] */
int registry_lookup(lua_State *L, const RegistryKey *table);

/* The same for the key at `index`, which stays. [-0, +1, -] */
static inline int registry_lookup_at(lua_State *L, int index, const RegistryKey *table) {
  lua_pushvalue(L, index);
  return registry_lookup(L, table);
}

/* Pops a key and, above it, its new value. [-2, +0, m] */
void registry_store(lua_State *L, const RegistryKey *table);

/* Makes the value at `from` the nth user value of the userdata at `index`. [-0, +0, -] */
static inline void user_value_copy(lua_State *L, int index, int n, int from) {
  lua_pushvalue(L, from);
  lua_setiuservalue(L, index < 0 ? index - 1 : index, n);
}

/* For a finaliser: has it called again when the collector next finds its object dead, which never
 * happens if the state is closing. [-0, +0, -] */
static inline void finalise_again(lua_State *L) {
  if (lua_getmetatable(L, 1)) lua_setmetatable(L, 1);
}

/* Replaces the top `count` values with a list of them that has an `n`. */
void values_pack(lua_State *L, int count);

/* The same for values that only the next two will see. It allocates once, not three times. */
void values_pack_opaque(lua_State *L, int count);

/* The reverse of either. Returns their number. */
int values_unpack(lua_State *L);

/* The same for only the first value. [-1, +1, -] */
void values_unpack_first(lua_State *L);

/* Copies the table at the absolute `index`, so that the caller may change the original. Pushes a
 * list of its values, and then a list of their keys, or nil if the table is a list: keys 1 to n,
 * where a field `n` allows for holes. Returns n. */
size_t items_push(lua_State *L, int index);

/* Replaces those two lists with a table that has the values under their keys. A list with a hole
 * gets an `n`. */
void items_rebuild(lua_State *L, size_t count);

END_INTERNAL

#endif
