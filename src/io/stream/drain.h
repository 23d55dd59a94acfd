/* A drain is a promise that waits for a stream's output to be sent: of a write, a flush, a shutdown
 * or a close. It is pinned while it is in one of the stream's lists, and the stream is anchored
 * while those are not empty. */
#ifndef EVLOOP_IO_STREAM_DRAIN_H
#define EVLOOP_IO_STREAM_DRAIN_H

#include "io/stream/stream.h"

BEGIN_INTERNAL

typedef struct Drain {
  Promise promise;
  Link link;
  List *list;
  uint64_t target; /* for the output's `sent` */
  bool closes;
} Drain;

static inline Drain *drain_of(Link *link) { return CONTAINER_OF(link, Drain, link); }

/* Pushes a drain that is in no list yet. */
Drain *drain_new(lua_State *L, Loop *loop, const Stream *stream);

/* The stream is at index 1, and the drain on top. */
void drain_enlist(lua_State *L, Loop *loop, Stream *stream, Drain *drain, List *list);

/* Fulfils those whose target has been reached. */
void drains_fulfil(lua_State *L, Loop *loop, const Stream *stream, List *list);

/* Has the error on top, and leaves it. Returns whether anybody was waiting. */
bool drains_reject(lua_State *L, Loop *loop, List *list);

void drains_unref(lua_State *L, Loop *loop, const Stream *stream);

/* Anchors the stream at index 1, and has it keep the loop alive; and the reverse. */
void stream_anchor(lua_State *L, Loop *loop, Stream *stream);
void stream_drop_anchor(lua_State *L, Loop *loop, Stream *stream);

END_INTERNAL

#endif
