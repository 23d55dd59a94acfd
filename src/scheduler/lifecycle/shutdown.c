/* Closing the state.
 *
 * lua_close runs the newest finaliser first, and the tasks' <close> handlers should find their
 * files still open. So the loop shuts down from the finaliser of a *sentinel*, which is replaced by
 * a newer one whenever main code gets control back from tasks. */
#include "platform/errors.h"
#include "scheduler/diagnostics/diagnostics.h"

#include <stdio.h>

/* A handler that waits for a promise is no loss, unless that promise was about to settle. */
static bool is_missed(const Task *task) {
  if (task->promise.flags & (WEAK | CANCELLED)) return false;
  return task->co || task->phase == TASK_READY || task->waiter.on->flags & COUNTED;
}

static Task *task_at(lua_State *L, int list, lua_Integer position) {
  lua_rawgeti(L, list, position);
  Promise *promise = lua_touserdata(L, -1);
  lua_pop(L, 1);
  bool suspended =
      promise_pending(promise) && is_task(promise) && ((Task *)promise)->phase != TASK_RUNNING;
  return suspended ? (Task *)promise : NULL;
}

/* The newest goes first, so that a task ends after those that it started. */
static int close_tasks(lua_State *L, Loop *loop) {
  pending_list_push(L, loop);
  lua_Integer count = (lua_Integer)lua_rawlen(L, 1), missed = 0;
  for (lua_Integer i = 1; i <= count; i++) {
    const Task *task = task_at(L, 1, i);
    missed += task && is_missed(task);
  }
  for (lua_Integer i = count; i > 0; i--) {
    Task *task = task_at(L, 1, i);
    if (task) task_close(L, loop, task);
  }
  if (missed && !uncaught_ended_script(loop))
    error_print("evloop: %lld task(s) cut short as the state closed; await them, or call run()\n",
                (long long)missed);
  return 0;
}

static int shut_down(lua_State *L, Loop *loop) {
  slot_push(L, loop, SLOT_SENTINEL);
  if (loop->phase != LOOP_OPEN || !lua_rawequal(L, 1, -1)) return 0;
  loop->finalising = true;
  loop_make_late_calls(L, loop);
  if (loop->driver.close) loop->driver.close(loop);
  loop->phase = LOOP_CLOSING;
  if (!loop_forked(loop)) {
    /* os.exit may close the state from anywhere, and never returns there. */
    loop->running = (Running){MAIN_CODE, AWAIT_BUDGET, NULL, NULL};
    loop->visits.depth = 0;
    loop_attempt(L, loop, close_tasks);
    failures_report_at_end(L, loop);
    exiting_finish(loop);
  }
  while (loop->handles) {
    Handle *handle = CONTAINER_OF(loop->handles, Handle, link);
    if (handle->kind->abandon)
      handle->kind->abandon(loop, handle);
    else
      handle_remove(loop, handle);
  }
  loop_close(loop);
  return 0;
}

static int replace_sentinel(lua_State *L, Loop *loop) {
  lua_newuserdatauv(L, 0, 0);
  slot_push(L, loop, SLOT_SENTINEL_METATABLE);
  lua_setmetatable(L, -2);
  /* Without its metatable, the old one costs the collector no call. */
  if (slot_push(L, loop, SLOT_SENTINEL) == LUA_TUSERDATA) {
    lua_pushnil(L);
    lua_setmetatable(L, -2);
  }
  lua_pop(L, 1);
  slot_set(L, loop, SLOT_SENTINEL);
  loop->sentinel_resumes = loop->resumes;
  return 0;
}

/* In a finaliser the state may be closing, and a new object would then never be finalised. */
void shutdown_stay_first(lua_State *L, Loop *loop) {
  if (loop->sentinel_resumes != loop->resumes && lua_gc(L, LUA_GCISRUNNING) >= 0)
    loop_attempt(loop->co, loop, replace_sentinel); /* on L it could swallow a Ctrl-C */
}

void shutdown_init(lua_State *L, Loop *loop) {
  lua_createtable(L, 0, 1);
  loop_push_function(L, loop, shut_down, ALWAYS, 0);
  lua_setfield(L, -2, "__gc");
  slot_set(L, loop, SLOT_SENTINEL_METATABLE);
  replace_sentinel(L, loop);
}
