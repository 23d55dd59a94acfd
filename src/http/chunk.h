/* The chunked framing of a body. The decoder is a pure function over bytes that can stop and go
 * on at any byte, so its caller never has to keep any. It sees only the framing: the caller moves
 * the data. Extensions and trailers are checked and dropped. */
#ifndef EVLOOP_HTTP_CHUNK_H
#define EVLOOP_HTTP_CHUNK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* How many bytes extensions and trailers may take, beyond as many as the data between them. */
enum { CHUNK_MAX_OVERHEAD = 16000 };

/* A new decoder is all zeros. */
typedef struct ChunkDecoder {
  uint64_t remaining; /* Bytes of data that come next. The caller subtracts those that it takes. */
  const char *error;  /* After CHUNK_BAD: a static phrase that names the cause. */
  bool lenient;       /* Set for a response: some servers pad a chunk's size with white space. */

  uint8_t state, name_size;
  char name[18]; /* The start of a trailer's name: longer than any that has a FieldKind. */
  uint32_t overhead;
  uint64_t size;
} ChunkDecoder;

typedef enum ChunkResult {
  CHUNK_DATA, /* `remaining` bytes of data follow what was used. */
  CHUNK_MORE, /* All of the input was used. */
  CHUNK_DONE, /* The body ends after what was used. */
  CHUNK_BAD
} ChunkResult;

/* Reads framing from the start of `data`, and sets `*used` to the count of bytes that it was.
 * It uses nothing while `remaining` is not 0, nor after CHUNK_DONE or CHUNK_BAD, which it repeats.
 */
ChunkResult chunk_decode(ChunkDecoder *decoder, const char *data, size_t size, size_t *used);

enum { CHUNK_MAX_LINE = 18 };

/* Writes the line that comes before `size` bytes of data, and returns its length. */
size_t chunk_write_line(char line[CHUNK_MAX_LINE], uint64_t size);

#pragma GCC visibility pop

#endif
