#include "io/process/command.h"

#include <string.h>

/* The value is on top. */
static void check_word(lua_State *L, const char *what) {
  size_t length;
  const char *word = lua_isstring(L, -1) ? lua_tolstring(L, -1, &length) : NULL;
  if (!word) luaL_error(L, "%s must be a string, not a %s", what, luaL_typename(L, -1));
  if (word && strlen(word) != length) luaL_error(L, "%s holds a zero byte", what);
}

/* Pushes the C version of the list of strings on top. */
static char **push_vector(lua_State *L) {
  size_t count = lua_rawlen(L, -1);
  char **vector = lua_newuserdatauv(L, (count + 1) * sizeof *vector, 0);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, -2, (lua_Integer)i + 1);
    vector[i] = (char *)lua_tostring(L, -1);
    lua_pop(L, 1);
  }
  vector[count] = NULL;
  return vector;
}

static void append(lua_State *L, int list) {
  lua_rawseti(L, list, (lua_Integer)lua_rawlen(L, list) + 1);
}

/* A nil among the arguments would otherwise cut the command short without a word. */
static char **push_arguments(lua_State *L) {
  lua_Integer count = 0;
  for (lua_pushnil(L); lua_next(L, 1); lua_pop(L, 1))
    if (lua_isinteger(L, -2) && lua_tointeger(L, -2) > count) count = lua_tointeger(L, -2);
  luaL_argcheck(L, count > 0, 1, "the command is empty");
  lua_newtable(L);
  for (lua_Integer i = 1; i <= count; i++) {
    const char *what = lua_pushfstring(L, "word %I of the command", i);
    lua_rawgeti(L, 1, i);
    check_word(L, what);
    lua_rawseti(L, -3, i);
    lua_pop(L, 1);
  }
  return push_vector(L);
}

static void add_inherited(lua_State *L, int changes, int list) {
  for (char **entry = spawn_environment(); entry && *entry; entry++) {
    lua_pushlstring(L, *entry, strcspn(*entry, "="));
    bool changed = lua_rawget(L, changes) != LUA_TNIL;
    lua_pop(L, 1);
    if (changed) continue;
    lua_pushstring(L, *entry);
    append(L, list);
  }
}

static void add_changes(lua_State *L, int changes, int list) {
  for (lua_pushnil(L); lua_next(L, changes); lua_pop(L, 1)) {
    size_t length = 0;
    const char *name = lua_type(L, -2) == LUA_TSTRING ? lua_tolstring(L, -2, &length) : "";
    if (length == 0 || strcspn(name, "=") != length)
      luaL_error(L, "the keys of 'env' must be names of variables, without '='");
    if (!lua_toboolean(L, -1)) continue;
    const char *what = lua_pushfstring(L, "the variable %s", name);
    lua_insert(L, -2);
    check_word(L, what);
    lua_pushfstring(L, "%s=%s", name, lua_tostring(L, -1));
    append(L, list);
    lua_pop(L, 1);
  }
}

static char **push_environment(lua_State *L) {
  bool clear = opt_boolean_field(L, 1, "clear_env", false);
  if (!push_option(L, 1, "env", LUA_TTABLE)) {
    if (!clear) return spawn_environment();
    lua_newtable(L);
  }
  int changes = lua_gettop(L);
  lua_newtable(L);
  if (!clear) add_inherited(L, changes, changes + 1);
  add_changes(L, changes, changes + 1);
  return push_vector(L);
}

static Wiring check_wiring(lua_State *L, const char *name, Wiring most) {
  static const char *const names[] = {"inherit", "pipe", "null", "stdout"};
  if (!push_option(L, 1, name, LUA_TSTRING)) return WIRE_INHERIT;
  Wiring wiring = WIRE_INHERIT;
  while (wiring <= most && strcmp(names[wiring], lua_tostring(L, -1)) != 0) wiring++;
  if (wiring > most)
    luaL_error(L, "option '%s' must be \"pipe\", \"inherit\"%s or \"null\"", name,
               most == WIRE_STDOUT ? ", \"stdout\"" : "");
  lua_pop(L, 1);
  return wiring;
}

void command_check(lua_State *L, Command *command) {
  static const char *const known[] = {"cwd",    "env",    "clear_env", "stdin",
                                      "stdout", "stderr", "group",     NULL};
  check_option_names(L, 1, known);
  command->wiring[0] = check_wiring(L, "stdin", WIRE_NULL);
  command->wiring[1] = check_wiring(L, "stdout", WIRE_NULL);
  command->wiring[2] = check_wiring(L, "stderr", WIRE_STDOUT);
  command->own_group = opt_boolean_field(L, 1, "group", false);
  command->directory = NULL;
  if (push_option(L, 1, "cwd", LUA_TSTRING)) {
    check_word(L, "option 'cwd'");
    command->directory = lua_tostring(L, -1);
  }
  command->arguments = push_arguments(L);
  command->environment = push_environment(L);
}
