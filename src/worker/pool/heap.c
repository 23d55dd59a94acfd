#include "worker/pool/heap.h"

#include <stdlib.h>

#define MAX_SPARE_BYTES ((size_t)512 << 10)

/* Sizes are exact, so any block from malloc may be kept. */
static void **spare_list(Heap *heap, size_t size) {
  bool fits = size > 0 && size <= LARGEST_SPARE && size % sizeof(void *) == 0;
  return fits ? &heap->spare[size / sizeof(void *)] : NULL;
}

void heap_empty(Heap *heap) {
  for (size_t i = 0; i < COUNT_OF(heap->spare); i++) {
    for (void **block; (block = heap->spare[i]); free(block)) heap->spare[i] = *block;
  }
  heap->spare_bytes = 0;
}

static void *take(Heap *heap, size_t size) {
  void **list = spare_list(heap, size), **block = list ? *list : NULL;
  if (!block) return malloc(size);
  *list = *block;
  heap->spare_bytes -= size;
  return block;
}

/* A full heap starts afresh, or sizes that are no longer in use would fill it for good. */
static void give_back(Heap *heap, void **block, size_t size) {
  void **list = spare_list(heap, size);
  if (!list) {
    free(block);
    return;
  }
  if (UNLIKELY(heap->spare_bytes > MAX_SPARE_BYTES)) heap_empty(heap);
  *block = *list;
  *list = block;
  heap->spare_bytes += size;
}

static void *allocate(void *heap, void *block, size_t old_size, size_t size) {
  if (size > 0) return block ? realloc(block, size) : take(heap, size);
  if (block) give_back(heap, block, old_size);
  return NULL;
}

void heap_serve(Heap *heap, lua_State *L) {
  if (!WATCHES_FREES) lua_setallocf(L, allocate, heap);
}
