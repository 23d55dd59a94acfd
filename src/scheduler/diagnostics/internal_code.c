/* Telling evloop's Lua code from its user's. Tracebacks leave it out. */
#include "scheduler/diagnostics/diagnostics.h"

static const RegistryKey sources;

/* Sources are told apart by address. The set holds a function of each, which keeps it valid. */
bool is_internal_source(lua_State *L, const lua_Debug *frame) {
  lua_pushlightuserdata(L, (void *)frame->source);
  bool internal = registry_lookup(L, &sources) != LUA_TNIL;
  lua_pop(L, 1);
  return internal;
}

/* Each of evloop's Lua files that may be on a stack calls this as it loads. */
static int internal_code(lua_State *L, Loop *loop) {
  lua_Debug caller;
  if (!lua_getstack(L, 1, &caller)) return 0;
  (void)loop;
  registry_push_table(L, &sources);
  lua_getinfo(L, "Sf", &caller);
  if (caller.source[0] == '@') lua_rawsetp(L, -2, caller.source);
  return 0;
}

INTERNAL const Function internal_code_functions[] = {{"internal_code", internal_code, ALWAYS}, {0}};
