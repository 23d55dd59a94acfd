/* Writing. A task's writes are gathered until it waits, and then go in one system call. */
#include "io/stream/stream.h"

#include "io/fs/file_position.h"

#include <errno.h>
#include <string.h>

#define HIGH_WATER ((size_t)64 << 10)

/* A queue that needs more than this at one go lets the loop take a turn in between. */
#define MAX_WRITES_IN_A_ROW 64

#define LARGE_STRING ((size_t)8 << 10)

typedef struct Chunk {
  Link link;
  Slice rest;
  size_t room; /* after `rest` */
  int anchor;  /* of a large string; 0 if the bytes follow the chunk */
  bool is_block;
  uint64_t after; /* it waits until the partner has sent this much */
} Chunk;

static uint64_t partner_size(const Output *output) {
  return output->partner ? output->partner->added : 0;
}

/* This and the next two return NULL if there is no memory. */
static Chunk *append_chunk(Output *output, void *memory, size_t size) {
  if (!memory) return NULL;
  Chunk *chunk = memory;
  *chunk = (Chunk){.rest.data = (char *)(chunk + 1), .room = size - sizeof *chunk};
  chunk->after = partner_size(output);
  output_lock(output);
  list_append(&output->chunks, &chunk->link);
  output_unlock(output);
  return chunk;
}

static Chunk *append_block(Loop *loop, Output *output) {
  Chunk *chunk = append_chunk(output, block_take(blocks_of(loop)), BLOCK_SIZE);
  if (chunk) chunk->is_block = true;
  return chunk;
}

static Chunk *chunk_with_room(Loop *loop, Output *output, size_t size) {
  if (output->chunks) {
    Chunk *last = CONTAINER_OF(output->chunks->previous, Chunk, link);
    bool follows = last->after >= partner_size(output);
    if (last->room >= size && follows) return last;
    if (!last->anchor && follows) return append_block(loop, output);
  } else if (blocks_of(loop)->count > 0) {
    return append_block(loop, output);
  }
  /* There is seldom enough to be worth a new block between large strings or the partner's bytes,
   * or when one task writes to many streams. */
  size_t bytes = sizeof(Chunk) + size + 256;
  return append_chunk(output, malloc(bytes), bytes);
}

/* The output is locked, and this unlocks it. */
ALWAYS_INLINE void count_added(Output *output, size_t size) {
  output->added += size;
  output_publish(output, output_size(output));
  output_unlock(output);
}

/* For fewer bytes than a large string has, and at least one. */
ALWAYS_INLINE bool copy_small(Loop *loop, Output *output, const char *bytes, size_t size) {
  Chunk *chunk = chunk_with_room(loop, output, size);
  if (!chunk) return false;
  output_lock(output);
  memcpy((char *)chunk->rest.data + chunk->rest.size, bytes, size);
  chunk->rest.size += size;
  chunk->room -= size;
  count_added(output, size);
  return true;
}

bool output_copy(Loop *loop, Output *output, evloop_Bytes bytes) {
  if (bytes.size < LARGE_STRING)
    return !bytes.size || copy_small(loop, output, bytes.data, bytes.size);
  Chunk *chunk = append_chunk(output, malloc(sizeof *chunk + bytes.size), sizeof *chunk);
  if (!chunk) return false;
  memcpy(chunk + 1, bytes.data, bytes.size);
  output_lock(output);
  chunk->rest.size = bytes.size;
  count_added(output, bytes.size);
  return true;
}

/* Adds the string at `index`. [-0, +0, m] */
ALWAYS_INLINE void output_add(lua_State *L, Loop *loop, Output *output, int index) {
  size_t size;
  const char *text = lua_tolstring(L, index, &size);
  if (size >= LARGE_STRING) {
    int anchor = anchor_new(L, loop, index);
    Chunk *chunk = append_chunk(output, malloc(sizeof *chunk), sizeof *chunk);
    if (!chunk) raise_no_memory(L);
    chunk->anchor = anchor;
    output_lock(output);
    chunk->rest = (Slice){text, size};
    count_added(output, size);
  } else if (size > 0 && !copy_small(loop, output, text, size)) {
    raise_no_memory(L);
  }
}

static bool must_wait(const Chunk *chunk, const Output *partner) {
  return partner && !partner->given_up && output_position(partner) < chunk->after &&
         output_position(partner) < partner->added;
}

int output_peek(const Output *output, Slice slices[MAX_SLICES]) {
  int count = 0;
  size_t skip = (size_t)(output_position(output) - output->sent);
  LIST_EACH(link, output->chunks) {
    const Chunk *chunk = CONTAINER_OF(link, Chunk, link);
    if (UNLIKELY(skip >= chunk->rest.size)) {
      skip -= chunk->rest.size;
      continue;
    }
    if (must_wait(chunk, output->partner)) break;
    slices[count++] = (Slice){chunk->rest.data + skip, chunk->rest.size - skip};
    skip = 0;
    if (count == MAX_SLICES) break;
  }
  return count;
}

void output_advance(lua_State *L, Loop *loop, Output *output, size_t size) {
  output->sent += size;
  output_publish(output, output_size(output));
  while (size > 0 && output->chunks) {
    Chunk *chunk = CONTAINER_OF(output->chunks, Chunk, link);
    if (size < chunk->rest.size) {
      chunk->rest = (Slice){chunk->rest.data + size, chunk->rest.size - size};
      return;
    }
    size -= chunk->rest.size;
    list_remove(&output->chunks, &chunk->link);
    if (chunk->anchor && L) anchor_drop(L, loop, chunk->anchor);
    if (chunk->is_block)
      block_give(blocks_of(loop), chunk);
    else
      free(chunk);
  }
}

void output_discard(lua_State *L, Loop *loop, Output *output) {
  bool locks = !loop_forked(loop); /* a thread of the parent's may have had the mutex */
  if (locks) output_lock(output);
  uint64_t sent = output_position(output);
  output_advance(L, loop, output, output_size(output));
  output->added = output->sent = sent;
  if (locks) output_unlock(output);
}

void stream_anchor_at(lua_State *L, Loop *loop, Stream *stream, int index) {
  if (UNLIKELY(stream->writer) && stream->can_read && stream->transport == &file_transport)
    file_unread(stream);
  if (!stream->anchor) {
    stream->anchor = anchor_new(L, loop, index);
    stream->from_handler = false;
    handle_set_busy(loop, &stream->handle, true);
    loop_set_owner(loop);
  }
  stream->from_handler |= failure_handler_is_running(loop);
}

static void drop_anchor(lua_State *L, Loop *loop, Stream *stream) {
  if (!stream->anchor) return;
  if (stream->ending == CLOSED) deferred_remove(loop, &stream->deferred);
  anchor_drop(L, loop, stream->anchor);
  stream->anchor = 0;
  handle_set_busy(loop, &stream->handle, false);
}

/* One rejected promise stands for the failure from now on: later calls return it, and it is
 * reported unless one of them, or a drain, is awaited. */
static void fail(lua_State *L, Loop *loop, Stream *stream) {
  deferred_add(loop, &stream->deferred); /* for another try, if memory runs out */
  if (stream_is_stacked(stream)) stacked_take_failure(L, loop, stream);
  anchor_push(L, stream->anchor);
  Promise *failure = promise_new_plain(L, loop);
  if (stream->from_handler) failure_blame_handler(failure);
  stream_push_error(L, stream, stream->write_error, "cannot write");
  table_set_integer(L, "undelivered", (lua_Integer)output_size(&stream->output));
  promise_pin(L, loop, failure, -2);
  lua_insert(L, -3);
  lua_setiuservalue(L, -2, STREAM_FAILURE);
  lua_pop(L, 1);
  stream->failed = true;
  stream->departed = stream_is_departure(stream, stream->write_error);
  stream_mark_cut_short(loop, stream);
  output_discard(L, loop, &stream->output);
  if (stream->ending == CLOSING) stream_release(loop, stream);
  if (stream->departed)
    promise_reject_quietly(L, loop, failure);
  else
    promise_reject(L, loop, failure);
}

static int send_some(lua_State *L, Loop *loop, Stream *stream) {
  Output *output = &stream->output;
  Transfer sent = (Transfer)(output_position(output) - output->sent);
  if (sent == 0) {
    Slice slices[MAX_SLICES];
    int count = output_peek(output, slices);
    sent = count ? stream->transport->write(stream, slices, count) : -EAGAIN;
    if (!count && !stream->write_needs) stream_retry_next_turn(loop, stream);
  }
  if (sent < 0) return (int)-sent;
  output_advance(L, loop, output, (size_t)sent);
  return 0;
}

int stream_send(lua_State *L, Loop *loop, Stream *stream) {
  int error = 0;
  for (int writes = 0; !error && stream->output.chunks; writes++) {
    if (writes == MAX_WRITES_IN_A_ROW &&
        (stream->write_needs ? stream->write_needs == IO_WRITE
                             : stream_retry_next_turn(loop, stream)))
      return EAGAIN;
    output_lock(&stream->output);
    error = send_some(L, loop, stream);
    output_unlock(&stream->output);
  }
  return error;
}

static int end_output(Loop *loop, Stream *stream) {
  const Transport *transport = stream->transport;
  int error = 0;
  if (stream->ending == CLOSING) {
    if (stream_is_stacked(stream)) error = transport->shutdown(stream);
    if (error) return error;
    if (transport->prepare_close && !transport->prepare_close(stream)) return EAGAIN;
    stream_linger(loop, stream);
    error = stream_release(loop, stream);
  } else if (stream->ending == SHUTTING_DOWN) {
    error = transport->shutdown(stream);
    if (!error) stream->ending = SHUT_DOWN;
  }
  if (!error) stream->reached = stream->ending;
  return error;
}

void stream_flush_queue(lua_State *L, Loop *loop, Stream *stream) {
  if (!stream->anchor || stream->opening) return;
  if (!stream->write_error && stream->ending != CLOSED) {
    if (UNLIKELY(stream_is_stacked(stream)) && !stream->write_blocked)
      stacked_before_send(L, loop, stream);
    int error = !stream->write_blocked ? stream_send(L, loop, stream)
                : stream->watch.error  ? stream->watch.error
                                       : EAGAIN;
    if (!error) error = end_output(loop, stream);
    stream->write_blocked = error == EAGAIN;
    if (error != EAGAIN) stream->write_error = error;
  }
  if (UNLIKELY(stream->write_error)) {
    stream->write_blocked = false;
    if (!stream->failed) fail(L, loop, stream);
  }
  if (UNLIKELY(stream->pipings)) pipings_wake(loop, stream);
  if (UNLIKELY(stream->uppers)) stacked_wake_writers(loop, stream);
  drains_settle(L, loop, stream);
  if (!stream->output.chunks && !stream->write_blocked) drop_anchor(L, loop, stream);
}

void stream_flush_queue_now(lua_State *L, Loop *loop, Stream *stream) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (stream->write_needs && !stream->opening) stream->write_blocked = false;
  stream_flush_queue(L, loop, stream);
  stream_watch(loop, stream);
  if (stream_is_stacked(stream) && stream->can_write)
    stream_flush_queue_now(L, loop, stacked_lower(stream));
}

void stream_push_unwritable(lua_State *L, const Stream *stream) {
  stream_push_closed(L, stream,
                     stream->ending < CLOSING ? "cannot write: the stream is shut down"
                                              : "cannot write: the stream is closed");
}

bool stream_refuses(lua_State *L, Loop *loop, Stream *stream, int index, Ending most) {
  if (UNLIKELY(stream->write_error)) stream_flush_queue(L, loop, stream);
  if (stream->failed) {
    lua_getiuservalue(L, index, STREAM_FAILURE);
  } else if (stream->ending > most) {
    stream_push_unwritable(L, stream);
    promise_wrap(L, loop, REJECTED);
  }
  return stream->failed || stream->ending > most;
}

Stream *stream_check_writable(lua_State *L, Loop *loop) {
  Stream *stream = stream_check(L, loop);
  luaL_argcheck(L, stream->can_write, 1, "the stream is only for reading");
  return stream;
}

/* Pushes a promise of there being no more than `left` of the bytes that are queued now. */
static int push_drained(lua_State *L, Loop *loop, Stream *stream, int index, size_t left,
                        DrainGoal goal) {
  if (stream->failed)
    lua_getiuservalue(L, index, STREAM_FAILURE);
  else if (output_size(&stream->output) <= left)
    promise_push_done(L, loop);
  else
    drain_push(L, loop, stream, index, goal, stream->output.added - left);
  return 1;
}

ALWAYS_INLINE void begin_write(lua_State *L, Loop *loop, Stream *stream, int index) {
  if (UNLIKELY(stream->is_standard)) standard_before_write(L, loop, stream);
  stream_anchor_at(L, loop, stream, index);
  deferred_add(loop, &stream->deferred);
}

void stream_begin_write(lua_State *L, Loop *loop, Stream *stream, int index) {
  begin_write(L, loop, stream, index);
}

void stream_queue(lua_State *L, Loop *loop, Stream *stream) {
  int top = lua_gettop(L);
  begin_write(L, loop, stream, top - 1);
  output_add(L, loop, &stream->output, top);
}

/* Pushes the promise of a write, which has added all that follows `before`. */
ALWAYS_INLINE int end_write(lua_State *L, Loop *loop, Stream *stream, int index, uint64_t before) {
  /* Bytes count as awaits, or a task whose writes never wait would starve the others. */
  await_spend(loop, (stream->output.added - before) / BYTES_PER_AWAIT);
  if (!loop_in_task(loop) ||
      (output_size(&stream->output) > HIGH_WATER && !stream->write_blocked)) {
    stream_flush_queue_now(L, loop, stream);
    if (!stream->readers.wanted && !stream->watch.error) deferred_remove(loop, &stream->deferred);
  }
  /* A script's last write must be able to fail it. */
  size_t left = stream->is_standard && !loop_in_task(loop) ? 0 : HIGH_WATER;
  return push_drained(L, loop, stream, index, left, DRAIN_ROOM);
}

int stream_write(lua_State *L, Loop *loop) {
  Stream *stream = stream_check_writable(L, loop);
  int top = lua_gettop(L);
  for (int i = 2; i <= top; i++) luaL_checkstring(L, i);
  if (stream_refuses(L, loop, stream, 1, STAYS_OPEN)) return 1;
  begin_write(L, loop, stream, 1);
  uint64_t before = stream->output.added;
  for (int i = 2; i <= top; i++) output_add(L, loop, &stream->output, i);
  return end_write(L, loop, stream, 1, before);
}

void stream_write_pieces(lua_State *L, Loop *loop, Stream *stream, int index,
                         const evloop_Bytes *pieces, int count, int tail) {
  if (stream_refuses(L, loop, stream, index, STAYS_OPEN)) return;
  begin_write(L, loop, stream, index);
  uint64_t before = stream->output.added;
  for (int i = 0; i < count; i++)
    if (!output_copy(loop, &stream->output, pieces[i])) raise_no_memory(L);
  if (tail) output_add(L, loop, &stream->output, tail);
  end_write(L, loop, stream, index, before);
}

int stream_bytes_written(lua_State *L, Loop *loop) {
  lua_pushinteger(L, (lua_Integer)stream_check_writable(L, loop)->output.sent);
  return 1;
}

int stream_flush(lua_State *L, Loop *loop) {
  Stream *stream = stream_check_writable(L, loop);
  if (stream_refuses(L, loop, stream, 1, CLOSING)) return 1;
  stream_flush_queue_now(L, loop, stream);
  return push_drained(L, loop, stream, 1, 0, DRAIN_FLUSH);
}
