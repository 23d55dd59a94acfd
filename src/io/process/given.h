/* A stream or Lua file that becomes one of a child's standard descriptors.
 *
 * O_NONBLOCK is shared by all who have the descriptor. The loop needs it set, and a child expects
 * it clear, so a stream that has it *moves*: it is closed here. Files and the standard streams
 * block already, and stay open. */
#ifndef EVLOOP_IO_PROCESS_GIVEN_H
#define EVLOOP_IO_PROCESS_GIVEN_H

#include "io/stream/stream.h"

BEGIN_INTERNAL

typedef struct Given {
  int fd;
  Stream *moved; /* NULL for what stays open here */
} Given;

/* Returns NULL if the argument is a stream or Lua file that goes the way that `standard` does.
 * Otherwise pushes and returns what is wrong. */
const char *given_misuse(lua_State *L, Loop *loop, int argument, int standard);

/* Sends what it has buffered, and raises an error object if bytes would still be lost. */
Given given_prepare(lua_State *L, Loop *loop, int argument, int standard);

/* Call the first before the child starts, and the second after. Neither can fail. The second closes
 * the streams that have moved, or leaves them as they were. */
void given_begin(const Given given[3]);
void given_end(Loop *loop, const Given given[3], bool started);

END_INTERNAL

#endif
