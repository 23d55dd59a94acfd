/* The part of the module `sys` that Windows has. */
#include <windows.h>

#include <tlhelp32.h>

#include <lauxlib.h>

static double now_ms(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return (double)ticks.QuadPart * 1000 / (double)rate.QuadPart;
}

static int sys_now(lua_State *L) {
  lua_pushnumber(L, now_ms());
  return 1;
}

static int sys_sleep(lua_State *L) {
  for (double end = now_ms() + luaL_checknumber(L, 1); now_ms() < end;) Sleep(1);
  lua_pushinteger(L, 0);
  return 1;
}

static int sys_thread_id(lua_State *L) {
  lua_pushinteger(L, GetCurrentThreadId());
  return 1;
}

/* Of this process. An id of 0 stands for any. */
static int count_threads(DWORD id) {
  HANDLE all = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
  THREADENTRY32 entry = {.dwSize = sizeof entry};
  int count = 0;
  for (BOOL found = Thread32First(all, &entry); found; found = Thread32Next(all, &entry))
    count += entry.th32OwnerProcessID == GetCurrentProcessId() && (!id || entry.th32ThreadID == id);
  CloseHandle(all);
  return count;
}

static int sys_thread_count(lua_State *L) {
  lua_pushinteger(L, count_threads(0));
  return 1;
}

static int sys_thread_exists(lua_State *L) {
  lua_pushboolean(L, count_threads((DWORD)luaL_checkinteger(L, 1)));
  return 1;
}

/* open_pipe(name) makes a named pipe, on which a read waits until finish_pipe(pipe, text). */
static int sys_open_pipe(lua_State *L) {
  HANDLE pipe =
      CreateNamedPipeA(luaL_checkstring(L, 1), PIPE_ACCESS_DUPLEX, 0, 1, 4096, 4096, 0, NULL);
  if (pipe == INVALID_HANDLE_VALUE) return luaL_error(L, "cannot make the pipe");
  lua_pushlightuserdata(L, pipe);
  return 1;
}

static int sys_finish_pipe(lua_State *L) {
  size_t size;
  const char *text = luaL_checklstring(L, 2, &size);
  DWORD written;
  WriteFile(lua_touserdata(L, 1), text, (DWORD)size, &written, NULL);
  FlushFileBuffers(lua_touserdata(L, 1));
  CloseHandle(lua_touserdata(L, 1));
  return 0;
}

/* Ends the process without the C library's exit. */
static int sys_exit_process(lua_State *L) { ExitProcess((UINT)luaL_checkinteger(L, 1)); }

__declspec(dllexport) int luaopen_sys(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"now", sys_now},
      {"sleep", sys_sleep},
      {"thread_id", sys_thread_id},
      {"thread_count", sys_thread_count},
      {"thread_exists", sys_thread_exists},
      {"open_pipe", sys_open_pipe},
      {"finish_pipe", sys_finish_pipe},
      {"exit_process", sys_exit_process},
      {NULL, NULL},
  };
  luaL_newlib(L, functions);
  return 1;
}
