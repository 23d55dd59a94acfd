/* The one way in for calls from Lua, and so the one place that deals with finalisers. */
#include "scheduler/core/task_state.h"

/* The first upvalue of each of the module's functions. */
typedef struct Entry {
  Loop *loop;
  LoopFunction *function;
  CallMode mode;
} Entry;

/* A call that a finaliser has made. */
typedef struct LateCall {
  Task task;
  Deferred deferred;
} LateCall;

static int enter(lua_State *L);

Loop *loop_of(lua_State *L) { return ((Entry *)lua_touserdata(L, lua_upvalueindex(1)))->loop; }

bool loop_in_finaliser(lua_State *L, const Loop *loop) {
  return lua_gc(L, LUA_GCISRUNNING) < 0 && !loop->finalising;
}

void loop_refuse_finaliser(lua_State *L, const Loop *loop, const char *action) {
  if (loop_in_finaliser(L, loop))
    luaL_error(L, "cannot %s in a finaliser: spawn a task from it", action);
}

static bool has_late_calls(const Loop *loop) {
  return loop->gate != loop->forks && loop->phase == LOOP_OPEN && !loop_forked(loop);
}

static void make_late_call(lua_State *L, Loop *loop, Deferred *deferred) {
  loop->in_late_call = true;
  task_begin(L, loop, &CONTAINER_OF(deferred, LateCall, deferred)->task);
  loop->in_late_call = false;
}

/* Replaces a function and its arguments with a task. That touches nothing that exists, except to
 * add to lists. The gate closes, so that the next call finds this one. */
static int put_off(lua_State *L, Loop *loop) {
  LateCall *call = (LateCall *)task_create_sized(L, loop, sizeof *call, 1, lua_gettop(L) - 1);
  call->task.promise.traits |= LATE_CALL;
  call->deferred = (Deferred){.run = make_late_call};
  deferred_add(loop, &call->deferred);
  loop->gate = loop->forks - 1;
  return 1;
}

static void insert_running_function(lua_State *L) {
  lua_Debug frame;
  lua_getstack(L, 0, &frame);
  lua_getinfo(L, "f", &frame);
  lua_insert(L, 1);
}

/* Without memory for the task, the object is marked to be finalised again. */
static int put_off_collection(lua_State *L, Loop *loop) {
  lua_settop(L, 1);
  lua_pushvalue(L, 1);
  insert_running_function(L);
  lua_rotate(L, 1, 1); /* the object, the function, the object */
  if (loop_pcall(L, loop, put_off, 2, 0) != LUA_OK) finalise_again(L);
  return 0;
}

/* Whether the finaliser has interrupted a call of the module's on its object, which is at index 1.
 * The finaliser of the object's owner can have brought that back into use. */
static bool is_object_in_use(lua_State *L) {
  lua_Debug frame;
  if (!lua_getstack(L, 1, &frame) || !lua_getinfo(L, "f", &frame)) return false;
  bool found =
      lua_tocfunction(L, -1) == enter && lua_getlocal(L, &frame, 1) && lua_rawequal(L, 1, -1);
  lua_settop(L, 1);
  return found;
}

void loop_admit(lua_State *L, Loop *loop) {
  if (UNLIKELY(loop->gate != library_forks)) {
    if (!loop_takes_calls(loop) && !loop_renew(L, loop)) loop_refuse(L, loop);
    if (!loop_in_finaliser(L, loop) && !loop->in_late_call) {
      deferred_run_all(L, loop);
      if (loop_takes_calls(loop)) loop->gate = loop->forks;
    }
  }
  if (loop->driver.follow && !loop->running.task) loop->driver.follow(L, loop);
}

static int enter_carefully(lua_State *L, const Entry *entry) {
  Loop *loop = entry->loop;
  if (entry->mode == COLLECTS && loop_in_finaliser(L, loop) &&
      (has_late_calls(loop) || (loop->phase == LOOP_OPEN && is_object_in_use(L))))
    return put_off_collection(L, loop);
  if (entry->mode == MUTATES && loop_forked(loop)) loop_admit(L, loop);
  if (entry->mode == MUTATES && loop_takes_calls(loop) && loop_in_finaliser(L, loop)) {
    insert_running_function(L);
    return put_off(L, loop);
  }
  if (entry->mode <= READS) loop_admit(L, loop);
  return entry->function(L, loop);
}

static int enter(lua_State *L) {
  const Entry *entry = lua_touserdata(L, lua_upvalueindex(1));
  Loop *loop = entry->loop;
  if (UNLIKELY(loop->gate != library_forks || (loop->driver.follow && !loop->running.task) ||
               entry->mode == COLLECTS ||
               (entry->mode == MUTATES && lua_gc(L, LUA_GCISRUNNING) < 0)))
    return enter_carefully(L, entry);
  return entry->function(L, loop);
}

void loop_push_function(lua_State *L, Loop *loop, LoopFunction *function, CallMode mode,
                        int count) {
  *(Entry *)lua_newuserdatauv(L, sizeof(Entry), 0) = (Entry){loop, function, mode};
  lua_insert(L, -count - 1);
  lua_pushcclosure(L, enter, count + 1);
}

void loop_register(lua_State *L, Loop *loop, const Function *functions) {
  for (; functions->name; functions++) {
    loop_push_function(L, loop, functions->function, functions->mode, 0);
    lua_setfield(L, -2, functions->name);
  }
}

LoopFunction *loop_function_at(lua_State *L, int index) {
  if (lua_tocfunction(L, index) != enter) return NULL;
  lua_getupvalue(L, index, 1);
  const Entry *entry = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return entry->function;
}

static int call_protected(lua_State *L) {
  const Entry *entry = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return entry->function(L, entry->loop);
}

int loop_pcall(lua_State *L, Loop *loop, LoopFunction *function, int arguments, int results) {
  lua_pushcfunction(L, call_protected);
  lua_insert(L, -arguments - 1);
  lua_pushlightuserdata(L, &(Entry){loop, function, ALWAYS});
  return lua_pcall(L, arguments + 1, results, 0);
}

void loop_attempt(lua_State *L, Loop *loop, LoopFunction *function) {
  if (loop_pcall(L, loop, function, 0, 0) != LUA_OK) lua_pop(L, 1);
}

static int admit(lua_State *L, Loop *loop) {
  loop_admit(L, loop);
  return 0;
}

void loop_make_late_calls(lua_State *L, Loop *loop) {
  if (has_late_calls(loop)) loop_attempt(L, loop, admit);
}
