/* The arguments and errors that channels between tasks and between threads have in common. */
#ifndef EVLOOP_BINDING_CHANNELS_H
#define EVLOOP_BINDING_CHANNELS_H

#include "binding/errors.h"
#include "binding/options.h"

static inline lua_Integer opt_channel_capacity(lua_State *L, int argument) {
  if (lua_isnoneornil(L, argument)) return LUA_MAXINTEGER;
  return check_in_range(L, argument, "the capacity", 0, LUA_MAXINTEGER);
}

/* Drops any later arguments. */
static inline void check_channel_message(lua_State *L, int argument) {
  luaL_argcheck(L, !lua_isnoneornil(L, argument), argument,
                "cannot send nil: it stands for a closed channel");
  lua_settop(L, argument);
}

static inline void error_push_channel_closed(lua_State *L) {
  error_push(L, "closed", "cannot send: the channel is closed");
}

#endif
