/* A threaded host. Eight workers take the state lock and await, two suppliers settle promises
 * without the lock, and the loop thread runs the tasks.
 *
 * Usage: threads orders.lua. The script gets a list of promises of the numbers from 1 up. It
 * defines arrive() and order(number), which return promises. */
#define _POSIX_C_SOURCE 200809L

#include "host.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

enum { WORKERS = 8, SUPPLIERS = 2, ORDERS = 800 };

typedef struct Part {
  evloop_Resolver *resolver;
  int number;
} Part;

static const evloop_Api *ev;
static evloop_Loop *loop;
static Part parts[ORDERS];
static atomic_int next_part, next_order;
static lua_Integer total; /* guarded by the state lock */

static void die(const char *message) {
  fprintf(stderr, "%s\n", message);
  _Exit(EXIT_FAILURE);
}

/* Calls the global at index 1 with the value at 2, and adds what its promise gives to the total. */
static int call_and_await(lua_State *L) {
  lua_getglobal(L, lua_touserdata(L, 1));
  lua_pushvalue(L, 2);
  lua_call(L, 1, 1);
  if (ev->await(L) != LUA_OK) return lua_error(L); /* others have the lock meanwhile */
  total += lua_tointeger(L, 3);
  return 0;
}

static void request(const char *name, int number) {
  lua_State *co = ev->lock(loop);
  if (!co) die("cannot take the lock");
  lua_pushcfunction(co, call_and_await);
  lua_pushlightuserdata(co, (void *)name);
  lua_pushinteger(co, number);
  if (lua_pcall(co, 2, 0, 0) != LUA_OK) report(co);
  ev->unlock(loop, co);
}

static void *work(void *unused) {
  request("arrive", WORKERS);
  for (int number; (number = ++next_order) <= ORDERS;) request("order", number);
  return unused;
}

static int push_part(lua_State *L, void *part) {
  if (L) lua_pushinteger(L, ((Part *)part)->number);
  return 1;
}

/* A part is supplied only once it is on order, so that the workers have to wait. */
static void *supply(void *unused) {
  for (int index; (index = next_part++) < ORDERS;) {
    while (next_order <= index) nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    ev->settle(parts[index].resolver, push_part, &parts[index]);
  }
  return unused;
}

static int set_up(lua_State *L) {
  ev = evloop_api(L);
  loop = ev->attach(L, 0);
  if (luaL_loadfile(L, lua_touserdata(L, 1)) != LUA_OK) return lua_error(L);
  lua_createtable(L, ORDERS, 0);
  for (int index = 0; index < ORDERS; index++) {
    parts[index] = (Part){ev->promise(L), index + 1};
    lua_rawseti(L, -2, index + 1);
  }
  lua_call(L, 1, 0);
  return 0;
}

int main(int argc, char **argv) {
  if (argc != 2) die("usage: threads SCRIPT");
  lua_State *L = luaL_newstate();
  if (!L) die("not enough memory");
  luaL_openlibs(L);
  lua_pushcfunction(L, set_up);
  lua_pushlightuserdata(L, argv[1]);
  if (lua_pcall(L, 1, 0, 0) != LUA_OK) die(luaL_tolstring(L, -1, NULL));

  int error = ev->unlock(loop, NULL);
  pthread_t threads[WORKERS + SUPPLIERS];
  for (int i = 0; i < WORKERS + SUPPLIERS && !error; i++)
    error = pthread_create(&threads[i], NULL, i < WORKERS ? work : supply, NULL);
  if (error) die(strerror(error));
  for (int i = 0; i < WORKERS + SUPPLIERS; i++) pthread_join(threads[i], NULL);

  if (!ev->lock(loop)) die("cannot take the lock");
  printf("the orders add up to %lld\n", (long long)total);
  lua_close(L);
  ev->detach(loop);
  return EXIT_SUCCESS;
}
