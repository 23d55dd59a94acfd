#include "scheduler/combinators/map.h"

#include "binding/items.h"
#include "binding/options.h"
#include "scheduler/combinators/supervisor.h"

/* Each value is replaced by its result. */
enum { VALUES = SUPERVISOR_VALUES + 1, KEYS, FUNCTION, SPAWNER };

typedef struct Map {
  Supervisor supervisor;
  lua_Integer count, started, limit;
  int spawn_line;
} Map;

static bool has_room(const Map *map) {
  return map->started < map->count && map->supervisor.count < map->limit &&
         !map->supervisor.stopping;
}

/* Pushes the next item's task, which has not started. The map is at the absolute `index`. */
static Task *add_next(lua_State *L, Loop *loop, Map *map, int index) {
  lua_Integer position = ++map->started;
  Child *child = (Child *)task_new(L, loop, &task_kind, sizeof *child, 1);
  int place = lua_gettop(L);
  child->position = position;
  child->task.spawn_line = map->spawn_line;
  lua_getiuservalue(L, index, FUNCTION);
  lua_getiuservalue(L, index, VALUES);
  lua_rawgeti(L, -1, position);
  lua_replace(L, -2);
  if (lua_getiuservalue(L, index, KEYS) == LUA_TNIL)
    lua_pushinteger(L, position);
  else
    lua_rawgeti(L, -1, position);
  lua_replace(L, -2);
  lua_getiuservalue(L, index, SPAWNER);
  task_load(L, loop, &child->task, place, 2);
  promise_pin(L, loop, &child->task.promise, place);
  supervisor_add(L, loop, &map->supervisor, child);
  if (map->supervisor.stopping) child->task.promise.flags |= CANCELLED; /* by a finaliser */
  return &child->task;
}

/* No Lua code may run while a promise settles, so the next item is queued. */
static void heard(lua_State *L, Loop *loop, Waiter *waiter) {
  Map *map = (Map *)waiter->owner;
  Child *child = child_of(waiter);
  promise_push(L, waiter->owner);
  int index = lua_gettop(L);
  lua_getiuservalue(L, index, VALUES);
  promise_push(L, waiter->on);
  promise_push_first(L, loop, waiter->on, -1);
  lua_rawseti(L, index + 1, child->position);
  lua_settop(L, index);
  supervisor_remove(L, loop, child, true);
  while (!map->supervisor.busy && has_room(map) && loop->phase == LOOP_OPEN) {
    map->supervisor.busy++;
    task_wake(loop, add_next(L, loop, map, index));
    map->supervisor.busy--;
    lua_pop(L, 1);
  }
  supervisor_review(L, loop, &map->supervisor);
  lua_settop(L, index - 1);
}

static void succeed(lua_State *L, Loop *loop, Promise *promise) {
  promise_push(L, promise);
  int index = lua_gettop(L);
  ((Supervisor *)promise)->busy++;
  lua_getiuservalue(L, index, VALUES);
  lua_getiuservalue(L, index, KEYS);
  items_rebuild(L, (size_t)((Map *)promise)->count);
  promise_settle(L, loop, promise, index, FULFILLED, 1);
  lua_pop(L, 1);
}

static lua_Integer read_limit(lua_State *L) {
  static const char *const known[] = {"limit", NULL};
  if (lua_isnoneornil(L, 3)) return LUA_MAXINTEGER;
  check_option_names(L, 3, known);
  return opt_integer_field(L, 3, "limit", 1, LUA_MAXINTEGER, LUA_MAXINTEGER);
}

static int new_map(lua_State *L) {
  static const Kind kind = SUPERVISOR_KIND("map", heard);
  Loop *loop = loop_enter(L);
  luaL_checktype(L, 1, LUA_TTABLE);
  check_callable(L, 2);
  lua_Integer limit = read_limit(L);
  lua_settop(L, 2);
  size_t count = items_push(L, 1);
  Map *map = supervisor_new(L, loop, &kind, sizeof *map, SPAWNER, succeed);
  map->count = (lua_Integer)count;
  map->started = 0;
  map->limit = limit;
  lua_replace(L, 1);
  lua_setiuservalue(L, 1, KEYS);
  lua_setiuservalue(L, 1, VALUES);
  lua_setiuservalue(L, 1, FUNCTION);
  map->spawn_line = task_push_spawner(L, 1);
  lua_setiuservalue(L, 1, SPAWNER);

  map->supervisor.busy++;
  for (; has_room(map); lua_pop(L, 1))
    supervisor_start(L, loop, &map->supervisor, add_next(L, loop, map, 1));
  map->supervisor.busy--;
  supervisor_review(L, loop, &map->supervisor);
  return 1;
}

const luaL_Reg map_functions[] = {{"map", new_map}, {NULL, NULL}};
