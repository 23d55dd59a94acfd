#include "background/stock/stock.h"

#include "background/safepoint.h"
#include "platform/stdio_input.h"

#include <lualib.h>
#include <string.h>

/* The set of library tables that hold replacements. */
static const RegistryKey patched_tables_key = {"k"};

static Replacement *const lists[] = {child_replacements, coroutine_replacements, read_replacements};

/* Runs the statement after it with each replacement as `entry`. */
#define EACH_REPLACEMENT                                                                           \
  for (size_t list = 0; list < COUNT_OF(lists); list++)                                            \
    for (Replacement *entry = lists[list]; entry->library; entry++)

/* Replaces the value on top with one of its fields, or with nil if it is no table. */
static void enter_field(lua_State *L, const char *name) {
  if (lua_istable(L, -1)) {
    lua_pushstring(L, name);
    lua_rawget(L, -2);
  } else {
    lua_pushnil(L);
  }
  lua_remove(L, -2);
}

/* Pushes the table in which the function belongs, and the C function in it, which it returns. */
static lua_CFunction push_place(lua_State *L, const Replacement *entry) {
  bool is_metamethod = strcmp(entry->library, FILE_METATABLE) == 0;
  bool of_files = is_metamethod || strcmp(entry->library, FILE_METHODS) == 0;
  lua_getfield(L, LUA_REGISTRYINDEX, of_files ? LUA_FILEHANDLE : LUA_LOADED_TABLE);
  if (!is_metamethod) enter_field(L, entry->library);
  lua_pushvalue(L, -1);
  enter_field(L, entry->name);
  return lua_tocfunction(L, -1);
}

static int read_stock_functions(lua_State *L) {
  luaL_requiref(L, LUA_COLIBNAME, luaopen_coroutine, false);
  luaL_requiref(L, LUA_DBLIBNAME, luaopen_debug, false);
  luaL_requiref(L, LUA_IOLIBNAME, luaopen_io, false);
  luaL_requiref(L, LUA_OSLIBNAME, luaopen_os, false);
  EACH_REPLACEMENT {
    entry->stock = push_place(L, entry);
    lua_pop(L, 2);
  }
  return 0;
}

/* Only a fresh state can tell Lua's own functions from what the program has put in their place. */
static void find_stock_functions(lua_State *L) {
  static atomic_bool found;
  if (found) return;
  lua_State *fresh = luaL_newstate();
  if (fresh) {
    lua_pushcfunction(fresh, read_stock_functions);
    if (lua_pcall(fresh, 0, 0, 0) == LUA_OK) found = true;
    lua_close(fresh);
  }
  if (!found) raise_no_memory(L);
}

static void replace(lua_State *L, const Replacement *entry) {
  if (push_place(L, entry) == entry->stock && entry->stock) {
    lua_pushvalue(L, -2);
    lua_pushboolean(L, true);
    registry_store(L, &patched_tables_key);
    lua_pushstring(L, entry->name);
    lua_pushcfunction(L, entry->function);
    lua_rawset(L, -4);
  }
  lua_pop(L, 2);
}

/* At the prompt, the interpreter's own C function is alone on the stack. */
static bool wait_at_prompt(void *owner, void (*wait)(void *), void *argument) {
  Loop *loop = owner;
  lua_Debug frame;
  return !lua_getstack(loop_main(loop), 1, &frame) &&
         safe_points_wait(loop_main(loop), loop, wait, argument);
}

void stock_replace(lua_State *L, Loop *loop) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  find_stock_functions(L);
  loop_driver(loop)->owns_hook = safe_points_owns_hook;
  EACH_REPLACEMENT { replace(L, entry); }
  line_editor_attach(wait_at_prompt, loop, loop_owner(loop));
}

static const Replacement *find_entry(lua_CFunction function) {
  if (!function) return NULL;
  EACH_REPLACEMENT {
    if (function == entry->function || function == entry->stock) return entry;
  }
  return NULL;
}

lua_CFunction stock_counterpart(lua_CFunction function) {
  const Replacement *entry = find_entry(function);
  if (!entry) return NULL;
  return function == entry->function ? entry->stock : entry->function;
}

/* The table is on top. Going by its own keys needs no memory. */
static void restore_table(lua_State *L) {
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    const Replacement *entry = find_entry(lua_tocfunction(L, -1));
    if (!entry) continue;
    lua_pushvalue(L, -2);
    lua_pushcfunction(L, entry->stock);
    lua_rawset(L, -5);
  }
}

void stock_restore(lua_State *L, Loop *loop) {
  line_editor_detach(loop);
  if (!lua_checkstack(L, 6)) return;
  if (registry_push(L, &patched_tables_key) == LUA_TTABLE) {
    for (lua_pushnil(L); lua_next(L, -2);) {
      lua_pop(L, 1);
      restore_table(L);
    }
  }
  lua_pop(L, 1);
}

Loop *stock_loop_for_wait(lua_State *L) {
  Loop *loop = stock_loop(L);
  return loop && safe_points_enabled(loop) ? loop : NULL;
}
