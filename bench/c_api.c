/* The C side of operations/c_api.lua: the Lua module `bench.c_api`. */
#define _POSIX_C_SOURCE 200809L

#include <evloop.h>

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>

static const evloop_Api *ev;
static evloop_Loop *loop;

static int steps(lua_State *L) {
  for (lua_Integer left = luaL_checkinteger(L, 1); left > 0; left--)
    if (ev->step(loop, L, -1) == EVLOOP_ERROR) return lua_error(L);
  return 0;
}

static int await(lua_State *L) { return ev->await(L) == LUA_OK ? 0 : lua_error(L); }

static int settled_here(lua_State *L) {
  ev->settle(ev->promise(L), NULL, NULL);
  return 1;
}

static int do_nothing(lua_State *L, void *data) {
  (void)L, (void)data;
  return 0;
}

static int posts(lua_State *L) {
  for (lua_Integer left = luaL_checkinteger(L, 1); left > 0; left--)
    ev->post(loop, do_nothing, NULL);
  return 0;
}

static int relock(lua_State *L) {
  lua_State *co = NULL;
  for (lua_Integer left = luaL_checkinteger(L, 1); left > 0; left--) {
    if (ev->unlock(loop, co)) return luaL_error(L, "cannot unlock");
    co = ev->lock(loop);
  }
  return 0;
}

/* The settler does not sleep, so that only the loop's side of the wake-up is timed. */

static pthread_t settler;
static evloop_Resolver *_Atomic handed_over;
static atomic_bool stopping;

static void *settle_all(void *unused) {
  for (; !stopping; sched_yield())
    if (handed_over) ev->settle(atomic_exchange(&handed_over, NULL), NULL, NULL);
  return unused;
}

static int start_settler(lua_State *L) {
  stopping = false;
  return pthread_create(&settler, NULL, settle_all, NULL) ? luaL_error(L, "no thread") : 0;
}

static int stop_settler(lua_State *L) {
  stopping = true;
  return pthread_join(settler, NULL) ? luaL_error(L, "no thread") : 0;
}

static int settled_there(lua_State *L) {
  handed_over = ev->promise(L);
  return 1;
}

int luaopen_bench_c_api(lua_State *L) {
  static const luaL_Reg functions[] = {{"steps", steps},
                                       {"await", await},
                                       {"settled_here", settled_here},
                                       {"settled_there", settled_there},
                                       {"start_settler", start_settler},
                                       {"stop_settler", stop_settler},
                                       {"posts", posts},
                                       {"relock", relock},
                                       {NULL, NULL}};
  ev = evloop_api(L);
  loop = ev->attach(L, EVLOOP_GUEST);
  luaL_newlib(L, functions);
  return 1;
}
