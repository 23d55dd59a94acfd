/* The functions beneath evloop.debug. */
#include "scheduler/diagnostics/diagnostics.h"

#include <stdio.h>

#define MAX_LINKS 32
#define LINE_SIZE (DESCRIPTION_SIZE + 80)

/* Pops a line and, above it, a promise or nil, and adds their record to the list below. */
static void add_record(lua_State *L, const char *type) {
  lua_createtable(L, 0, 3);
  lua_insert(L, -3);
  lua_setfield(L, -3, "promise");
  lua_setfield(L, -2, "text");
  table_set_string(L, "type", type);
  lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
}

typedef struct HandleLine {
  const char *type;
  char text[LINE_SIZE];
} HandleLine;

static void describe_handle(Handle *handle, HandleLine *line) {
  const HandleKind *kind = handle->kind;
  char words[DESCRIPTION_SIZE] = "";
  bool active = !kind->describe || kind->describe(handle, words);
  line->type = kind->name;
  snprintf(line->text, sizeof line->text, "[%c%c%c] %s %p%s%s",
           handle->unreferenced || kind->internal ? '-' : 'R', active ? 'A' : '-',
           kind->internal ? 'I' : '-', kind->name, (void *)handle, *words ? " " : "", words);
}

static bool is_leftover(const Handle *handle) {
  return !handle->kind->internal && !handle->permanent && !handle->kept && !handle->spare;
}

/* Making the records may collect handles, so all the lines are written first. */
static void add_handles(lua_State *L, Loop *loop, bool all) {
  size_t room = 0, count = 0;
  LIST_EACH(link, loop->handles) room++;
  HandleLine *lines = lua_newuserdatauv(L, room * sizeof *lines, 0);
  for (Handle *handle = NULL; count < room && (handle = handle_next(loop, handle));)
    if (all || is_leftover(handle)) describe_handle(handle, &lines[count++]);
  lua_insert(L, -2);
  for (size_t i = 0; i < count; i++) {
    lua_pushstring(L, lines[i].text);
    lua_pushnil(L);
    add_record(L, lines[i].type);
  }
}

static int push_records(lua_State *L, Loop *loop, bool all) {
  lua_settop(L, 0);
  pending_list_push(L, loop);
  lua_newtable(L);
  add_handles(L, loop, all);
  for (lua_Integer i = 1; lua_rawgeti(L, 1, i) != LUA_TNIL; i++, lua_settop(L, 3)) {
    const Promise *promise = lua_touserdata(L, -1);
    if (!all && promise->flags & KEPT) continue;
    pending_list_push_line(L, loop, -1);
    lua_insert(L, -2);
    add_record(L, promise->kind->name);
  }
  lua_pop(L, 1);
  return 1;
}

static int handles(lua_State *L, Loop *loop) { return push_records(L, loop, true); }
static int leftovers(lua_State *L, Loop *loop) { return push_records(L, loop, false); }

/* Marks, or unmarks, all that is live. What a marked task makes is marked too. */
static int set_kept(lua_State *L, Loop *loop) {
  bool kept = lua_toboolean(L, 1);
  loop->kept_until = kept ? loop->serial : 0;
  for (Handle *handle = NULL; (handle = handle_next(loop, handle));) handle->kept = kept;
  Promise *promise;
  for (int slot = 0; (promise = pending_list_next(L, loop, &slot));)
    promise->flags = kept ? promise->flags | KEPT : promise->flags & ~KEPT;
  return 0;
}

/* Replaces a pending promise with the one that it waits for, a task if there is a choice. */
static bool step_inward(lua_State *L) {
  Promise *promise = lua_touserdata(L, -1);
  const Promise *next = NULL;
  if (!promise_pending(promise) || !promise->anchor) return false;
  EACH_INPUT(input, L, promise) {
    if (link_in_use(&input->link) && (!next || (!is_task(next) && is_task(input->on))))
      next = input->on;
  }
  if (!next) return false;
  promise_push(L, next);
  lua_replace(L, -2);
  return true;
}

static void push_waits(lua_State *L, Loop *loop) {
  lua_pushliteral(L, "");
  lua_pushvalue(L, 1); /* at 2 the text, at 3 the promise that has been reached */
  int links = 0;
  do {
    const Promise *promise = lua_touserdata(L, 3);
    lua_pushvalue(L, 2);
    lua_pushstring(L, links ? "\n" : "");
    if (links == MAX_LINKS)
      lua_pushliteral(L, "...");
    else if (promise_pending(promise) && is_task(promise))
      trace_push_wait(L, (const Task *)promise);
    else
      pending_list_push_line(L, loop, 3);
    lua_concat(L, 3);
    lua_replace(L, 2);
  } while (links++ < MAX_LINKS && step_inward(L));
  lua_settop(L, 2);
}

static int traceback(lua_State *L, Loop *loop) {
  const Promise *promise = promise_check(L, loop, 1);
  lua_settop(L, 1);
  if (promise_pending(promise))
    push_waits(L, loop);
  else if (promise->state == REJECTED)
    trace_push_failure(L, 1);
  else
    lua_pushliteral(L, "");
  return 1;
}

static int freeze_clock(lua_State *L, Loop *loop) {
  (void)L;
  reactor_freeze(&loop->reactor);
  return 0;
}

static int thaw_clock(lua_State *L, Loop *loop) {
  (void)L;
  reactor_thaw(&loop->reactor);
  return 0;
}

static int report_unobserved(lua_State *L, Loop *loop) {
  failures_report_all(L, loop);
  return 0;
}

static int abort_handles(lua_State *L, Loop *loop) {
  for (Handle *handle = NULL; (handle = handle_next(loop, handle));) {
    if (!is_leftover(handle) && !handle->spare) continue;
    handle->kind->abort(L, loop, handle);
    handle = NULL; /* that may have closed others too */
  }
  return 0;
}

static int in_task(lua_State *L, Loop *loop) {
  lua_pushboolean(L, loop->running.task != NULL);
  return 1;
}

static int is_adopting(lua_State *L, Loop *loop) {
  lua_pushboolean(L, promise_is_adopting(promise_check(L, loop, 1)));
  return 1;
}

/* For a task that outlasts its cancellation. */
static int close_task(lua_State *L, Loop *loop) {
  task_close_if_suspended(L, loop, promise_check(L, loop, 1));
  return 0;
}

INTERNAL const Function inspection_functions[] = {{"handles", handles, READS},
                                                  {"leftovers", leftovers, READS},
                                                  {"is_adopting", is_adopting, READS},
                                                  {"set_kept", set_kept, MUTATES},
                                                  {"traceback", traceback, READS},
                                                  {"freeze_clock", freeze_clock, READS},
                                                  {"thaw_clock", thaw_clock, READS},
                                                  {"report_unobserved", report_unobserved, MUTATES},
                                                  {"abort_handles", abort_handles, MUTATES},
                                                  {"in_task", in_task, READS},
                                                  {"close_task", close_task, MUTATES},
                                                  {0}};
