/* Blocks of memory for buffers. An idle stream holds none, and the loop keeps a couple spare, so a
 * busy one seldom allocates. */
#ifndef EVLOOP_IO_BLOCK_H
#define EVLOOP_IO_BLOCK_H

#include "scheduler/loop.h"

#include <stdlib.h>

BEGIN_INTERNAL

#define BLOCK_SIZE ((size_t)64 << 10)

/* Returns NULL if there is no memory. */
static inline void *block_take(Loop *loop) {
  for (size_t i = 0; i < COUNT_OF(loop->spare_blocks); i++) {
    void *block = loop->spare_blocks[i];
    loop->spare_blocks[i] = NULL;
    if (block) return block;
  }
  return malloc(BLOCK_SIZE);
}

static inline void block_give(Loop *loop, void *block) {
  for (size_t i = 0; i < COUNT_OF(loop->spare_blocks); i++) {
    if (loop->spare_blocks[i]) continue;
    loop->spare_blocks[i] = block;
    return;
  }
  free(block);
}

END_INTERNAL

#endif
