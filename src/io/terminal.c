/* The functions beneath evloop.terminal. */
#include "platform/terminal.h"

#include "io/stream/stream.h"
#include "scheduler/driver.h"

#include <errno.h>

static int is_terminal(lua_State *L, Loop *loop) {
  const Stream *stream = object_test(L, loop, 1, &stream_class);
  const luaL_Stream *file = stream ? NULL : luaL_testudata(L, 1, LUA_FILEHANDLE);
  luaL_argexpected(L, stream || file, 1, "stream or file");
  bool result = stream && stream->ending != CLOSED && stream->transport->is_terminal;
  int error = file && file->closef ? terminal_test_file(file->f, &result) : 0;
  if (error) return raise_errno(L, error, "cannot look for a terminal");
  lua_pushboolean(L, result);
  return 1;
}

static void check_no_argument(lua_State *L) {
  luaL_argcheck(L, lua_isnoneornil(L, 1), 1, "no argument expected");
}

static int get_size(lua_State *L, Loop *loop) {
  (void)loop;
  check_no_argument(L);
  int columns, rows, error = terminal_size(&columns, &rows);
  if (error == ENOTTY) {
    lua_pushnil(L);
    return 1;
  }
  if (error) return raise_errno(L, error, "cannot get the terminal's size");
  lua_pushinteger(L, columns);
  lua_pushinteger(L, rows);
  return 2;
}

/* Retains raw mode. It is anchored while it is open, so the collector never changes the mode. */
typedef struct RawMode {
  Handle handle;
  int anchor;
  bool retains;
} RawMode;

static const Class raw_mode_class;

static void release(Loop *loop, RawMode *raw) {
  if (raw->retains && !loop_forked(loop)) terminal_release_raw();
  raw->retains = false;
}

/* The mode comes back before the last flush, which may block until Ctrl-C ends it. */
static void finish(Loop *loop, Handle *handle, Nanos *give_up_at) {
  (void)give_up_at;
  release(loop, (RawMode *)handle);
}

static void abandon(Loop *loop, Handle *handle) {
  release(loop, (RawMode *)handle);
  handle_remove(loop, handle);
}

static void close_handle(lua_State *L, Loop *loop, Handle *handle) {
  if (!link_in_use(&handle->link)) return;
  abandon(loop, handle);
  anchor_drop(L, loop, ((RawMode *)handle)->anchor);
}

static bool describe(Handle *handle, char text[DESCRIPTION_SIZE]) {
  (void)handle;
  snprintf(text, DESCRIPTION_SIZE, "raw mode");
  return false;
}

static int close_raw(lua_State *L, Loop *loop) {
  close_handle(L, loop, object_check(L, loop, 1, &raw_mode_class));
  return 0;
}

static const Function methods[] = {
    {"close", close_raw, MUTATES}, {"__close", close_raw, MUTATES}, {0}};

static const Class raw_mode_class = {.name = "raw mode", .methods = methods};

static int open_raw(lua_State *L, Loop *loop) {
  static const HandleKind kind = {.name = "terminal",
                                  .describe = describe,
                                  .abort = close_handle,
                                  .finish = finish,
                                  .abandon = abandon};
  check_no_argument(L);
  if (loop_driver(loop)->forbidden.signals)
    return luaL_error(L, "the host forbids handling signals, which raw mode needs");
  loop_check_open(L, loop);
  RawMode *raw = object_new(L, loop, &raw_mode_class, sizeof *raw, 0);
  raw->anchor = anchor_new(L, loop, -1);
  int error = terminal_retain_raw();
  if (error) {
    anchor_drop(L, loop, raw->anchor);
    return raise_errno(L, error, "cannot put standard input in raw mode");
  }
  raw->retains = true;
  handle_add(loop, &raw->handle, &kind);
  return 1;
}

INTERNAL const Function terminal_functions[] = {{"is_terminal", is_terminal, READS},
                                                {"terminal_size", get_size, READS},
                                                {"raw_mode", open_raw, MUTATES},
                                                {0}};
