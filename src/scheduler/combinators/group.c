#include "scheduler/combinators/group.h"

#include "scheduler/combinators/supervisor.h"
#include "scheduler/lifecycle/class.h"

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
  if (!body || (body->flags & REJECTED && ((Supervisor *)promise)->stopping)) {
    lua_pop(L, 1);
    promise_fulfil(L, loop, promise, 0);
  } else {
    promise_settle_like(L, loop, promise);
  }
  lua_pop(L, 1);
}

static void heard(lua_State *L, Loop *loop, Waiter *waiter) {
  Supervisor *group = (Supervisor *)waiter->owner;
  supervisor_remove(L, loop, child_of(waiter), false);
  supervisor_review(L, loop, group);
}

/* Replaces a function and its arguments with a child that has not started. A finaliser may end the
 * group meanwhile; supervisor_start then cancels the child. */
static Task *add_child(lua_State *L, Loop *loop, Supervisor *group, int count) {
  Task *task = task_create(L, loop, sizeof(Child), 1, count);
  if (promise_pending(&group->promise))
    supervisor_add(L, loop, group, (Child *)task);
  else
    group->stopping = true;
  return task;
}

static Supervisor *check_group(lua_State *L, Loop *loop) {
  object_check(L, loop, 1, &group_class);
  lua_getiuservalue(L, 1, 1);
  lua_replace(L, 1);
  return lua_touserdata(L, 1);
}

static int group_spawn(lua_State *L) {
  Loop *loop = loop_enter(L);
  Supervisor *group = check_group(L, loop);
  check_callable(L, 2);
  if (!promise_pending(&group->promise)) return luaL_error(L, "cannot spawn: the group has ended");
  supervisor_start(L, loop, group, add_child(L, loop, group, lua_gettop(L) - 2));
  return 1;
}

static int group_cancel(lua_State *L) {
  Loop *loop = loop_enter(L);
  Supervisor *group = check_group(L, loop);
  supervisor_stop(L, loop, group);
  supervisor_review(L, loop, group);
  return 0;
}

static const luaL_Reg methods[] = {{"spawn", group_spawn}, {"cancel", group_cancel}, {NULL, NULL}};
static const Class group_class = {"group", methods, NULL};

static int new_group(lua_State *L) {
  static const Kind kind = SUPERVISOR_KIND("group", heard);
  Loop *loop = loop_enter(L);
  check_callable(L, 1);
  int count = lua_gettop(L);
  object_new(L, loop, &group_class, 0, 1);
  lua_insert(L, 2);
  Supervisor *group = supervisor_new(L, loop, &kind, sizeof *group, BODY, succeed);
  lua_pushvalue(L, -1);
  lua_setiuservalue(L, 2, 1);
  lua_insert(L, 1); /* the promise, the function, the group, the other arguments */
  Task *body = add_child(L, loop, group, count);
  lua_pushvalue(L, 2);
  lua_setiuservalue(L, 1, BODY);
  supervisor_start(L, loop, group, body);
  lua_settop(L, 1);
  return 1;
}

const luaL_Reg group_functions[] = {{"group", new_group}, {NULL, NULL}};
