#include "io/stream/output.h"

#include "io/stream/block.h"

#include <string.h>

#define LARGE_STRING ((size_t)8 << 10)

typedef struct Chunk {
  Link link;
  Slice rest;
  size_t room; /* after `rest` */
  int anchor;  /* of a large string; 0 if the bytes follow the chunk */
  bool is_block;
} Chunk;

static Chunk *append_chunk(lua_State *L, Output *output, void *memory, size_t size) {
  if (!memory) raise_no_memory(L);
  Chunk *chunk = memory;
  *chunk = (Chunk){.rest.data = (char *)(chunk + 1), .room = size - sizeof *chunk};
  list_append(&output->chunks, &chunk->link);
  return chunk;
}

static Chunk *append_block(lua_State *L, Loop *loop, Output *output) {
  Chunk *chunk = append_chunk(L, output, block_take(blocks_of(loop)), BLOCK_SIZE);
  chunk->is_block = true;
  return chunk;
}

static Chunk *chunk_with_room(lua_State *L, Loop *loop, Output *output, size_t size) {
  if (!output->chunks) return append_block(L, loop, output);
  Chunk *last = CONTAINER_OF(output->chunks->previous, Chunk, link);
  if (last->room >= size) return last;
  if (!last->anchor) return append_block(L, loop, output);
  /* Between large strings there is seldom more than a header, which is not worth a block. */
  size_t bytes = sizeof(Chunk) + size + 256;
  return append_chunk(L, output, malloc(bytes), bytes);
}

void output_add(lua_State *L, Loop *loop, Output *output, int index) {
  size_t size;
  const char *text = lua_tolstring(L, index, &size);
  if (size == 0) return;
  if (size >= LARGE_STRING) {
    int anchor = anchor_new(L, loop, index);
    Chunk *chunk = append_chunk(L, output, malloc(sizeof *chunk), sizeof *chunk);
    chunk->anchor = anchor;
    chunk->rest = (Slice){text, size};
  } else {
    Chunk *chunk = chunk_with_room(L, loop, output, size);
    memcpy((char *)chunk->rest.data + chunk->rest.size, text, size);
    chunk->rest.size += size;
    chunk->room -= size;
  }
  output->added += size;
}

int output_peek(const Output *output, Slice slices[MAX_SLICES]) {
  int count = 0;
  LIST_EACH(link, output->chunks) {
    slices[count++] = CONTAINER_OF(link, Chunk, link)->rest;
    if (count == MAX_SLICES) break;
  }
  return count;
}

void output_advance(lua_State *L, Loop *loop, Output *output, size_t size) {
  output->sent += size;
  while (size > 0 && output->chunks) {
    Chunk *chunk = CONTAINER_OF(output->chunks, Chunk, link);
    if (size < chunk->rest.size) {
      chunk->rest = (Slice){chunk->rest.data + size, chunk->rest.size - size};
      return;
    }
    size -= chunk->rest.size;
    list_remove(&output->chunks, &chunk->link);
    if (chunk->anchor && L) anchor_drop(L, loop, chunk->anchor);
    if (chunk->is_block)
      block_give(blocks_of(loop), chunk);
    else
      free(chunk);
  }
}

void output_discard(lua_State *L, Loop *loop, Output *output) {
  uint64_t sent = output->sent;
  output_advance(L, loop, output, output_size(output));
  output->added = output->sent = sent;
}
