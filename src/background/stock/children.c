/* os.execute and closing a pipe, with tasks running until the child process has ended.
 *
 * Only a file's own closing function knows whether to call pclose or fclose, and that needs a Lua
 * state. So it runs in a fresh one, on a copy of the file's handle, without the state lock. */
#include "background/safepoint.h"
#include "background/stock/stock.h"
#include "platform/library.h"
#include "platform/spawn.h"
#include "platform/stdio_input.h"

#include <errno.h>
#include <lualib.h>

enum { IO_CLOSE, FILE_CLOSE, FILE_SCOPE_END, OS_EXECUTE };

/* Where the io library keeps the default output file. */
#define OUTPUT_KEY "_IO_output"

typedef struct Closing {
  luaL_Stream stream;
  bool done;

  /* Both functions return true or fail, which a string and an integer may follow. */
  int count;
  bool succeeded;
  char text[256];
  lua_Integer code;
} Closing;

static int close_copy(lua_State *L) {
  Closing *closing = lua_touserdata(L, 1);
  lua_settop(L, 0);
  luaL_Stream *copy = lua_newuserdatauv(L, sizeof *copy, 0);
  *copy = (luaL_Stream){.f = closing->stream.f};
  luaL_newmetatable(L, LUA_FILEHANDLE);
  lua_setmetatable(L, 1);
  closing->done = true;
  int count = closing->stream.closef(L);
  closing->count = count;
  closing->succeeded = lua_toboolean(L, -count);
  if (count == 1) return 0;
  snprintf(closing->text, sizeof closing->text, "%s", lua_tostring(L, -2));
  closing->code = lua_tointeger(L, -1);
  return 0;
}

static void close_in_fresh_state(void *closing) {
  lua_State *fresh = luaL_newstate();
  if (!fresh) return;
  lua_pushcfunction(fresh, close_copy);
  lua_pushlightuserdata(fresh, closing);
  lua_pcall(fresh, 1, 0, 0);
  lua_close(fresh);
}

static int push_results(lua_State *L, const Closing *closing) {
  if (!closing->count) return luaL_error(L, "not enough memory");
  if (closing->succeeded)
    lua_pushboolean(L, true);
  else
    luaL_pushfail(L);
  if (closing->count == 1) return 1;
  lua_pushstring(L, closing->text);
  lua_pushinteger(L, closing->code);
  return 3;
}

/* The closing function of another library's file may need the real state or handle. */
static bool is_from_io_library(lua_State *L, const luaL_Stream *stream) {
  bool plain = lua_rawlen(L, 1) == sizeof *stream;
  plain &= lua_getiuservalue(L, 1, 1) == LUA_TNONE;
  lua_pop(L, 1);
  return plain && library_is_same((void (*)(void))stream->closef,
                                  (void (*)(void))child_replacements[FILE_CLOSE].stock);
}

/* Returns false if the file at index 1 is left for the stock function to close, or to refuse. */
static bool close_beside_tasks(lua_State *L, Closing *closing) {
  Loop *loop = stock_loop_for_wait(L);
  luaL_Stream *stream = loop ? luaL_testudata(L, 1, LUA_FILEHANDLE) : NULL;
  if (!stream || !stream->closef || !stream->f) return false;
  if (stream->f == stdin || stream->f == stdout || stream->f == stderr) return false;
  if (!stdio_can_block(stream->f) || !is_from_io_library(L, stream)) return false;
  *closing = (Closing){.stream = *stream};
  stream->closef = NULL; /* tasks find the file closed */
  stdio_close_on_exec(stream->f);
  safe_points_wait(L, loop, close_in_fresh_state, closing);
  if (!closing->done) stream->closef = closing->stream.closef;
  return closing->done;
}

static int io_close(lua_State *L) {
  if (lua_isnone(L, 1)) lua_getfield(L, LUA_REGISTRYINDEX, OUTPUT_KEY);
  Closing closing;
  if (close_beside_tasks(L, &closing)) return push_results(L, &closing);
  return child_replacements[IO_CLOSE].stock(L);
}

static int file_close(lua_State *L) {
  Closing closing;
  if (close_beside_tasks(L, &closing)) return push_results(L, &closing);
  return child_replacements[FILE_CLOSE].stock(L);
}

static int file_scope_end(lua_State *L) {
  Closing closing;
  return close_beside_tasks(L, &closing) ? 0 : child_replacements[FILE_SCOPE_END].stock(L);
}

static void wait_for_shell(void *shell) { shell_wait(shell); }

static int execute(lua_State *L) {
  const char *command = luaL_optstring(L, 1, NULL);
  Loop *loop = stock_loop_for_wait(L);
  Shell shell;
  if (!command || !loop || !shell_start(&shell, command))
    return child_replacements[OS_EXECUTE].stock(L);
  if (!safe_points_wait(L, loop, wait_for_shell, &shell)) shell_wait(&shell);
  shell_finish(&shell);
  errno = shell.error;
  return luaL_execresult(L, shell.status);
}

Replacement child_replacements[] = {
    [IO_CLOSE] = {LUA_IOLIBNAME, "close", .function = io_close},
    [FILE_CLOSE] = {FILE_METHODS, "close", .function = file_close},
    [FILE_SCOPE_END] = {FILE_METATABLE, "__close", .function = file_scope_end},
    [OS_EXECUTE] = {LUA_OSLIBNAME, "execute", .function = execute},
    {0}};
