/* A stream's queue of bytes to be written. Small pieces are copied together. A large string is not
 * copied, but anchored until it has been sent. */
#ifndef EVLOOP_IO_STREAM_OUTPUT_H
#define EVLOOP_IO_STREAM_OUTPUT_H

#include "io/stream/block.h"
#include "platform/descriptor.h"
#include "scheduler/operation.h"

BEGIN_INTERNAL

typedef struct Output {
  List chunks;
  uint64_t added, sent; /* since the stream was opened */
} Output;

static inline size_t output_size(const Output *output) {
  return (size_t)(output->added - output->sent);
}

/* Adds the string at `index`. [-0, +0, m] */
void output_add(lua_State *L, Loop *loop, Output *output, int index);

/* Gives the first of the queued bytes, and returns the number of slices. */
int output_peek(const Output *output, Slice slices[MAX_SLICES]);

/* Drops bytes from the front. L is NULL when the state is closing. */
void output_advance(lua_State *L, Loop *loop, Output *output, size_t size);

/* Drops all of it, as if it had never been added. */
void output_discard(lua_State *L, Loop *loop, Output *output);

END_INTERNAL

#endif
