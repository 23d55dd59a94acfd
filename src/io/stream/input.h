/* A stream's buffer of bytes that have been read, and how each way of reading cuts its result from
 * them. Nothing here does I/O or knows Lua. */
#ifndef EVLOOP_IO_STREAM_INPUT_H
#define EVLOOP_IO_STREAM_INPUT_H

#include "reactor/reactor.h"

#include <string.h>

BEGIN_INTERNAL

typedef struct Input {
  char *data;
  size_t start, end, capacity;
  /* This many bytes are known not to begin the separator, so a read that is tried again goes on
   * from there. The separator is a copy that the input owns; NULL stands for a newline. */
  size_t searched;
  struct Separator *separator;
} Input;

typedef enum ReadMode {
  READ_SOME,
  READ_EXACTLY,
  READ_LINE,
  READ_UNTIL,
  READ_ALL,
  READ_NOTHING
} ReadMode;

typedef struct ReadSpec {
  ReadMode mode;
  size_t size; /* the exact size, the most that is allowed, or the least to wait for */
  const char *separator;
  size_t separator_size;
} ReadSpec;

typedef enum Verdict {
  CUT_FOUND,
  CUT_NEEDS_MORE,
  CUT_PAST_LIMIT,
  CUT_SHORT, /* the input has ended in the middle */
  CUT_END,
} Verdict;

typedef struct Cut {
  Verdict verdict;
  size_t size, consumed; /* of the result, and of that with its separator */
} Cut;

static inline size_t input_size(const Input *input) { return input->end - input->start; }

static inline const char *input_bytes(const Input *input) {
  return input->data ? input->data + input->start : "";
}

/* Frees the separator. The next search begins at the first byte. */
void input_forget_search(Input *input);

/* Looks for a line that has its newline. The input is not empty. */
static inline Cut input_whole_line(Input *input, size_t limit) {
  if (UNLIKELY(input->separator)) input_forget_search(input);
  const char *bytes = input->data + input->start;
  const char *newline = memchr(bytes + input->searched, '\n', input_size(input) - input->searched);
  if (!newline) return (Cut){.verdict = CUT_NEEDS_MORE};
  size_t length = (size_t)(newline - bytes), size = length - (length > 0 && newline[-1] == '\r');
  return (Cut){size > limit ? CUT_PAST_LIMIT : CUT_FOUND, size, length + 1};
}

Cut input_cut(Input *input, const ReadSpec *spec, bool ended);

/* Whether the buffer is empty, or has grown for bytes of which most have been taken. */
static inline bool input_is_oversized(const Input *input) {
  return input_size(input) <= (input->capacity > BLOCK_SIZE ? input->capacity / 4 : 0);
}

/* Keeps only as much memory as the bytes need. */
void input_fit(Blocks *blocks, Input *input);

void input_consume(Blocks *blocks, Input *input, size_t size);

/* Adds bytes before the first, and returns where to write them; NULL if there are none, or there is
 * no memory. */
char *input_restore(Blocks *blocks, Input *input, size_t size);

/* Makes room after `end`. Returns false if there is no memory. */
bool input_reserve(Blocks *blocks, Input *input);

/* Gives the block back if only a few bytes are left in it. */
void input_shrink(Blocks *blocks, Input *input);

/* Frees the memory, and any bytes in it. */
void input_free(Blocks *blocks, Input *input);

typedef struct Span {
  uint64_t start;
  size_t size;
} Span;

/* Where in the input the bytes that a reader has taken came from, so that bytes which are given
 * back get their old order again, whenever they come. Start with all zeros. */
typedef struct Origins {
  uint64_t position; /* of the first byte that nobody has taken yet */
  Span *returned;    /* the bytes at the front of the buffer that were given back, newest first */
  size_t count, capacity;
} Origins;

/* Takes the first bytes of the buffer that belong together: at least one, and at most `size`. */
Span origins_take(Origins *origins, size_t size);

/* The size of what that would take. */
size_t origins_next_size(const Origins *origins, size_t size);

/* How many such spans the first `size` bytes are. */
size_t origins_count(const Origins *origins, size_t size);

/* Notes that a span is back. Gives how many bytes of the buffer come before it, or returns false if
 * there is no memory. */
bool origins_return(Origins *origins, Span span, size_t *offset);

void origins_free(Origins *origins);

END_INTERNAL

#endif
