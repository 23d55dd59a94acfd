#include "io/stream/origins.h"

#include "platform/array.h"

#include <stdlib.h>
#include <string.h>

Span origins_take(Origins *origins, size_t size) {
  if (!origins->count) {
    origins->position += size;
    return (Span){origins->position - size, size};
  }
  Span *oldest = &origins->returned[origins->count - 1];
  Span taken = {oldest->start, size < oldest->size ? size : oldest->size};
  *oldest = (Span){oldest->start + taken.size, oldest->size - taken.size};
  origins->count -= oldest->size == 0;
  return taken;
}

size_t origins_count(const Origins *origins, size_t size) {
  size_t spans = 1;
  for (size_t i = origins->count; i > 0 && size > origins->returned[i - 1].size; i--, spans++)
    size -= origins->returned[i - 1].size;
  return spans;
}

/* A span that ends where the next begins joins that, so bytes that come back newest first need no
 * memory. */
bool origins_return(Origins *origins, Span span, size_t *offset) {
  size_t place = origins->count;
  for (*offset = 0; place > 0 && origins->returned[place - 1].start < span.start; place--)
    *offset += origins->returned[place - 1].size;
  Span *next = place > 0 ? &origins->returned[place - 1] : NULL;
  if (span.start + span.size == (next ? next->start : origins->position)) {
    if (next)
      *next = (Span){span.start, span.size + next->size};
    else
      origins->position = span.start;
    return true;
  }
  if (!ARRAY_RESERVE(origins->returned, origins->capacity, origins->count + 1)) return false;
  Span *at = origins->returned + place;
  memmove(at + 1, at, (origins->count++ - place) * sizeof *at);
  *at = span;
  return true;
}

void origins_free(Origins *origins) {
  free(origins->returned);
  *origins = (Origins){0};
}
