#include "scheduler/diagnostics/diagnostics.h"

#include <stdlib.h>

#define MAX_INPUTS_NAMED 4

typedef struct Place {
  uint64_t id;
  int position;
} Place;

static int compare_age(const void *a, const void *b) {
  uint64_t first = ((const Place *)a)->id, second = ((const Place *)b)->id;
  return (first > second) - (first < second);
}

void promises_sort(lua_State *L) {
  int count = (int)lua_rawlen(L, -1);
  lua_createtable(L, count, 0);
  Place *places = lua_newuserdatauv(L, (size_t)count * sizeof *places, 0);
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, -3, i + 1);
    places[i] = (Place){((const Promise *)lua_touserdata(L, -1))->id, i + 1};
    lua_pop(L, 1);
  }
  qsort(places, (size_t)count, sizeof *places, compare_age);
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, -3, places[i].position);
    lua_rawseti(L, -3, i + 1);
  }
  lua_pop(L, 1);
  lua_replace(L, -2);
}

Promise *pending_list_next(lua_State *L, const Loop *loop, int *slot) {
  while (++*slot <= loop->anchors.highest) {
    anchor_push(L, *slot);
    Promise *promise = promise_test(L, loop, -1);
    lua_pop(L, 1);
    if (promise && promise->anchor == *slot && promise_pending(promise)) return promise;
  }
  return NULL;
}

void pending_list_push(lua_State *L, Loop *loop) {
  lua_newtable(L);
  for (int slot = 0, count = 0; pending_list_next(L, loop, &slot);) {
    anchor_push(L, slot);
    lua_rawseti(L, -2, ++count);
  }
  promises_sort(L);
}

const char *pending_list_push_name(lua_State *L, const Promise *promise) {
  return lua_pushfstring(L, "%s %p", promise->kind->name, (const void *)promise);
}

/* Each of these adds to the text on top. */

static void add_inputs(lua_State *L, Promise *promise) {
  size_t found = 0;
  EACH_INPUT(input, L, promise) {
    if (!link_in_use(&input->link) || found++ >= MAX_INPUTS_NAMED) continue;
    lua_pushstring(L, found > 1 ? ", " : " for ");
    pending_list_push_name(L, input->on);
    lua_concat(L, 3);
  }
  if (found <= MAX_INPUTS_NAMED) return;
  lua_pushfstring(L, " and %I more", (lua_Integer)(found - MAX_INPUTS_NAMED));
  lua_concat(L, 2);
}

static void add_task_state(lua_State *L, Task *task) {
  if (task->promise.flags & CANCELLED)
    lua_pushliteral(L, " is cancelled and");
  else
    lua_pushliteral(L, "");
  lua_pushstring(L, task->phase == TASK_WAITING ? " waits"
                    : task->phase == TASK_READY ? " is ready"
                                                : " runs");
  trace_push_place(L, task);
  lua_concat(L, 4);
}

void pending_list_push_line(lua_State *L, Loop *loop, int index) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  Promise *promise = lua_touserdata(L, index);
  bool active = promise_active(promise) || task_runnable(promise);
  lua_pushfstring(L, "[%c%c-] ", promise->flags & WEAK ? '-' : 'R', active ? 'A' : '-');
  pending_list_push_name(L, promise);
  lua_concat(L, 2);
  if (!promise_pending(promise) || !promise->anchor) return;
  if (promise->kind->describe) {
    lua_pushliteral(L, " ");
    promise->kind->describe(L, loop, promise);
    lua_concat(L, 3);
  }
  if (is_task(promise)) {
    add_task_state(L, (Task *)promise);
    add_inputs(L, promise);
    trace_push_spawn(L, (Task *)promise, ",");
    lua_concat(L, 2);
  } else if (promise->kind->next_input) {
    lua_pushliteral(L, " waits");
    lua_concat(L, 2);
    add_inputs(L, promise);
  }
}

void pending_list_push_listing(lua_State *L, Loop *loop, lua_Integer most) {
  pending_list_push(L, loop);
  int list = lua_gettop(L);
  lua_Integer count = (lua_Integer)lua_rawlen(L, list);
  luaL_Buffer text;
  luaL_buffinit(L, &text);
  for (lua_Integer i = 1; i <= count && i <= most; i++) {
    luaL_addchar(&text, '\n');
    lua_rawgeti(L, list, i);
    pending_list_push_line(L, loop, -1);
    lua_replace(L, -2);
    luaL_addvalue(&text);
  }
  if (count > most) {
    lua_pushfstring(L, "\n... and %I more", count - most);
    luaL_addvalue(&text);
  }
  luaL_pushresult(&text);
  lua_replace(L, list);
}
