/* For libFuzzer: wherever a chunked body is cut, it has the same data, end and verdict. The first
 * bytes choose between request and response, and the cuts. */
#include "http/chunk.h"

#include <stdlib.h>
#include <string.h>

#define SETTINGS 2
#define MAX_INPUT 65536

typedef struct Decoding {
  ChunkDecoder decoder;
  ChunkResult result;
  size_t used;
  uint64_t digest; /* Of the places of the bytes that were data. */
} Decoding;

/* Decodes a copy at the end of an array, so that the sanitizer sees a read past `size` bytes. */
static void feed(Decoding *into, const char *data, size_t size) {
  static char room[MAX_INPUT];
  const char *copy = memcpy(room + MAX_INPUT - size, data, size);
  size_t at = 0, used;
  do {
    into->result = chunk_decode(&into->decoder, copy + at, size - at, &used);
    at += used;
    if (at > size || (into->result == CHUNK_MORE && at != size)) abort();
    if ((into->result == CHUNK_DATA) != (into->decoder.remaining > 0)) abort();
    for (; at < size && into->decoder.remaining > 0; into->decoder.remaining--)
      into->digest = into->digest * 1000003 + into->used + at++;
  } while (into->result == CHUNK_DATA && into->decoder.remaining == 0);
  into->used += at;
}

/* The line that is written for a size is read as that size. */
static void check_line(uint64_t size) {
  char line[CHUNK_MAX_LINE];
  ChunkDecoder decoder = {0};
  size_t length = chunk_write_line(line, size), used;
  if (chunk_decode(&decoder, line, length, &used) == CHUNK_BAD) abort();
  if (used != length || decoder.remaining != size) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size <= SETTINGS || size > MAX_INPUT) return 0;
  Decoding whole = {.decoder.lenient = data[0] & 1}, pieces = whole;
  uint8_t seed = data[1];
  const char *body = (const char *)data + SETTINGS;
  size -= SETTINGS;
  feed(&whole, body, size);
  for (size_t at = 0, count; at < size; at += count) {
    seed = (uint8_t)(seed * 73 + 41);
    count = 1 + seed % (1 + data[1] % 16);
    if (count > size - at) count = size - at;
    feed(&pieces, body + at, count);
  }
  if (pieces.result != whole.result || pieces.decoder.error != whole.decoder.error) abort();
  if (pieces.used != whole.used || pieces.digest != whole.digest) abort();
  if (pieces.decoder.remaining != whole.decoder.remaining) abort();
  check_line(whole.decoder.remaining);
  return 0;
}
