/* Making and closing the loop, and what other layers may know of it. */
#include "platform/errors.h"
#include "platform/interrupt.h"
#include "scheduler/diagnostics/diagnostics.h"

#include <stdlib.h>

#define REGISTRY_KEY "evloop.loop"

Loop *loop_find(lua_State *L) {
  lua_getfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
  return lua_touserdata(L, -1);
}

Loop *loop_create(lua_State *L) {
  library_init();
  Loop *loop = lua_newuserdatauv(L, sizeof *loop, 1);
  *loop = (Loop){.phase = LOOP_CLOSED,
                 .forks = library_forks,
                 .gate = library_forks - 1,
                 .running.budget = AWAIT_BUDGET,
                 .driver.block = blocking_take_turns};
  loop->co = lua_newthread(L);
  lua_setiuservalue(L, -2, 1);
  lua_pushvalue(L, -1);
  luaL_ref(L, LUA_REGISTRYINDEX);
  for (int i = 0; i < SLOT_COUNT; i++) {
    lua_pushboolean(L, false);
    loop->slots[i] = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  loop->main = lua_tothread(L, -1);
  lua_pop(L, 1);
  lua_createtable(L, 16, 0);
  slot_set(L, loop, SLOT_POSTPONED);
  error_push(L, "cancelled", "cancelled");
  slot_set(L, loop, SLOT_CANCELLED);
  error_push(L, "closed", "the loop is closed");
  slot_set(L, loop, SLOT_CLOSED);
  await_init(L, loop);
  promise_api_init(L, loop);
  uncaught_init(L, loop);
  return loop;
}

/* The loop is on top. */
void loop_open(lua_State *L, Loop *loop) {
  shutdown_init(L, loop);
  int error = reactor_open(&loop->reactor);
  if (error) luaL_error(L, "evloop cannot start: %s", errno_text(error));
  loop->phase = LOOP_OPEN;
  loop->gate = loop->forks;
  exiting_register(loop);
  anchors_init(L, &loop->anchors);
  lua_pushvalue(L, -1);
  lua_setfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
}

void loop_close(Loop *loop) {
  loop->phase = LOOP_CLOSED;
  loop->gate = loop->forks - 1;
  loop->driver = (Driver){0};
  relay_unwatch(loop);
  exiting_unregister(loop);
  reactor_close(&loop->reactor, loop_forked(loop));
  free(loop->anchors.spare);
}

static bool is_idle(lua_State *L, Loop *loop) {
  if (loop->running.who != MAIN_CODE || loop->driver.threaded || loop->alive || loop_busy(loop) ||
      loop->lost_handle)
    return false;
  for (Handle *handle = NULL; (handle = handle_next(loop, handle));)
    if (!handle->permanent && !handle->spare) return false;
  return !pending_list_next(L, loop, &(int){0});
}

bool loop_renew(lua_State *L, Loop *loop) {
  if (loop->phase != LOOP_OPEN || !is_idle(L, loop) || !reactor_renew(&loop->reactor)) return false;
  if (loop->driver.close) loop->driver.close(loop);
  loop->lost_handle = false;
  loop->gate = loop->forks = library_forks;
  loop_set_owner(loop);
  /* Internal handles, such as one that is still closing, are the parent's to finish. */
  for (Handle *handle = handle_next(loop, NULL), *next; handle; handle = next) {
    next = handle_next(loop, handle);
    if (handle->kind->internal || handle->spare) handle->kind->abandon(loop, handle);
  }
  /* The parent reports its own failures. */
  failures_push_unobserved(L);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) failure_observe(L, loop, lua_gettop(L) - 1);
  lua_pop(L, 1);
  return true;
}

int loop_refuse(lua_State *L, const Loop *loop) {
  if (loop_forked(loop))
    return luaL_error(L, "evloop cannot be used in the child of a fork: its loop is the parent's");
  slot_push(L, loop, SLOT_CLOSED);
  return lua_error(L);
}

bool loop_forked(const Loop *loop) { return loop->forks != library_forks; }
bool loop_is_open(const Loop *loop) { return loop->phase == LOOP_OPEN; }
bool loop_takes_calls(const Loop *loop) { return loop->phase != LOOP_CLOSED && !loop_forked(loop); }
void loop_begin_closing(Loop *loop) { loop->phase = LOOP_CLOSING; }

void loop_check_open(lua_State *L, const Loop *loop) {
  if (loop->phase != LOOP_OPEN || loop_forked(loop)) loop_refuse(L, loop);
}

lua_State *loop_state(const Loop *loop) { return loop->co; }
lua_State *loop_main(const Loop *loop) { return loop->main; }
Runner loop_runner(const Loop *loop) { return loop->running.who; }
bool loop_in_task(const Loop *loop) { return loop->running.task; }
uint64_t loop_next_id(Loop *loop) { return ++loop->serial; }
uint64_t loop_resumes(const Loop *loop) { return loop->resumes; }
Driver *loop_driver(const Loop *loop) { return (Driver *)&loop->driver; }
_Atomic uintptr_t *loop_owner(Loop *loop) { return &loop->owner; }

void loop_set_owner(Loop *loop) {
  atomic_store_explicit(&loop->owner, thread_identity(), memory_order_relaxed);
}

/* A key that has no index yet finds locals[0], which stays NULL. */
void *loop_get(const Loop *loop, LoopKey *key) {
  return loop->locals[atomic_load_explicit(&key->index, memory_order_relaxed)];
}

void loop_set(Loop *loop, LoopKey *key, void *value) {
  static int keys; /* guarded by the library's lock */
  if (!key->index) {
    library_lock();
    if (!key->index) key->index = ++keys;
    library_unlock();
    assert(key->index < MAX_LOOP_KEYS);
  }
  loop->locals[key->index] = value;
}

int anchor_new(lua_State *L, Loop *loop, int index) {
  return anchors_take(L, &loop->anchors, index);
}

void anchor_drop(lua_State *L, Loop *loop, int anchor) {
  anchors_return(L, &loop->anchors, anchor);
}

void anchor_reserve(lua_State *L, Loop *loop) {
  while (loop->anchors.spare_count < 2) anchors_grow(L, &loop->anchors);
}
