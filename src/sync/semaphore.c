#include "sync/semaphore.h"

#include "binding/options.h"
#include "scheduler/core/wait_queue.h"
#include "scheduler/lifecycle/class.h"

typedef struct Semaphore {
  WaitQueue acquirers;
  lua_Integer free;
} Semaphore;

/* Its user value is its semaphore. */
typedef struct Permit {
  Semaphore *semaphore; /* NULL once it is released */
} Permit;

static const Class permit_class, semaphore_class;

static Semaphore *hand_in(Permit *permit) {
  Semaphore *semaphore = permit->semaphore;
  permit->semaphore = NULL;
  semaphore->free++;
  return semaphore;
}

static void give_up(lua_State *L, Loop *loop, Permit *permit) {
  wait_queue_serve(L, loop, &hand_in(permit)->acquirers);
}

static int release(lua_State *L) {
  Loop *loop = loop_enter(L);
  Permit *permit = object_check(L, loop, 1, &permit_class);
  if (!permit->semaphore) return luaL_error(L, "this permit has been released already");
  give_up(L, loop, permit);
  return 0;
}

static int close_permit(lua_State *L) {
  Loop *loop = loop_enter(L);
  Permit *permit = object_check(L, loop, 1, &permit_class);
  if (permit->semaphore) give_up(L, loop, permit);
  return 0;
}

static bool take(lua_State *L, Loop *loop, Request *request) {
  Semaphore *semaphore = CONTAINER_OF(request->queue, Semaphore, acquirers);
  if (semaphore->free == 0) return false;
  Permit *permit = object_new(L, loop, &permit_class, sizeof *permit, 1);
  if (!wait_queue_is_first(request) || !request->queue->wanted) return true;
  lua_pushvalue(L, -3);
  lua_setiuservalue(L, -2, 1);
  permit->semaphore = semaphore;
  semaphore->free--;
  return promise_fulfil(L, loop, &request->promise, 1);
}

static void put_back(lua_State *L, Loop *loop, WaitQueue *queue) {
  (void)loop, (void)queue;
  Permit *permit = lua_touserdata(L, -1);
  if (permit->semaphore) hand_in(permit);
  lua_pop(L, 1);
}

static int acquire(lua_State *L) {
  static const Kind kind = REQUEST_KIND("acquire", 0);
  Loop *loop = loop_enter(L);
  Semaphore *semaphore = object_check(L, loop, 1, &semaphore_class);
  request_new(L, loop, &kind, sizeof(Request), &semaphore->acquirers);
  return 1;
}

static const luaL_Reg permit_methods[] = {{"release", release}, {NULL, NULL}};
static const luaL_Reg permit_metamethods[] = {{"__close", close_permit}, {NULL, NULL}};
static const Class permit_class = {"permit", permit_methods, permit_metamethods};

static const luaL_Reg semaphore_methods[] = {{"acquire", acquire}, {NULL, NULL}};
static const Class semaphore_class = {"semaphore", semaphore_methods, NULL};

static int push_semaphore(lua_State *L, const WaitQueueKind *rule, lua_Integer count) {
  Semaphore *semaphore = object_new(L, loop_enter(L), &semaphore_class, sizeof *semaphore, 0);
  *semaphore = (Semaphore){.acquirers.rule = rule, .free = count};
  return 1;
}

static int new_semaphore(lua_State *L) {
  static const WaitQueueKind rule = {.source = "semaphore", .take = take, .put_back = put_back};
  return push_semaphore(L, &rule, check_in_range(L, 1, "the count", 1, LUA_MAXINTEGER));
}

static int new_mutex(lua_State *L) {
  static const WaitQueueKind rule = {.source = "mutex", .take = take, .put_back = put_back};
  return push_semaphore(L, &rule, 1);
}

const luaL_Reg semaphore_functions[] = {
    {"semaphore", new_semaphore}, {"mutex", new_mutex}, {NULL, NULL}};
