/* Where in a stream's input the bytes that a reader has taken came from, so that bytes which are
 * given back get their old order again, whenever they come. */
#ifndef EVLOOP_IO_STREAM_ORIGINS_H
#define EVLOOP_IO_STREAM_ORIGINS_H

#include "platform/config.h"

BEGIN_INTERNAL

typedef struct Span {
  uint64_t start;
  size_t size;
} Span;

/* Start with all zeros. */
typedef struct Origins {
  uint64_t position; /* of the first byte that nobody has taken yet */
  Span *returned;    /* the bytes at the front of the buffer that were given back, newest first */
  size_t count, capacity;
} Origins;

/* Takes the first bytes of the buffer that belong together: at least one, and at most `size`. */
Span origins_take(Origins *origins, size_t size);

/* How many such spans the first `size` bytes are. */
size_t origins_count(const Origins *origins, size_t size);

/* Notes that a span is back. Gives how many bytes of the buffer come before it, or returns false if
 * there is no memory. */
bool origins_return(Origins *origins, Span span, size_t *offset);

void origins_free(Origins *origins);

END_INTERNAL

#endif
