/* A member's state makes and collects a coroutine and a promise for every job. The collector frees
 * them in bursts that overflow malloc's quick lists, so the member keeps such blocks for reuse. */
#ifndef EVLOOP_WORKER_POOL_HEAP_H
#define EVLOOP_WORKER_POOL_HEAP_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

#define LARGEST_SPARE 1024

typedef struct Heap {
  void *spare[LARGEST_SPARE / sizeof(void *) + 1]; /* by size; each begins with the next */
  size_t spare_bytes;
} Heap;

/* For a state from luaL_newstate. The heap starts as zeroes, and is emptied after lua_close. */
void heap_serve(Heap *heap, lua_State *L);
void heap_empty(Heap *heap);

END_INTERNAL

#endif
