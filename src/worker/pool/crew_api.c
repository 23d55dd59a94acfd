/* A crew as Lua code sees it. The object holds the crew, and so does the loop until the members
 * have ended. */
#include "worker/pool/crew.h"

#include "worker/worker_api.h"

#include <stdlib.h>

#define MAX_MEMBERS 1024

static void closer_settled(lua_State *L, Loop *loop, Promise *promise) {
  (void)L, (void)loop;
  list_discard(&((Closer *)promise)->crew->closers, &((Closer *)promise)->link);
}

/* Takes whether to kill it, and returns a promise of its end. */
static int end_crew(lua_State *L, Loop *loop) {
  static const Kind kind = {
      .name = "worker's end", .traits = UNDER_WAY, .on_settle = closer_settled};
  bool kill = lua_toboolean(L, 2);
  Closer *closer = promise_new(L, loop, &kind, sizeof *closer, 1);
  Crew *crew = crew_check(L, loop);
  closer->crew = crew;
  closer->link = (Link){0};
  promise_pin(L, loop, &closer->promise, -1);
  if (!crew->loop) {
    promise_fulfil(L, loop, &closer->promise, 0);
    return 1;
  }
  list_append(&crew->closers, &closer->link);
  crew_end(L, loop, crew, kill);
  return 1;
}

/* Without threads. Returns whether there is work left, and whether it can go on at once. */
static int step_crew(lua_State *L, Loop *loop) {
  Crew *crew = crew_check(L, loop);
  bool more = false;
  if (!HAS_THREADS) {
    LIST_EACH(link, crew->members) more |= member_step(member_of(link));
  }
  lua_pushboolean(L, crew->unfinished || crew->closers);
  lua_pushboolean(L, more);
  return 2;
}

static int collect(lua_State *L, Loop *loop) {
  Crew **holder = object_check(L, loop, 1, &crew_class);
  if (!*holder || loop_forked(loop)) return 0;
  Crew *crew = *holder;
  *holder = NULL;
  crew_disown(crew);
  return 0;
}

static const Function methods[] = {{"unfinished", job_list_unfinished, READS},
                                   {"finish", end_crew, MUTATES},
                                   {"step", step_crew, READS},
                                   {0}};
static const Function metamethods[] = {{"__gc", collect, COLLECTS}, {0}};
const Class crew_class = {"worker", methods, metamethods};

Crew *crew_check(lua_State *L, Loop *loop) {
  Crew **holder = object_check(L, loop, 1, &crew_class);
  if (!*holder) worker_refuse(L);
  return *holder;
}

/* Takes the size of a pool or nil, the two tables of their environment, and the values for
 * `member_init`. */
static int new_crew(lua_State *L, Loop *loop) {
  bool is_pool = !lua_isnoneornil(L, 1);
  int size = !is_pool ? 1 : (int)check_in_range(L, 1, "the number of threads", 1, MAX_MEMBERS);
  luaL_checktype(L, 2, LUA_TTABLE);
  luaL_checktype(L, 3, LUA_TTABLE);
  int count = lua_gettop(L) - 3;
  loop_check_open(L, loop);
  Crew **holder = object_new(L, loop, &crew_class, sizeof *holder, 1);
  Crew *crew = *holder = calloc(1, sizeof *crew);
  if (!crew) raise_no_memory(L);
  crew_init(crew, loop, size, is_pool);
  crew->environment = message_pack(L, loop, (Packing){2, 2, .by_address = true, .noun = "package"});
  crew->init = message_pack(L, loop, (Packing){4, count, .noun = "init"});
  crew_start(L, loop, crew);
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

INTERNAL const Function crew_functions[] = {{"crew", new_crew, READS},
                                            {"check_loader", can_copy_loader, READS},
                                            {"cores", cores, ALWAYS},
                                            {0}};
