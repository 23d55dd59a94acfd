#include "scheduler/core/idle.h"

#include "scheduler/core/promise.h"

typedef struct Idler {
  Promise promise;
  Link link;
} Idler;

void idle_fire(lua_State *L, Loop *loop) {
  if (loop->ready || loop->yielded || loop->ticks) return;
  promise_fulfil(L, loop, &CONTAINER_OF(loop->idlers, Idler, link)->promise, 0);
}

static void wanted(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  Link *link = &((Idler *)promise)->link;
  if (!link_in_use(link)) list_append(&loop->idlers, link);
  reactor_expect(&loop->reactor, AT_ONCE);
}

static void stop(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  list_discard(&loop->idlers, &((Idler *)promise)->link);
}

static int idle(lua_State *L) {
  static const Kind kind = {.name = "idle time",
                            .flags = PASSIVE | EXTERNAL | CLOCKED,
                            .on_wait = wanted,
                            .on_abandon = stop,
                            .on_settle = stop};
  Idler *idler = promise_new(L, loop_enter(L), &kind, sizeof *idler, 1);
  idler->link = (Link){0};
  return 1;
}

const luaL_Reg idle_functions[] = {{"idle", idle}, {NULL, NULL}};
