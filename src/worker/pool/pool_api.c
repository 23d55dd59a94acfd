/* A pool as Lua code sees it. The object holds the pool, and so does the loop until the workers
 * have ended. */
#include "worker/pool/worker_pool.h"

#include <stdlib.h>

#define MAX_THREADS 1024

static void closer_settled(lua_State *L, Loop *loop, Promise *promise) {
  (void)L, (void)loop;
  list_discard(&((Closer *)promise)->pool->closers, &((Closer *)promise)->link);
}

/* Takes whether to kill it, and returns a promise of its end. */
static int end_pool(lua_State *L, Loop *loop) {
  static const Kind kind = {
      .name = "worker's end", .traits = UNDER_WAY, .on_settle = closer_settled};
  bool kill = lua_toboolean(L, 2);
  Closer *closer = promise_new(L, loop, &kind, sizeof *closer, 1);
  WorkerPool *pool = worker_pool_check(L, loop);
  closer->pool = pool;
  closer->link = (Link){0};
  promise_pin(L, loop, &closer->promise, -1);
  if (!pool->loop) {
    promise_fulfil(L, loop, &closer->promise, 0);
    return 1;
  }
  list_append(&pool->closers, &closer->link);
  worker_pool_end(L, loop, pool, kill);
  return 1;
}

/* Without threads. Returns whether there is work left, and whether it can go on at once. */
static int step_pool(lua_State *L, Loop *loop) {
  WorkerPool *pool = worker_pool_check(L, loop);
  bool more = false;
  if (!HAS_THREADS) {
    LIST_EACH(link, pool->workers) more |= worker_thread_step(worker_of(link));
  }
  lua_pushboolean(L, pool->unfinished || pool->closers);
  lua_pushboolean(L, more);
  return 2;
}

static int collect(lua_State *L, Loop *loop) {
  WorkerPool **holder = object_check(L, loop, 1, &worker_pool_class);
  if (!*holder || loop_forked(loop)) return 0;
  WorkerPool *pool = *holder;
  *holder = NULL;
  worker_pool_disown(pool);
  return 0;
}

static const Function methods[] = {{"unfinished", job_list_unfinished, READS},
                                   {"finish", end_pool, MUTATES},
                                   {"step", step_pool, MUTATES},
                                   {0}};
static const Function metamethods[] = {{"__gc", collect, COLLECTS}, {0}};
const Class worker_pool_class = {"worker", methods, metamethods};

WorkerPool *worker_pool_check(lua_State *L, Loop *loop) {
  WorkerPool **holder = object_check(L, loop, 1, &worker_pool_class);
  if (!*holder) worker_refuse(L);
  return *holder;
}

/* Takes the size of a pool or nil, the two tables of their environment, and the values for
 * `worker_init`. */
static int new_pool(lua_State *L, Loop *loop) {
  bool replaces_stuck = !lua_isnoneornil(L, 1);
  int size =
      !replaces_stuck ? 1 : (int)check_in_range(L, 1, "the number of threads", 1, MAX_THREADS);
  luaL_checktype(L, 2, LUA_TTABLE);
  luaL_checktype(L, 3, LUA_TTABLE);
  int count = lua_gettop(L) - 3;
  loop_check_open(L, loop);
  WorkerPool **holder = object_new(L, loop, &worker_pool_class, sizeof *holder, 2);
  WorkerPool *pool = *holder = calloc(1, sizeof *pool);
  if (!pool) raise_no_memory(L);
  worker_pool_init(pool, loop, size, replaces_stuck);
  pool->environment = message_pack(L, loop, (Packing){2, 2, .by_address = true, .noun = "package"});
  pool->init = message_pack(L, loop, (Packing){4, count, .noun = "init"});
  worker_pool_start(L, loop, pool);
  return 1;
}

static int can_copy_loader(lua_State *L, Loop *loop) {
  message_free(message_pack(L, loop, (Packing){1, 1, .by_address = true, .noun = "a loader"}));
  return 0;
}

static int cores(lua_State *L, Loop *loop) {
  (void)loop;
  lua_pushinteger(L, thread_cores());
  return 1;
}

INTERNAL const Function worker_pool_functions[] = {{"worker_pool", new_pool, READS},
                                                   {"check_loader", can_copy_loader, READS},
                                                   {"cores", cores, ALWAYS},
                                                   {0}};
