#include "io/stream/block.h"

static int free_spares(lua_State *L) {
  Blocks *blocks = loop_of(L)->blocks;
  while (blocks->count) free(block_take(blocks));
  return 0;
}

void blocks_init(lua_State *L, Loop *loop) {
  loop->blocks = lua_newuserdatauv(L, sizeof *loop->blocks, 0);
  loop->blocks->count = 0;
  lua_createtable(L, 0, 1);
  loop_push_function(L, loop, free_spares);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  luaL_ref(L, LUA_REGISTRYINDEX);
}
