/* The entry point of evloop.http_core, the C module beneath evloop.http and evloop.websocket. */
#include "binding.h"
#include "fields.h"

#include <openssl/crypto.h>

static const luaL_Reg *const lists[] = {
    body_functions,  client_functions,  escape_functions,    route_functions,
    reply_functions, request_functions, websocket_functions, NULL,
};

__attribute__((visibility("default"))) int luaopen_evloop_http_core(lua_State *L) {
  luaL_checkversion(L);
  /* A worker's thread may still be using OpenSSL while the process exits. */
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
  fields_push_cache(L);
  lua_newtable(L);
  for (const luaL_Reg *const *list = lists; *list; list++) {
    lua_pushlightuserdata(L, (void *)evloop_stream_api(L));
    lua_pushvalue(L, -3);
    luaL_setfuncs(L, *list, 2);
  }
  return 1;
}
