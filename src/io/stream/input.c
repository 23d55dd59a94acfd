#include "io/stream/input.h"

#include "platform/array.h"

#include <string.h>

#define MIN_ROOM (BLOCK_SIZE / 4)
#define SMALL_REST 1024

typedef struct Separator {
  size_t size;
  char bytes[];
} Separator;

void input_forget_search(Input *input) {
  if (input->separator) free(input->separator);
  input->separator = NULL;
  input->searched = 0;
}

static bool is_same_search(const Separator *separator, const ReadSpec *spec) {
  return separator && separator->size == spec->separator_size &&
         memcmp(separator->bytes, spec->separator, separator->size) == 0;
}

/* Without memory for the copy, the next search only starts again. */
static void remember_search(Input *input, const ReadSpec *spec, size_t searched) {
  if (!input->separator) {
    input->separator = malloc(sizeof(Separator) + spec->separator_size);
    if (!input->separator) return;
    input->separator->size = spec->separator_size;
    memcpy(input->separator->bytes, spec->separator, spec->separator_size);
  }
  input->searched = searched;
}

static Cut found(const ReadSpec *spec, size_t size, size_t consumed) {
  return (Cut){size > spec->size ? CUT_PAST_LIMIT : CUT_FOUND, size, consumed};
}

static Cut cut_line(Input *input, const ReadSpec *spec, bool ended) {
  const char *bytes = input_bytes(input);
  size_t size = input_size(input);
  Cut line = input_whole_line(input, spec->size);
  if (line.verdict != CUT_NEEDS_MORE) return line;
  input->searched = size;
  if (ended) return found(spec, size, size);
  bool too_long = size - (bytes[size - 1] == '\r') > spec->size;
  return (Cut){.verdict = too_long ? CUT_PAST_LIMIT : CUT_NEEDS_MORE};
}

static Cut cut_until(Input *input, const ReadSpec *spec, bool ended) {
  const char *bytes = input_bytes(input);
  size_t size = input_size(input), width = spec->separator_size;
  if (!is_same_search(input->separator, spec)) input_forget_search(input);
  const char *at = memmem(bytes + input->searched, size - input->searched, spec->separator, width);
  if (at) return found(spec, (size_t)(at - bytes), (size_t)(at - bytes) + width);
  size_t searched = size < width ? 0 : size - width + 1;
  remember_search(input, spec, searched);
  if (searched > spec->size) return (Cut){.verdict = CUT_PAST_LIMIT};
  return (Cut){.verdict = ended ? CUT_SHORT : CUT_NEEDS_MORE};
}

Cut input_cut(Input *input, const ReadSpec *spec, bool ended) {
  size_t size = input_size(input), wanted = spec->size;
  if (spec->mode == READ_EXACTLY && size >= wanted) return found(spec, wanted, wanted);
  if (spec->mode == READ_NOTHING && size >= wanted) return found(spec, 0, 0);
  if (size == 0) return (Cut){.verdict = ended ? CUT_END : CUT_NEEDS_MORE};
  switch (spec->mode) {
  case READ_LINE:
    return cut_line(input, spec, ended);
  case READ_UNTIL:
    return cut_until(input, spec, ended);
  case READ_SOME:
    size = size < wanted ? size : wanted;
    return found(spec, size, size);
  case READ_ALL:
    return ended || size > wanted ? found(spec, size, size) : (Cut){.verdict = CUT_NEEDS_MORE};
  default:
    return (Cut){.verdict = ended ? CUT_SHORT : CUT_NEEDS_MORE};
  }
}

void input_free(Blocks *blocks, Input *input) {
  input_forget_search(input);
  if (input->capacity == BLOCK_SIZE)
    block_give(blocks, input->data);
  else
    free(input->data);
  *input = (Input){0};
}

/* Moves the bytes to `start` in new memory. Returns false if that is NULL. */
static bool move_to(Blocks *blocks, Input *input, char *data, size_t start, size_t capacity) {
  if (!data) return false;
  Input moved = {data,     start,           start + input_size(input),
                 capacity, input->searched, input->separator};
  input->separator = NULL;
  memcpy(data + start, input_bytes(input), input_size(input));
  input_free(blocks, input);
  *input = moved;
  return true;
}

void input_fit(Blocks *blocks, Input *input) {
  size_t size = input_size(input);
  if (size == 0)
    input_free(blocks, input);
  else
    move_to(blocks, input, malloc(size), 0, size);
}

void input_consume(Blocks *blocks, Input *input, size_t size) {
  input->start += size;
  input->searched = 0;
  if (input_is_oversized(input)) input_fit(blocks, input);
}

char *input_restore(Blocks *blocks, Input *input, size_t size) {
  if (size == 0) return NULL;
  if (input->start < size) { /* with room for as much again, as more may follow */
    size_t held = input_size(input), start = 2 * size + held, capacity = start + held;
    if (!move_to(blocks, input, malloc(capacity), start, capacity)) return NULL;
  }
  input->start -= size;
  input->searched = 0;
  return input->data + input->start;
}

void input_shrink(Blocks *blocks, Input *input) {
  size_t size = input_size(input);
  if (input->capacity >= BLOCK_SIZE && size > 0 && size <= SMALL_REST) input_fit(blocks, input);
}

bool input_reserve(Blocks *blocks, Input *input) {
  if (input->capacity < BLOCK_SIZE)
    return move_to(blocks, input, block_take(blocks), 0, BLOCK_SIZE);
  if (input->capacity - input->end >= MIN_ROOM) return true;
  /* Moving the bytes down pays only if it frees at least as much as it moves. */
  if (input->start >= input_size(input)) {
    memmove(input->data, input_bytes(input), input_size(input));
    input->end -= input->start;
    input->start = 0;
  }
  return buffer_reserve(&input->data, &input->capacity, input->end + MIN_ROOM);
}

size_t origins_next_size(const Origins *origins, size_t size) {
  size_t oldest = origins->count ? origins->returned[origins->count - 1].size : size;
  return size < oldest ? size : oldest;
}

Span origins_take(Origins *origins, size_t size) {
  if (!origins->count) {
    origins->position += size;
    return (Span){origins->position - size, size};
  }
  Span *oldest = &origins->returned[origins->count - 1];
  Span taken = {oldest->start, origins_next_size(origins, size)};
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
