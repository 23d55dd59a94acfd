#include "scheduler/diagnostics/diagnostics.h"

#define MAX_FRAMES 24
#define MAX_LINKS 32

/* The fields of a trace. */
enum { TEXT = 1, ERROR, CAUSE, FIELDS = CAUSE };

/* From a promise to the trace of its failure, and from a task to that of the last that it awaited.
 */
static const RegistryKey traces = {"k"}, causes = {"k"};

/* Finds the first frame of the user's Lua code from `*level` on. */
static bool find_frame(lua_State *L, lua_State *co, int *level, lua_Debug *frame) {
  for (int end = *level + MAX_FRAMES; *level < end && lua_getstack(co, *level, frame); ++*level) {
    lua_getinfo(co, "Sln", frame);
    if (frame->what[0] != 'C' && !is_internal_source(L, frame)) return true;
  }
  return false;
}

static void push_frame(lua_State *L, const lua_Debug *frame) {
  lua_pushfstring(L, "\n\t%s:%d: in ", frame->short_src, frame->currentline);
  if (frame->name)
    lua_pushfstring(L, "function '%s'", frame->name);
  else if (frame->what[0] == 'm')
    lua_pushliteral(L, "main chunk");
  else
    lua_pushfstring(L, "function <%s:%d>", frame->short_src, frame->linedefined);
}

void trace_push_stack(lua_State *L, lua_State *co, const char *heading) {
  lua_pushstring(L, heading);
  lua_Debug frame;
  for (int level = 0, shown = 0; find_frame(L, co, &level, &frame); level++) {
    if (shown++ == MAX_FRAMES) {
      lua_pushliteral(L, "\n\t...");
      lua_concat(L, 2);
      return;
    }
    push_frame(L, &frame);
    lua_concat(L, 3);
  }
}

/* A search in doubling steps, because finding a level takes as long as the level is deep. */
int trace_depth(lua_State *co) {
  lua_Debug frame;
  int depth = 0;
  for (int step = 1; step > 0;) {
    bool exists = lua_getstack(co, depth + step - 1, &frame);
    if (exists) depth += step;
    step = exists ? step * 2 : step / 2;
  }
  return depth;
}

static void push_spawner(lua_State *L, const Task *task) {
  lua_Debug frame;
  if (!task->co)
    chain_push_spawner(L, task);
  else if (lua_getstack(task->co, trace_depth(task->co) - 1, &frame) &&
           lua_checkstack(task->co, 1) && lua_getlocal(task->co, &frame, 1))
    lua_xmove(task->co, L, 1);
  else
    lua_pushnil(L);
}

void trace_push_spawn(lua_State *L, const Task *task, const char *prefix) {
  push_spawner(L, task);
  if (!lua_isfunction(L, -1)) {
    lua_pop(L, 1);
    lua_pushliteral(L, "");
    return;
  }
  lua_Debug spawner;
  lua_getinfo(L, ">S", &spawner);
  if (is_internal_source(L, &spawner))
    lua_pushliteral(L, "");
  else
    lua_pushfstring(L, "%s spawned at %s:%d", prefix, spawner.short_src, task->spawn_line);
}

static lua_State *innermost(lua_State *co) {
  for (lua_State *inner; (inner = generator_inside(co));) co = inner;
  return co;
}

void trace_push_wait(lua_State *L, const Task *task) {
  trace_push_spawn(L, task, "\n\tin a task");
  if (!task->co) {
    lua_pushliteral(L, "waiting to run a handler:");
  } else {
    lua_pushliteral(L, "waiting at:");
    lua_State *inner = innermost(task->co);
    if (inner != task->co) trace_push_stack(L, inner, "");
    trace_push_stack(L, task->co, "");
    lua_concat(L, inner != task->co ? 3 : 2);
  }
  lua_insert(L, -2);
  lua_concat(L, 2);
}

void trace_push_place(lua_State *L, const Task *task) {
  lua_Debug frame;
  int level = 0;
  if (task->co && find_frame(L, innermost(task->co), &level, &frame))
    lua_pushfstring(L, " at %s:%d", frame.short_src, frame.currentline);
  else
    lua_pushliteral(L, "");
}

void trace_push_where(lua_State *L) {
  lua_Debug frame;
  int level = 1;
  luaL_where(L, find_frame(L, L, &level, &frame) ? level : 0);
}

/* Recording */

/* Pops a promise, a text and a cause, and makes the last two the promise's trace. */
static void record(lua_State *L, int error) {
  lua_createtable(L, FIELDS, 0);
  lua_insert(L, -3);
  lua_rawseti(L, -3, CAUSE);
  lua_rawseti(L, -2, TEXT);
  lua_pushvalue(L, error);
  lua_rawseti(L, -2, ERROR);
  registry_store(L, &traces);
}

/* Pushes the trace of what the running task last awaited, if that is where this error is from. */
static void push_cause(lua_State *L, Loop *loop, int error) {
  if (loop->running.task) {
    promise_push(L, &loop->running.task->promise);
    if (registry_lookup(L, &causes) == LUA_TTABLE) {
      lua_rawgeti(L, -1, ERROR);
      bool same = lua_rawequal(L, -1, error);
      lua_pop(L, 1);
      if (same) return;
    }
    lua_pop(L, 1);
  }
  lua_pushnil(L);
}

/* Pushes the text and the cause for an error that is raised here. */
static void push_origin(lua_State *L, Loop *loop, int error) {
  push_cause(L, loop, error);
  trace_push_stack(L, L, lua_isnil(L, -1) ? "raised at:" : "awaited at:");
  if (loop->running.task) {
    trace_push_spawn(L, loop->running.task, "\n\tin a task");
    lua_concat(L, 2);
  }
  lua_insert(L, -2);
}

int trace_handler(lua_State *L) {
  Loop *loop = loop_find(L);
  lua_settop(L, 1);
  if (loop->running.task && loop->running.task->co == L && !error_is_cancellation(L, loop, 1) &&
      !error_is_from_closing(L, loop, -1)) {
    promise_push(L, &loop->running.task->promise);
    push_origin(L, loop, 1);
    if (lua_isnil(L, -1)) loop->running.task->promise.flags &= ~FAILED_AT_CALL; /* its own error */
    record(L, 1);
  }
  lua_settop(L, 1);
  return 1;
}

void trace_rejection(lua_State *L, Loop *loop, int promise, int error) {
  if (error_is_cancellation(L, loop, error)) return;
  lua_pushvalue(L, promise);
  push_origin(L, loop, error);
  record(L, error);
}

void trace_set(lua_State *L, int promise, int error) {
  lua_pushvalue(L, promise);
  lua_insert(L, -2);
  lua_pushnil(L);
  record(L, error);
}

void trace_note_cause(lua_State *L, Loop *loop, int index) {
  promise_note_failed_input(&loop->running.task->promise, lua_touserdata(L, index));
  promise_push(L, &loop->running.task->promise);
  if (registry_lookup_at(L, index, &traces) == LUA_TNIL) { /* an operation failed, not Lua code */
    lua_pop(L, 1);
    lua_pushboolean(L, true);
  }
  registry_store(L, &causes);
}

void trace_forward(lua_State *L, const Promise *promise) {
  promise_push(L, promise);
  registry_lookup_at(L, -2, &traces);
  registry_store(L, &traces);
}

bool trace_raised_here(lua_State *L, int index) {
  bool awaited = registry_lookup_at(L, index, &causes) != LUA_TNIL;
  lua_pop(L, 1);
  return !awaited;
}

void trace_restore_failure(lua_State *L, Loop *loop, const Promise *task) {
  if (!error_is_cancellation(L, loop, -1)) return;
  promise_push(L, task);
  if (registry_lookup(L, &traces) == LUA_TTABLE) {
    lua_rawgeti(L, -1, ERROR);
    lua_replace(L, -3);
  }
  lua_pop(L, 1);
}

void trace_take_failure(lua_State *L, const Promise *task) {
  promise_push(L, task);
  int index = lua_gettop(L);
  if (registry_lookup_at(L, index, &traces) != LUA_TTABLE) {
    lua_pop(L, 2);
    return;
  }
  lua_rawgeti(L, -1, ERROR);
  lua_replace(L, -2);
  trace_push_failure(L, index);
  lua_rotate(L, index, -1); /* the error, the traceback, the task */
  lua_pushnil(L);
  registry_store(L, &traces);
}

/* The links run from the last await to the raise, and are shown the other way round. Of a long
 * chain, the outermost awaits and the raise are kept. */
void trace_push_failure(lua_State *L, int index) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  registry_lookup_at(L, index, &traces);
  lua_pushliteral(L, "");
  for (int link = 0; lua_istable(L, -2); link++) { /* the trace, the text so far */
    lua_rawgeti(L, -2, TEXT);
    bool last = lua_rawgeti(L, -3, CAUSE) == LUA_TNIL;
    lua_replace(L, -4);
    if (link >= MAX_LINKS && !last) {
      lua_pop(L, 1);
      continue;
    }
    lua_pushstring(L, link == 0 ? "" : link > MAX_LINKS ? "\n...\n" : "\n");
    lua_rotate(L, -3, 2);
    lua_concat(L, 3);
  }
  lua_replace(L, -2);
}
