#include "io/stream/block.h"

LoopKey blocks_key;

static int free_spares(lua_State *L, Loop *loop) {
  (void)L;
  Blocks *blocks = blocks_of(loop);
  while (blocks->count) free(block_take(blocks));
  return 0;
}

void blocks_init(lua_State *L, Loop *loop) {
  Blocks *blocks = lua_newuserdatauv(L, sizeof *blocks, 0);
  blocks->count = 0;
  loop_set(loop, &blocks_key, blocks);
  lua_createtable(L, 0, 1);
  loop_push_function(L, loop, free_spares, ALWAYS, 0);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  luaL_ref(L, LUA_REGISTRYINDEX);
}
