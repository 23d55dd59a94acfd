/* Semaphores and mutexes. A permit is an object that gives itself back when it is closed. */
#include "scheduler/operation.h"

typedef struct Semaphore {
  WaitQueue acquirers;
  lua_Integer free;
} Semaphore;

/* Its user value is its semaphore. */
typedef struct Permit {
  Semaphore *semaphore; /* NULL once it is released */
} Permit;

static const Class permit_class, semaphore_class;

static void give_up(lua_State *L, Loop *loop, Permit *permit) {
  Semaphore *semaphore = permit->semaphore;
  permit->semaphore = NULL;
  semaphore->free++;
  wait_queue_serve(L, loop, &semaphore->acquirers);
}

static int release(lua_State *L, Loop *loop) {
  Permit *permit = object_check(L, loop, 1, &permit_class);
  if (!permit->semaphore) return luaL_error(L, "this permit has been released already");
  give_up(L, loop, permit);
  return 0;
}

static int close_permit(lua_State *L, Loop *loop) {
  Permit *permit = object_check(L, loop, 1, &permit_class);
  if (permit->semaphore) give_up(L, loop, permit);
  return 0;
}

static bool serve(lua_State *L, Loop *loop, Request *request) {
  Semaphore *semaphore = CONTAINER_OF(request->queue, Semaphore, acquirers);
  if (semaphore->free == 0) return false;
  Permit *permit = object_new(L, loop, &permit_class, sizeof *permit, 1);
  user_value_copy(L, -1, 1, -3);
  permit->semaphore = semaphore;
  semaphore->free--;
  return promise_fulfil(L, loop, &request->promise, 1);
}

static int acquire(lua_State *L, Loop *loop) {
  static const Kind kind = REQUEST_KIND("acquire", 0);
  Semaphore *semaphore = object_check(L, loop, 1, &semaphore_class);
  request_new(L, loop, &kind, sizeof(Request), &semaphore->acquirers);
  return 1;
}

static const Function permit_methods[] = {
    {"release", release, MUTATES}, {"__close", close_permit, MUTATES}, {0}};
static const Class permit_class = {.name = "permit", .methods = permit_methods};

static const Function semaphore_methods[] = {{"acquire", acquire, READS}, {0}};
static const Class semaphore_class = {.name = "semaphore", .methods = semaphore_methods};

static int push_semaphore(lua_State *L, Loop *loop, const WaitQueueKind *kind, lua_Integer count) {
  Semaphore *semaphore = object_new(L, loop, &semaphore_class, sizeof *semaphore, 0);
  *semaphore = (Semaphore){.acquirers.kind = kind, .free = count};
  return 1;
}

static int new_semaphore(lua_State *L, Loop *loop) {
  static const WaitQueueKind kind = {.source = "semaphore", .serve = serve};
  return push_semaphore(L, loop, &kind, check_in_range(L, 1, "the count", 1, LUA_MAXINTEGER));
}

static int new_mutex(lua_State *L, Loop *loop) {
  static const WaitQueueKind kind = {.source = "mutex", .serve = serve};
  return push_semaphore(L, loop, &kind, 1);
}

INTERNAL const Function semaphore_functions[] = {
    {"semaphore", new_semaphore, READS}, {"mutex", new_mutex, READS}, {0}};
