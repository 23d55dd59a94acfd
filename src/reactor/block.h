/* Blocks of memory for buffers. An idle stream holds none, and each loop has a couple spare, so a
 * busy one seldom allocates. */
#ifndef EVLOOP_REACTOR_BLOCK_H
#define EVLOOP_REACTOR_BLOCK_H

#include "platform/config.h"

#include <stdlib.h>

BEGIN_INTERNAL

#define BLOCK_SIZE ((size_t)64 << 10)

typedef struct Blocks {
  size_t count;
  void *spare[2];
} Blocks;

/* Returns NULL if there is no memory. */
static inline void *block_take(Blocks *blocks) {
  return blocks->count ? blocks->spare[--blocks->count] : malloc(BLOCK_SIZE);
}

static inline void block_give(Blocks *blocks, void *block) {
  if (blocks->count < COUNT_OF(blocks->spare))
    blocks->spare[blocks->count++] = block;
  else
    free(block);
}

/* A block that stays a spare, and so is only good until the next is taken; or NULL. */
static inline char *block_scratch(Blocks *blocks) {
  char *block = block_take(blocks);
  if (block) block_give(blocks, block);
  return block;
}

END_INTERNAL

#endif
