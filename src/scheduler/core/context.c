/* Context variables. The values of a task, or of main code, are a table from variable to value.
 * That never changes, so a new task simply shares the one of the code that made it, and `set`
 * copies. */
#include "scheduler/core/task_state.h"

static const RegistryKey values_of_promises = {"k"}, values_of_main_code, weak_keys;

/* Stands for a nil that has been set, which hides the default. */
static const char nil_value;

void context_push_values_of(lua_State *L, int index) {
  registry_lookup_at(L, index, &values_of_promises);
}

void context_set_values_of(lua_State *L, int index) {
  lua_pushvalue(L, index);
  lua_insert(L, -2);
  registry_store(L, &values_of_promises);
}

void context_push_values(lua_State *L, Loop *loop) {
  if (!loop->running.task) {
    registry_push(L, &values_of_main_code);
    return;
  }
  promise_push(L, &loop->running.task->promise);
  registry_lookup(L, &values_of_promises);
}

void context_set_values(lua_State *L, Loop *loop) {
  if (!loop->running.task) {
    registry_set(L, &values_of_main_code);
    return;
  }
  promise_push(L, &loop->running.task->promise);
  lua_insert(L, -2);
  registry_store(L, &values_of_promises);
}

void context_capture(lua_State *L, Loop *loop, int index) {
  if (!loop->used.contexts) return;
  index = lua_absindex(L, index);
  context_push_values(L, loop);
  context_set_values_of(L, index);
}

void context_pass_on(lua_State *L, Loop *loop, int from, const Task *task) {
  Promise *promise = task_promise(task);
  const Promise *maker = lua_touserdata(L, from);
  promise->flags &= ~INHERITED;
  promise->flags |= (maker->flags & INHERITED) | (maker->id <= loop->kept_until ? KEPT : 0);
  if (!loop->used.contexts) return;
  context_push_values_of(L, from);
  promise_push(L, promise);
  lua_insert(L, -2);
  registry_store(L, &values_of_promises);
}

/* A variable's user value is its default. */
static const Class context_class;

static int get(lua_State *L, Loop *loop) {
  object_check(L, loop, 1, &context_class);
  lua_settop(L, 1);
  context_push_values(L, loop);
  lua_pushvalue(L, 1);
  if (lua_isnil(L, 2) || lua_rawget(L, 2) == LUA_TNIL)
    lua_getiuservalue(L, 1, 1);
  else if (lua_touserdata(L, -1) == &nil_value)
    lua_pushnil(L);
  return 1;
}

/* Pushes a table whose keys are weak, so that it keeps no variable alive. */
static void push_values_table(lua_State *L) {
  lua_newtable(L);
  registry_push(L, &weak_keys);
  lua_setmetatable(L, -2);
}

/* A finaliser has no code of its own to set a value for. */
static int set(lua_State *L, Loop *loop) {
  object_check(L, loop, 1, &context_class);
  luaL_checkany(L, 2);
  loop_refuse_finaliser(L, loop, "set a context");
  lua_settop(L, 2);
  if (lua_isnil(L, 2)) {
    lua_pushlightuserdata(L, (void *)&nil_value);
    lua_replace(L, 2);
  }
  push_values_table(L);
  context_push_values(L, loop);
  for (lua_pushnil(L); lua_istable(L, 4) && lua_next(L, 4);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, 3);
  }
  lua_settop(L, 3);
  lua_insert(L, 1);
  lua_rawset(L, 1);
  loop->used.contexts = true;
  context_set_values(L, loop);
  return 0;
}

static const Function methods[] = {{"get", get, READS}, {"set", set, READS}, {0}};
static const Class context_class = {.name = "context", .methods = methods};

static int new_context(lua_State *L, Loop *loop) {
  lua_settop(L, 1);
  table_push_new(L, "k");
  lua_getmetatable(L, -1);
  registry_set(L, &weak_keys);
  object_new(L, loop, &context_class, 0, 1);
  user_value_copy(L, -1, 1, 1);
  return 1;
}

INTERNAL const Function context_functions[] = {{"context", new_context, READS}, {0}};
