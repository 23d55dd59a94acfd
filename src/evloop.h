/* evloop's C API, for programs that host Lua and for C modules. Valid C99 and C++.
 *
 * It reaches the loaded module through a table of functions, so there is nothing to link:
 *
 *   const evloop_Api *ev = evloop_api(L);
 *
 * A function that takes a lua_State needs the state lock, which whoever runs the main code holds
 * from the start. Those marked "raises" may raise a Lua error, as Lua's own API does. In a
 * build without threads, "any thread" means only the one that runs the state. */
#ifndef EVLOOP_H
#define EVLOOP_H

#ifdef __cplusplus
extern "C" {
#endif

#include <lauxlib.h>
#include <lua.h>

#define EVLOOP_API_VERSION 1
#define EVLOOP_API_KEY "evloop.api" /* in the registry */

/* Flags for `attach`. */
enum {
  EVLOOP_FORBID_SIGNALS = 1,  /* scripts cannot use evloop.signal */
  EVLOOP_FORBID_THREAD = 2,   /* scripts cannot start the loop thread */
  EVLOOP_FORBID_BLOCKING = 4, /* scripts cannot call `run`, or wait outside a task */
  EVLOOP_INTERRUPT = 8,       /* the loop thread may interrupt busy main code, with SIGURG */
  EVLOOP_EXPECT_POSTS = 16,   /* a post may settle any promise, so no wait is a deadlock */
  EVLOOP_GUEST = 32           /* for a C module, which is not the host: changes no setting */
};

/* What `step` returns: any of the first two, or the last. */
enum { EVLOOP_ALIVE = 1, EVLOOP_MORE = 2, EVLOOP_ERROR = -1 };

/* A hold on a state's loop. It stays valid, and harmless, after the state is closed. */
typedef struct evloop_Loop evloop_Loop;

/* The right to settle one promise. It keeps the loop alive, and may outlive the state. */
typedef struct evloop_Resolver evloop_Resolver;

/* Runs in a turn, protected, on an empty stack. It may call Lua and spawn tasks, but not wait. It
 * is called exactly once: with a NULL state, on any thread, if there is nothing left to do but to
 * free the data. */
typedef int (*evloop_Callback)(lua_State *L, void *data);

typedef struct evloop_Api {
  int version;

  /* Sets the flags, and returns a hold to `detach` some time, on any thread. Raises. */
  evloop_Loop *(*attach)(lua_State *L, unsigned flags);
  void (*detach)(evloop_Loop *loop);

  /* One turn that does not block. Once the budget is spent it starts no more tasks; a negative one
   * is no limit. With EVLOOP_ERROR, the error is on top of the stack. */
  int (*step)(evloop_Loop *loop, lua_State *L, double budget_ms);

  /* A descriptor that is readable whenever `step` has work, or -1 in a poll or select build. */
  int (*backend_fd)(evloop_Loop *loop);

  /* Milliseconds until the next timer; 0 if there is work now, and -1 if there is no timer. */
  double (*backend_timeout)(evloop_Loop *loop);

  /* Starts a thread that calls `wake` when `step` has work, and then waits for that step. `wake`
   * must not touch the state. NULL stops the thread. Needs the lock. Returns 0 or an errno value.
   */
  int (*set_wakeup)(evloop_Loop *loop, void (*wake)(void *data), void *data);

  /* Lets go of the lock, and tasks run on the loop thread from then on. `co` is what `lock` gave
   * this thread, or NULL the first time. Not inside a task or a callback. Returns 0, or an errno
   * value with the lock still held. */
  int (*unlock)(evloop_Loop *loop, lua_State *co);

  /* For any thread, after the first `unlock`: takes the lock, and gives a coroutine that is this
   * thread's own until it unlocks. Use it only under lua_pcall. Returns NULL, without the lock, if
   * the state is closed or out of memory. Hold the lock to close the state: other threads' waits
   * then raise "closed", and lua_close waits for those threads to unlock. */
  lua_State *(*lock)(evloop_Loop *loop);

  /* Replaces the value on top with what `await` gives, as lua_pcall would, and lets go of the lock
   * meanwhile if the loop thread runs. Not in a task: a C function there returns the promise. */
  int (*await)(lua_State *L);

  /* For any thread, without the lock. One thread's callbacks run in order, and an error in one is
   * reported as an unobserved failure. Returns 0 if the state is closed or there is no memory; the
   * callback has then been called with NULL. */
  int (*post)(evloop_Loop *loop, evloop_Callback callback, void *data);

  /* Pushes a promise. Raises. */
  evloop_Resolver *(*promise)(lua_State *L);

  /* For any thread, without the lock, once for each resolver, which it frees. The callback pushes
   * the promise's values and returns their number, or raises its error. NULL gives no values. It
   * runs after this thread's earlier posts. */
  void (*settle)(evloop_Resolver *resolver, evloop_Callback callback, void *data);

  /* For any thread: whether the promise has been cancelled, or the state closed. It must still be
   * settled. */
  int (*cancelled)(const evloop_Resolver *resolver);
} evloop_Api;

/* Loads the module if need be. Raises. The table is the same for every state, and lasts. */
static inline const evloop_Api *evloop_api(lua_State *L) {
  if (lua_getfield(L, LUA_REGISTRYINDEX, EVLOOP_API_KEY) == LUA_TNIL) {
    lua_getglobal(L, "require");
    lua_pushliteral(L, "evloop");
    lua_call(L, 1, 0);
    lua_pop(L, 1);
    lua_getfield(L, LUA_REGISTRYINDEX, EVLOOP_API_KEY);
  }
  const evloop_Api *api = (const evloop_Api *)lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (!api || api->version != EVLOOP_API_VERSION)
    luaL_error(L,
               "this code was compiled for version %d of evloop's C API, but the module has "
               "version %d: rebuild it with the module's evloop.h",
               EVLOOP_API_VERSION, api ? api->version : 0);
  return api;
}

/* Only in libevloop.a: puts every evloop module in package.preload, so that none is read from disk.
 * Raises. */
void evloop_preload(lua_State *L);

#ifdef __cplusplus
}
#endif

#endif
