#include "io/fs/file_position.h"

#include "io/blocking_call.h"
#include "io/fs/file_order.h"

#include <errno.h>
#include <string.h>

/* Spreads addresses over the pool's table of claims. */
#define GOLDEN_RATIO 0x9e3779b97f4a7c15U

uint64_t file_claim_key(const Stream *stream) {
  return stream->writer ? file_order_key(stream) : (uintptr_t)stream * GOLDEN_RATIO | 1;
}

bool file_is_seeking(Stream *stream) {
  if (stream->may_be_seeking)
    stream->may_be_seeking =
        thread_pool_is_claimed(loop_reactor(stream->loop)->pool, file_claim_key(stream));
  return stream->may_be_seeking;
}

/* Nothing is read ahead while a write or a seek is to come, so the descriptor is free to move. */
void file_unread(Stream *stream) {
  size_t size = input_size(&stream->input);
  if ((size || stream->state) && file_seek(stream->watch.fd, 0, SEEK_CUR) < 0) return;
  input_free(blocks_of(stream->loop), &stream->input);
  stream->origins.count = 0;
  stream->dropped_at = stream->origins.position += size;
  stream->at_end = stream->end_delivered = false;
  stream->tried_reader = 0;
  size += file_disown_read(stream);
  if (size) file_seek(stream->watch.fd, -(int64_t)size, SEEK_CUR);
}

/* The data and the result of a seek, a sync or a stat on the pool. */
typedef struct FileRequest {
  uint64_t written; /* where the writes before it end in the output */
  int64_t offset;
  int whence;
  FileStatus status;
} FileRequest;

/* The call has a descriptor of its own, so the stream may close meanwhile. */
static void prepare(lua_State *L, BlockingCall *op) {
  Stream *stream = lua_touserdata(L, 1);
  memcpy(op->result, op->data.data, sizeof(FileRequest));
  op->call.claims[0].key = file_claim_key(stream);
  op->error = file_duplicate(stream->watch.fd, &op->fd);
  user_value_copy(L, -1, 1, 1);
}

/* Raises unless the writes before the call have been made. */
static void check_written(lua_State *L, const BlockingCall *op) {
  Stream *stream = lua_touserdata(L, 2);
  output_lock(&stream->output);
  uint64_t position = output_position(&stream->output);
  output_unlock(&stream->output);
  if (position >= ((FileRequest *)op->result)->written) return;
  if (stream->write_error)
    stream_push_error(L, stream, stream->write_error, "cannot write");
  else
    stream_push_closed(L, stream, "the writes before it were not made");
  lua_error(L);
}

static int reject(lua_State *L, Loop *loop, Stream *stream, int error, const char *action) {
  if (stream->ending >= CLOSING)
    stream_push_closed(L, stream, lua_pushfstring(L, "%s: the stream is closed", action));
  else
    stream_push_error(L, stream, error, action);
  promise_wrap(L, loop, REJECTED);
  return 1;
}

/* A standard stream may be a file too, but shares its position with others. */
static bool is_open_file(const Stream *stream) {
  return stream->ending < CLOSING && stream->transport == &file_transport && stream->path;
}

static void do_seek(BlockingCall *op) {
  FileRequest *request = op->result;
  request->offset = file_seek(op->fd, request->offset, request->whence);
  op->error = file_close_after(op->fd, request->offset < 0 ? (int)-request->offset : 0);
  op->fd = -1;
}

static int push_position(lua_State *L, BlockingCall *op) {
  check_written(L, op);
  lua_pushinteger(L, ((FileRequest *)op->result)->offset);
  return 1;
}

/* It is passive, because the writes after it count on it. */
int stream_seek(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND_WITH("seek", PASSIVE),
                                    .result_size = sizeof(FileRequest), .prepare = prepare,
                                    .work = do_seek, .push = push_position};
  static const char *const names[] = {"set", "cur", "end", NULL};
  static const int origins[] = {SEEK_SET, SEEK_CUR, SEEK_END};
  Stream *stream = stream_check(L, loop);
  FileRequest request = {.whence = origins[luaL_checkoption(L, 2, "cur", names)]};
  request.offset = luaL_optinteger(L, 3, 0);
  if (!is_open_file(stream)) return reject(L, loop, stream, ESPIPE, "cannot seek");
  if (stream_refuses(L, loop, stream, 1, STAYS_OPEN)) return 1;
  file_unread(stream);
  request.written = stream->output.added;
  if (output_size(&stream->output) || file_is_busy(stream) || file_is_seeking(stream)) {
    blocking_start(L, loop, &kind, stream->path, 0, (Slice){(char *)&request, sizeof request});
    stream->may_be_seeking = HAS_THREADS;
    return 1;
  }
  int64_t position = file_seek(stream->watch.fd, request.offset, request.whence);
  if (position < 0) return reject(L, loop, stream, (int)-position, "cannot seek");
  lua_pushinteger(L, position);
  promise_wrap(L, loop, FULFILLED);
  return 1;
}

static void do_sync(BlockingCall *op) {
  op->error = file_close_after(op->fd, file_sync(op->fd));
  op->fd = -1;
}

static int push_synced(lua_State *L, BlockingCall *op) {
  check_written(L, op);
  return 0;
}

static int call_after_writes(lua_State *L, Loop *loop, const BlockingKind *kind,
                             const char *action) {
  Stream *stream = stream_check(L, loop);
  if (!is_open_file(stream)) return reject(L, loop, stream, EINVAL, action);
  if (stream_refuses(L, loop, stream, 1, STAYS_OPEN)) return 1;
  FileRequest request = {.written = stream->output.added};
  return blocking_start(L, loop, kind, stream->path, 0, (Slice){(char *)&request, sizeof request});
}

int stream_sync(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("sync"), .changes_files = true,
                                    .is_slow = true,       .result_size = sizeof(FileRequest),
                                    .prepare = prepare,    .work = do_sync,
                                    .push = push_synced};
  return call_after_writes(L, loop, &kind, "cannot sync");
}

static void do_stat(BlockingCall *op) {
  FileRequest *request = op->result;
  op->error = file_close_after(op->fd, file_status_of(op->fd, &request->status));
  op->fd = -1;
}

static int push_status(lua_State *L, BlockingCall *op) {
  check_written(L, op);
  file_push_status(L, &((FileRequest *)op->result)->status);
  return 1;
}

int stream_stat(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("stat"), .result_size = sizeof(FileRequest),
                                    .prepare = prepare, .work = do_stat, .push = push_status};
  return call_after_writes(L, loop, &kind, "cannot stat");
}
