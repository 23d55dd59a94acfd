#include "scheduler/diagnostics/internal_code.h"

bool is_internal_function(lua_State *L, const Loop *loop, int index) {
  if (!lua_iscfunction(L, index) || !lua_getupvalue(L, index, 1)) return false;
  bool owned = lua_touserdata(L, -1) == loop;
  lua_pop(L, 1);
  return owned;
}

/* Sources are told apart by address. The set holds a function of each, which keeps it valid. */
bool is_internal_source(lua_State *L, const Loop *loop, const lua_Debug *frame) {
  slot_push(L, loop, SLOT_INTERNAL_SOURCES);
  bool owned = lua_rawgetp(L, -1, frame->source) != LUA_TNIL;
  lua_pop(L, 2);
  return owned;
}

/* Each of evloop's Lua files that may be on a stack calls this as it loads. */
static int internal_code(lua_State *L) {
  lua_Debug caller;
  if (!lua_getstack(L, 1, &caller)) return 0;
  slot_push(L, loop_of(L), SLOT_INTERNAL_SOURCES);
  lua_getinfo(L, "Sf", &caller);
  if (caller.source[0] == '@') lua_rawsetp(L, -2, caller.source);
  return 0;
}

const luaL_Reg internal_code_functions[] = {{"internal_code", internal_code}, {NULL, NULL}};
