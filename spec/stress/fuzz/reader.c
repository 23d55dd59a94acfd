/* For libFuzzer: however a stream's bytes are cut into reads, each way of reading gives what it
 * gives on the whole input. The first bytes choose the way, the limit, the separator and the cuts.
 */
#include "io/stream/input.h"

#include <stdlib.h>
#include <string.h>

#define SETTINGS 8

typedef struct Feed {
  Input input;
  const uint8_t *rest;
  size_t left;
} Feed;

static Blocks blocks;

static void feed(Feed *from, size_t size) {
  for (size = size < from->left ? size : from->left; size > 0;) {
    if (!input_reserve(&blocks, &from->input)) abort();
    size_t room = from->input.capacity - from->input.end, count = size < room ? size : room;
    memcpy(from->input.data + from->input.end, from->rest, count);
    from->input.end += count;
    from->rest += count;
    from->left -= count;
    size -= count;
  }
}

static Cut cut_in_pieces(Feed *from, const ReadSpec *request, uint8_t *seed) {
  for (;;) {
    Cut cut = input_cut(&from->input, request, from->left == 0);
    if (cut.verdict != CUT_NEEDS_MORE) return cut;
    input_shrink(&blocks, &from->input);
    *seed = (uint8_t)(*seed * 73 + 41);
    feed(from, 1 + *seed % 16);
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < SETTINGS) return 0;
  ReadSpec request = {.mode = (ReadMode)(READ_EXACTLY + data[0] % 4),
                      .size = data[1] ? data[1] : SIZE_MAX,
                      .separator = (const char *)data + 4,
                      .separator_size = 1 + data[2] % 4};
  uint8_t seed = data[3];
  Feed whole = {.rest = data + SETTINGS, .left = size - SETTINGS}, pieces = whole;
  feed(&whole, SIZE_MAX);
  for (;;) {
    Cut expected = input_cut(&whole.input, &request, true);
    Cut got = cut_in_pieces(&pieces, &request, &seed);
    if (got.verdict != expected.verdict) abort();
    if (got.verdict != CUT_FOUND) break;
    if (got.size != expected.size || got.consumed != expected.consumed) abort();
    if (memcmp(input_bytes(&pieces.input), input_bytes(&whole.input), got.size) != 0) abort();
    input_consume(&blocks, &whole.input, got.consumed);
    input_consume(&blocks, &pieces.input, got.consumed);
  }
  input_free(&blocks, &whole.input);
  input_free(&blocks, &pieces.input);
  return 0;
}
