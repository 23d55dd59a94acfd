/* ev.map: a task for each item, of which only a limited number exist at a time. */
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
  return &child->task;
}

/* No Lua code may run while a promise settles, so the next item is queued. */
static void on_input(lua_State *L, Loop *loop, Waiter *waiter) {
  Map *map = (Map *)waiter->owner;
  Child *child = child_of(waiter);
  promise_push(L, waiter->owner);
  int index = lua_gettop(L);
  lua_getiuservalue(L, index, VALUES);
  promise_push(L, waiter->on);
  promise_push_first(L, waiter->on, -1);
  lua_rawseti(L, index + 1, child->position);
  lua_settop(L, index);
  supervisor_remove(L, loop, child, true);
  while (!map->supervisor.busy && has_room(map) && loop->phase == LOOP_OPEN) {
    Task *task = add_next(L, loop, map, index);
    task_wake(loop, task);
    context_pass_on(L, loop, index, task);
    lua_pop(L, 1);
  }
  supervisor_review(L, loop, &map->supervisor);
  lua_settop(L, index - 1);
}

static void succeed(lua_State *L, Loop *loop, Promise *promise) {
  promise_push(L, promise);
  int index = lua_gettop(L);
  lua_getiuservalue(L, index, VALUES);
  lua_getiuservalue(L, index, KEYS);
  items_rebuild(L, (size_t)((Map *)promise)->count);
  promise_settle_at(L, loop, promise, index, FULFILLED, 1);
  lua_pop(L, 1);
}

static lua_Integer read_limit(lua_State *L) {
  static const char *const known[] = {"limit", NULL};
  if (lua_isnoneornil(L, 3)) return LUA_MAXINTEGER;
  check_option_names(L, 3, known);
  return opt_integer_field(L, 3, "limit", 1, LUA_MAXINTEGER, LUA_MAXINTEGER);
}

static int start_first_items(lua_State *L, Loop *loop) {
  Map *map = lua_touserdata(L, 1);
  for (; has_room(map); lua_pop(L, 1)) task_start(L, loop, add_next(L, loop, map, 1));
  return 0;
}

static int new_map(lua_State *L, Loop *loop) {
  static const Kind kind = SUPERVISOR_KIND("map", on_input);
  luaL_checktype(L, 1, LUA_TTABLE);
  check_callable(L, loop, 2);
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

  promise_pin(L, loop, &map->supervisor.promise, 1);
  map->supervisor.busy++;
  lua_pushvalue(L, 1);
  int status = loop_pcall(L, loop, start_first_items, 1, 0);
  map->supervisor.busy--;
  if (status == LUA_OK) {
    supervisor_review(L, loop, &map->supervisor);
    return 1;
  }
  if (loop_takes_calls(loop)) promise_cancel(L, loop, 1);
  return lua_error(L);
}

static int items(lua_State *L, Loop *loop) {
  (void)loop;
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_pushinteger(L, (lua_Integer)items_push(L, 1));
  return 3;
}

INTERNAL const Function map_functions[] = {
    {"map", new_map, MUTATES}, {"items", items, ALWAYS}, {0}};
