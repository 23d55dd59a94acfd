/* The state lock in the hands of a host's threads. Two threads that are parked on one lua_State
 * would corrupt it, so each gets a coroutine of its own. */
#include "embed/host.h"

#include <errno.h>

static const void *this_thread(void) { return (const void *)thread_identity(); }

/* A thread that unlocked in the middle of a call has one already. */
static int take_coroutine(lua_State *L) {
  const Host *host = lua_touserdata(L, 1);
  lua_settop(L, 1);
  lua_rawgeti(L, LUA_REGISTRYINDEX, host->coroutines);
  if (lua_rawgetp(L, 2, this_thread()) != LUA_TNIL) return 1;
  lua_Integer spare = (lua_Integer)lua_rawlen(L, 2);
  if (spare > 0) {
    lua_rawgeti(L, 2, spare);
    lua_pushnil(L);
    lua_rawseti(L, 2, spare);
  } else {
    lua_newthread(L);
  }
  lua_pushvalue(L, -1);
  lua_rawsetp(L, 2, this_thread());
  return 1;
}

static int return_coroutine(lua_State *L) {
  const Host *host = lua_touserdata(L, 1);
  lua_State *co = lua_touserdata(L, 2);
  lua_rawgeti(L, LUA_REGISTRYINDEX, host->coroutines);
  lua_rawgetp(L, 3, this_thread());
  lua_Debug frame;
  if (lua_tothread(L, 4) != co || lua_getstack(co, 0, &frame)) return 0;
  lua_settop(co, 0);
  lua_pushnil(L);
  lua_rawsetp(L, 3, this_thread());
  lua_rawseti(L, 3, (lua_Integer)lua_rawlen(L, 3) + 1);
  return 0;
}

static int start_thread(lua_State *L) {
  Host *host = lua_touserdata(L, 1);
  int error = background_share(L, host->loop);
  if (!error) host->background = background_retain(background_of(host->loop));
  *(int *)lua_touserdata(L, 2) = error;
  return 0;
}

/* Calls the function on the loop's own coroutine, which is idle whenever the lock changes hands.
 * Returns the coroutine that it gives, or NULL. */
static lua_State *call_protected(Host *host, lua_CFunction function, void *argument) {
  lua_State *L = loop_state(host->loop);
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, host);
  lua_pushlightuserdata(L, argument);
  lua_State *co = lua_pcall(L, 2, 1, 0) == LUA_OK ? lua_tothread(L, -1) : NULL;
  lua_pop(L, 1);
  return co;
}

int host_unlock(Host *host, lua_State *co) {
  Loop *loop = host_loop(host);
  if (loop && background_of(loop) && background_of(loop)->closed) { /* back to the closing thread */
    background_unlock(background_of(loop));
    return 0;
  }
  if (!loop || !loop_is_open(loop)) return EBADF;
  if (loop_runner(loop) != MAIN_CODE || loop_driver(loop)->wakeup_thread ||
      loop_in_finaliser(loop_state(loop), loop))
    return EBUSY;
  if (!background_is_shared(loop)) {
    int error = ENOMEM;
    call_protected(host, start_thread, &error);
    if (error) return error;
  }
  if (co) call_protected(host, return_coroutine, co);
  shutdown_stay_first(loop_state(loop), loop);
  background_unlock(background_of(loop));
  return 0;
}

lua_State *host_lock(Host *host) {
  Background *background = host->background;
  if (!background || host_forked(host) || !background_lock(background)) return NULL;
  Loop *loop = host->loop;
  lua_State *co = call_protected(host, take_coroutine, NULL);
  if (!co)
    background_unlock(background);
  else if (loop_driver(loop)->follow)
    loop_driver(loop)->follow(co, loop);
  return co;
}
