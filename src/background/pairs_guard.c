#include "background/pairs_guard.h"

#include <string.h>

/* Where a generic `for` keeps its table and its current key, from its iterator's slot. */
#define TABLE_OFFSET 1
#define KEY_OFFSET (LUA_VERSION_NUM >= 505 ? 3 : 2)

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

/* Replaces a table and a key with an iterator over the keys after that one. */
static void make_iterator(lua_State *L) {
  lua_newtable(L);
  lua_insert(L, -3);
  for (lua_Integer count = 1; lua_next(L, -2); count++) {
    lua_copy(L, -2, -1);
    lua_rawseti(L, -4, count);
  }
  lua_pop(L, 1);
  lua_pushinteger(L, 0);
  lua_pushcclosure(L, next_noted_key, 2);
}

const char *frame_push_local(lua_State *L, lua_State *co, const lua_Debug *frame, int slot) {
  const char *name = lua_getlocal(co, frame, slot);
  if (name)
    lua_xmove(co, L, 1);
  else
    lua_pushnil(L);
  return name;
}

static void guard(lua_State *L, lua_State *co, const lua_Debug *frame, int slot) {
  frame_push_local(L, co, frame, slot + TABLE_OFFSET);
  frame_push_local(L, co, frame, slot + KEY_OFFSET);
  if (!lua_istable(L, -2)) {
    lua_pop(L, 2);
    return;
  }
  make_iterator(L);
  lua_xmove(L, co, 1);
  lua_setlocal(co, frame, slot);
}

void pairs_guard(lua_State *L, Loop *loop, lua_State *co, const lua_Debug *frame) {
  loop_push(L, loop, KEPT_NEXT);
  const char *name;
  for (int slot = 1; (name = frame_push_local(L, co, frame, slot)); slot++) {
    bool traverses = lua_rawequal(L, -1, -2) && strcmp(name, "(for state)") == 0;
    lua_pop(L, 1);
    if (!traverses) continue;
    guard(L, co, frame, slot);
    slot += KEY_OFFSET;
  }
  lua_pop(L, 2);
}
