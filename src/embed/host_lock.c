/* The state lock in the hands of a host's threads. Two threads that are parked on one lua_State
 * would corrupt it, so each gets a coroutine of its own. */
#include "embed/host.h"

#include "scheduler/shutdown.h"

#include <errno.h>

static int take_coroutine(lua_State *L) {
  const Host *host = lua_touserdata(L, 1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, host->coroutines);
  lua_Integer spare = (lua_Integer)lua_rawlen(L, 2);
  if (spare > 0) {
    lua_rawgeti(L, 2, spare);
    lua_pushnil(L);
    lua_rawseti(L, 2, spare);
  } else {
    lua_newthread(L);
    lua_pushvalue(L, -1);
    lua_pushboolean(L, true);
    lua_rawset(L, 2);
  }
  return 1;
}

static int return_coroutine(lua_State *L) {
  const Host *host = lua_touserdata(L, 1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, host->coroutines);
  lua_pushvalue(L, 2);
  if (lua_rawget(L, 3) == LUA_TNIL) return 0;
  lua_settop(lua_tothread(L, 2), 0);
  lua_pushvalue(L, 2);
  lua_rawseti(L, 3, (lua_Integer)lua_rawlen(L, 3) + 1);
  return 0;
}

static int start_thread(lua_State *L) {
  Loop *loop = ((Host *)lua_touserdata(L, 1))->loop;
  lua_pushinteger(L, background_share(L, loop));
  return 1;
}

/* Calls the function on the loop's own coroutine, which is idle whenever the lock changes hands.
 * Its arguments are the host and `co`. One value is left there: its result, or the error. */
static bool attempt(Host *host, lua_CFunction function, lua_State *co) {
  lua_State *L = host->loop->co;
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, host);
  if (co) {
    lua_pushthread(co);
    lua_xmove(co, L, 1);
  }
  return lua_pcall(L, co ? 2 : 1, 1, 0) == LUA_OK;
}

int host_unlock(Host *host, lua_State *co) {
  Loop *loop = host_loop(host);
  if (!loop || loop->phase != LOOP_OPEN) return EBADF;
  if (loop->current || loop->turning || loop->lookout || in_finaliser(loop->co)) return EBUSY;
  if (!loop->shared) {
    int error = attempt(host, start_thread, NULL) ? (int)lua_tointeger(loop->co, -1) : ENOMEM;
    lua_pop(loop->co, 1);
    if (error) return error;
  }
  /* One that is in the middle of a call belongs to a thread that will come back to it. */
  lua_Debug frame;
  if (co && !lua_getstack(co, 0, &frame) && lua_checkstack(co, 1)) {
    attempt(host, return_coroutine, co);
    lua_pop(loop->co, 1);
  }
  shutdown_stay_first(loop->co, loop);
  background_unlock(loop->background);
  return 0;
}

lua_State *host_lock(Host *host) {
  Loop *loop = host->loop;
  if (!loop || loop_forked(loop)) return NULL;
  background_lock(loop->background);
  lua_State *co = attempt(host, take_coroutine, NULL) ? lua_tothread(loop->co, -1) : NULL;
  lua_pop(loop->co, 1);
  if (!co)
    background_unlock(loop->background);
  else if (loop->driver.follow)
    loop->driver.follow(co, loop);
  return co;
}
