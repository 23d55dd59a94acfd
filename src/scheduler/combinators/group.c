/* ev.group: a body and the tasks that it spawns, which end together. */
#include "scheduler/combinators/supervisor.h"

/* The group's promise is a supervisor, whose first child is the body. The object that the body
 * gets has that promise as its user value. */
enum { BODY = SUPERVISOR_VALUES + 1 };

static const Class group_class;

/* After g:cancel(), a body that was cut short counts as having returned nothing. */
static void succeed(lua_State *L, Loop *loop, Promise *promise) {
  promise_push(L, promise);
  lua_getiuservalue(L, -1, BODY);
  lua_pushnil(L);
  lua_setiuservalue(L, -3, BODY);
  const Promise *body = lua_touserdata(L, -1);
  if (!body || (body->state == REJECTED && ((Supervisor *)promise)->stopping)) {
    lua_pop(L, 1);
    promise_fulfil(L, loop, promise, 0);
  } else {
    promise_settle_like(L, loop, promise);
  }
  lua_pop(L, 1);
}

static void on_input(lua_State *L, Loop *loop, Waiter *waiter) {
  Supervisor *group = (Supervisor *)waiter->owner;
  supervisor_remove(L, loop, child_of(waiter), false);
  supervisor_review(L, loop, group);
}

/* Replaces a function and its arguments with a child that has not started. The group is at index 1.
 */
static Task *add_child(lua_State *L, Loop *loop, Supervisor *group, int count) {
  anchor_reserve(L, loop);
  Task *task = task_create_sized(L, loop, sizeof(Child), 1, count);
  promise_pin(L, loop, &group->promise, 1);
  supervisor_add(L, loop, group, (Child *)task);
  return task;
}

static Supervisor *check_group(lua_State *L, Loop *loop) {
  object_check(L, loop, 1, &group_class);
  lua_getiuservalue(L, 1, 1);
  lua_replace(L, 1);
  return lua_touserdata(L, 1);
}

static int group_spawn(lua_State *L, Loop *loop) {
  Supervisor *group = check_group(L, loop);
  check_callable(L, loop, 2);
  if (!promise_pending(&group->promise)) return luaL_error(L, "cannot spawn: the group has ended");
  supervisor_start(L, loop, group, add_child(L, loop, group, lua_gettop(L) - 2));
  return 1;
}

static int group_cancel(lua_State *L, Loop *loop) {
  Supervisor *group = check_group(L, loop);
  supervisor_stop(L, loop, group);
  supervisor_review(L, loop, group);
  return 0;
}

static const Function methods[] = {
    {"spawn", group_spawn, MUTATES}, {"cancel", group_cancel, MUTATES}, {0}};
static const Class group_class = {.name = "group", .methods = methods};

static int new_group(lua_State *L, Loop *loop) {
  static const Kind kind = SUPERVISOR_KIND("group", on_input);
  check_callable(L, loop, 1);
  int count = lua_gettop(L);
  object_new(L, loop, &group_class, 0, 1);
  lua_insert(L, 2);
  Supervisor *group = supervisor_new(L, loop, &kind, sizeof *group, BODY, succeed);
  user_value_copy(L, 2, 1, -1);
  lua_insert(L, 1); /* the promise, the function, the group, the other arguments */
  Task *body = add_child(L, loop, group, count);
  user_value_copy(L, 1, BODY, 2);
  supervisor_start(L, loop, group, body);
  lua_settop(L, 1);
  return 1;
}

INTERNAL const Function group_functions[] = {{"group", new_group, MUTATES}, {0}};
