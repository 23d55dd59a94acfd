/* Adding a key to a table upsets a traversal of it. So before tasks interrupt a `pairs` loop, its
 * hidden `next` is replaced by an iterator over the keys that were still to come. Values are still
 * read live, and keys that have been removed are skipped. */
#include "background/safepoint.h"

#include <string.h>

/* Where a generic `for` keeps its table and its current key, from its iterator's slot. */
#define TABLE_OFFSET 1
#define KEY_OFFSET (LUA_VERSION_NUM >= 505 ? 3 : 2)

const RegistryKey next_key;

#define LOOP_STATE "(for state)"
#define KEYS_PER_CLOCK_READ 256

#define KEYS lua_upvalueindex(1)
#define POSITION lua_upvalueindex(2)

static int next_noted_key(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_Integer position = lua_tointeger(L, POSITION);
  for (; lua_rawgeti(L, KEYS, ++position) != LUA_TNIL; lua_pop(L, 2)) {
    lua_pushvalue(L, -1);
    if (lua_rawget(L, 1) == LUA_TNIL) continue;
    lua_pushinteger(L, position);
    lua_replace(L, POSITION);
    return 2;
  }
  return 1;
}

/* Stands in for `next` in a loop that is too large to guard, so that its end is not missed. */
static int next_until_end(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 2);
  if (lua_next(L, 1)) return 2;
  safe_points_offer(L);
  return 0;
}

/* Replaces a table and a key with an iterator over the keys after that one. At the deadline it pops
 * them, and returns false. */
static bool make_iterator(lua_State *L, Nanos deadline) {
  lua_newtable(L);
  lua_insert(L, -3);
  for (lua_Integer count = 1; lua_next(L, -2); count++) {
    lua_copy(L, -2, -1);
    lua_rawseti(L, -4, count);
    if (count % KEYS_PER_CLOCK_READ == 0 && clock_now() > deadline) {
      lua_pop(L, 3);
      return false;
    }
  }
  lua_pop(L, 1);
  lua_pushinteger(L, 0);
  lua_pushcclosure(L, next_noted_key, 2);
  return true;
}

const char *frame_push_local(lua_State *L, lua_State *co, const lua_Debug *frame, int slot) {
  const char *name = lua_getlocal(co, frame, slot);
  if (name)
    lua_xmove(co, L, 1);
  else
    lua_pushnil(L);
  return name;
}

static bool guard(lua_State *L, lua_State *co, const lua_Debug *frame, int slot, Nanos deadline) {
  frame_push_local(L, co, frame, slot + TABLE_OFFSET);
  frame_push_local(L, co, frame, slot + KEY_OFFSET);
  if (!lua_istable(L, -2)) {
    lua_pop(L, 2);
    return true;
  }
  bool guarded = make_iterator(L, deadline);
  if (!guarded) lua_pushcfunction(L, next_until_end);
  lua_xmove(L, co, 1);
  lua_setlocal(co, frame, slot);
  return guarded;
}

int pairs_guard(lua_State *L, lua_State *co, const lua_Debug *frame, Nanos deadline) {
  registry_push(L, &next_key);
  const char *name;
  for (int slot = 1; (name = frame_push_local(L, co, frame, slot)); slot++) {
    bool traverses = (lua_rawequal(L, -1, -2) || lua_tocfunction(L, -1) == next_until_end) &&
                     strcmp(name, LOOP_STATE) == 0;
    lua_pop(L, 1);
    if (!traverses) continue;
    if (!guard(L, co, frame, slot, deadline)) {
      lua_pop(L, 1);
      return slot;
    }
    slot += KEY_OFFSET;
  }
  lua_pop(L, 2);
  return 0;
}

bool pairs_goes_on(lua_State *L, const lua_Debug *top, int depth, int slot) {
  lua_Debug frame;
  if (lua_getstack(L, depth, &frame)) return true;
  const char *name = lua_getstack(L, depth - 1, &frame) ? lua_getlocal(L, top, slot) : NULL;
  if (name) lua_pop(L, 1);
  return name && strcmp(name, LOOP_STATE) == 0;
}
