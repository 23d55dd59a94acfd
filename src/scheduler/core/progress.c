/* What a task or an operation has achieved so far, for the error of a time-out that gives up on it.
 */
#include "scheduler/diagnostics/diagnostics.h"

static const RegistryKey reporters = {"k"};

void task_set_progress(lua_State *L, const Task *task) {
  promise_push(L, &task->promise);
  lua_insert(L, -2);
  registry_store(L, &reporters);
}

void progress_add_to(lua_State *L, int index) {
  const Promise *promise = lua_touserdata(L, -1);
  if (promise && promise->kind->add_progress) {
    lua_pushvalue(L, index);
    promise->kind->add_progress(L, promise);
    lua_pop(L, 1);
  }
  if (registry_lookup(L, &reporters) == LUA_TNIL) {
    lua_pop(L, 1);
    return;
  }
  lua_pushvalue(L, index);
  lua_call(L, 1, 0);
}
