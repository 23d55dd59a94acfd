// A C++ host that links libevloop.a. It awaits a promise that a lambda settles.
#include <evloop.h>
extern "C" {
#include <lualib.h>
}

#include <cstdio>

static int host(lua_State *L) {
  evloop_preload(L);
  const evloop_Api *ev = evloop_api(L);
  static int answer = 42;
  evloop_Callback push = [](lua_State *state, void *data) {
    if (state) lua_pushinteger(state, *static_cast<int *>(data));
    return 1;
  };
  ev->settle(ev->promise(L), push, &answer);
  return ev->await(L) == LUA_OK ? 1 : lua_error(L);
}

int main() {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  lua_pushcfunction(L, host);
  int status = lua_pcall(L, 0, 1, 0);
  std::puts(lua_tostring(L, -1));
  lua_close(L);
  return status;
}
