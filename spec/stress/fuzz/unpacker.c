/* For libFuzzer: any bytes either unpack or raise, and what unpacks can be packed and unpacked
 * again. Lua itself trusts its binary chunks, and an address is an address, so neither is fuzzed.
 */
#include "scheduler/driver.h"
#include "worker/serialize/message.h"

#include <lualib.h>
#include <stdlib.h>
#include <string.h>

int luaopen_evloop_core(lua_State *L);

/* The linker puts this in place of luaL_loadbufferx. */
int __wrap_luaL_loadbufferx(lua_State *L, const char *code, size_t size, const char *name,
                            const char *mode) {
  (void)code, (void)size, (void)name, (void)mode;
  if (luaL_loadstring(L, "local a, b; return function() return a, b end") != LUA_OK) abort();
  return lua_pcall(L, 0, 1, 0);
}

static lua_State *open_state(void) {
  lua_State *L = luaL_newstate();
  luaL_requiref(L, "evloop.core", luaopen_evloop_core, false);
  luaL_requiref(L, LUA_MATHLIBNAME, luaopen_math, false);
  lua_settop(L, 0);
  return L;
}

static int unpack(lua_State *L) {
  const Message *message = lua_touserdata(L, 1);
  return message_unpack(L, loop_find(L), message, 0, 0);
}

static int pack(lua_State *L) {
  int count = lua_gettop(L);
  lua_pushlightuserdata(L, message_pack(L, loop_find(L), (Packing){1, count, .noun = "value %d"}));
  return 1;
}

/* Frees the message, and leaves its values on the stack, above the function that packs them. */
static bool attempt(lua_State *L, Message *message) {
  lua_settop(L, 0);
  lua_pushcfunction(L, pack);
  lua_pushcfunction(L, unpack);
  lua_pushlightuserdata(L, message);
  bool unpacked = lua_pcall(L, 1, LUA_MULTRET, 0) == LUA_OK;
  message_free(message);
  return unpacked;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static lua_State *L;
  if (memchr(data, TAG_C_FUNCTION, size)) return 0;
  if (!L) L = open_state();
  Message *message = malloc(sizeof *message + size);
  if (!message) abort();
  *message = (Message){.size = (uint32_t)size};
  memcpy(message->bytes, data, size);
  if (!attempt(L, message)) return 0;
  int count = lua_gettop(L) - 1;
  if (lua_pcall(L, count, 1, 0) != LUA_OK) return 0;
  if (!attempt(L, lua_touserdata(L, -1)) || lua_gettop(L) - 1 != count) abort();
  return 0;
}
