/* Files cannot be polled, so each read or write is a call on the thread pool. The first attempt
 * starts the call and gives EAGAIN; the attempt after it has come back gives its result. */
#include "io/stream/stream.h"

#include "io/dispose.h"
#include "io/fs/file_order.h"
#include "io/fs/file_position.h"
#include "platform/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define READ_SIZE ((size_t)256 << 10)
#define WRITE_SIZE ((size_t)1 << 20)

/* The stream's `state`. If the stream closes first, the call closes the descriptor when it ends. */
typedef struct FileCall {
  Call call;
  Stream *stream;
  Gate *gate; /* which a write holds until it has ended */
  int fd;
  bool owns_descriptor;
  bool back;     /* the loop has it again */
  bool disowned; /* a read whose bytes the stream does not want */
  atomic_bool done;
  /* Set by a read when it has its bytes, and by disowning it. The second to come moves back. */
  atomic_bool contested;
  Transfer result;
  size_t size, handed_over;
  char data[];
} FileCall;

static void transfer(Call *call) {
  FileCall *file = (FileCall *)call;
  file->result = call->changes_files
                     ? descriptor_write(file->fd, &(Slice){file->data, file->size}, 1)
                     : descriptor_read(file->fd, file->data, file->size);
  if (atomic_exchange(&file->contested, true) && file->result > 0)
    file_seek(file->fd, -file->result, SEEK_CUR);
  file_order_leave(file->gate);
  file->done = true;
}

static void close_descriptor(Call *call) {
  FileCall *file = (FileCall *)call;
  file->result = descriptor_close(file->fd);
  file->owns_descriptor = false;
  file->done = true;
}

static void deliver(Loop *loop, Completion *completion) {
  FileCall *file = (FileCall *)completion;
  if (!loop || !file->stream) {
    if (file->owns_descriptor) dispose_file(loop, file->fd);
    free(file);
    return;
  }
  file->back = true;
  stream_on_io(loop_state(loop), loop, file->stream, 0);
}

/* Starts to write the first `size` bytes of the slices, or to read that many if there are none. */
static Transfer submit(Stream *stream, const Call *call, Gate *gate, const Slice *slices,
                       size_t size) {
  FileCall *file = malloc(sizeof *file + size);
  if (!file) return -ENOMEM;
  *file = (FileCall){
      .call = *call, .stream = stream, .gate = gate, .fd = stream->watch.fd, .size = size};
  file->call.completion.deliver = deliver;
  file->call.work = transfer;
  for (size_t filled = 0, part; slices && filled < size; slices++, filled += part) {
    part = slices->size < size - filled ? slices->size : size - filled;
    memcpy(file->data + filled, slices->data, part);
  }
  int error = reactor_submit(loop_reactor(stream->loop), &file->call);
  if (error)
    free(file);
  else
    stream->state = file;
  return error == EAGAIN ? -ENOMEM : error ? -error : -EAGAIN; /* no thread could start */
}

/* A call that is done but not yet back is left for `deliver` to free. */
static void retire(Stream *stream) {
  FileCall *file = stream->state;
  stream->state = NULL;
  if (file->back)
    free(file);
  else
    file->stream = NULL;
}

bool file_is_busy(const Stream *stream) {
  const FileCall *file = stream->state;
  return file && !file->done;
}

static bool is_wanted_read(const FileCall *file) {
  return file && !file->call.changes_files && !file->disowned;
}

size_t file_disown_read(Stream *stream) {
  FileCall *file = stream->state;
  if (!is_wanted_read(file)) return 0;
  file->disowned = true;
  bool has_bytes = atomic_exchange(&file->contested, true) && file->result > 0;
  return has_bytes ? (size_t)file->result - file->handed_over : 0;
}

static Transfer start_read(Stream *stream, char *buffer, size_t size) {
  Transfer count = file_is_seeking(stream) ? -EAGAIN
                                           : file_read_cached(stream->watch.fd, buffer,
                                                              size < READ_SIZE ? size : READ_SIZE);
  if (count != -EAGAIN) return count;
  return submit(stream, &(Call){.claims[0].key = file_claim_key(stream)}, NULL, NULL, READ_SIZE);
}

/* A read comes after the writes that are queued. */
static Transfer read_file(Stream *stream, char *buffer, size_t size) {
  if (output_size(&stream->output) || file_is_busy(stream)) return -EAGAIN;
  FileCall *file = stream->state;
  if (!is_wanted_read(file)) {
    if (file) retire(stream);
    return start_read(stream, buffer, size);
  }
  Transfer count = file->result - (Transfer)file->handed_over;
  if (count > (Transfer)size) count = (Transfer)size;
  if (count > 0) memcpy(buffer, file->data + file->handed_over, (size_t)count);
  if (count > 0) file->handed_over += (size_t)count;
  if ((Transfer)file->handed_over >= file->result) retire(stream);
  return count;
}

/* Takes the result of a write, which the output does not count yet, and returns it. */
static Transfer note_progress(Stream *stream, Transfer result) {
  if (result >= 0)
    file_order_reached(stream, output_position(&stream->output) + (size_t)result);
  else if (result != -EAGAIN)
    file_order_reached(stream, UINT64_MAX);
  return result;
}

static Transfer write_file(Stream *stream, const Slice *slices, int count) {
  FileCall *file = stream->state;
  if (file) {
    if (!file->done) return -EAGAIN;
    Transfer result = file->result;
    bool is_write = file->call.changes_files;
    retire(stream);
    if (is_write) return note_progress(stream, result);
  }
  Call call = {.changes_files = true};
  Gate *gate;
  size_t size = slices_size(slices, count), budget = file_order_enter(stream, &call, &gate);
  if (!budget) return -EAGAIN;
  if (size > budget) size = budget;
  Transfer result = submit(stream, &call, gate, slices, size < WRITE_SIZE ? size : WRITE_SIZE);
  if (result != -EAGAIN) file_order_leave(gate);
  return note_progress(stream, result);
}

static bool is_closing(const FileCall *file) { return file && file->call.work == close_descriptor; }

static bool close_on_pool(Stream *stream) {
  FileCall *file = stream->state;
  if (is_closing(file)) return file->done;
  if (stream->ending != CLOSING || (file && !file->done) || !loop_is_open(stream->loop) ||
      file_size(stream->watch.fd) <= QUICK_SIZE)
    return true;
  if (file) retire(stream);
  file = malloc(sizeof *file);
  if (!file) return true;
  *file = (FileCall){.stream = stream, .fd = stream->watch.fd, .owns_descriptor = true};
  file->call = (Call){.completion.deliver = deliver, .work = close_descriptor};
  if (reactor_submit(loop_reactor(stream->loop), &file->call) != 0) {
    free(file);
    return true;
  }
  stream->state = file;
  return false;
}

static int close_file(Stream *stream) {
  FileCall *file = stream->state;
  file_order_remove(stream);
  if (is_closing(file)) {
    int error = file->done ? (int)file->result : 0;
    retire(stream);
    return error;
  }
  bool in_use = file && !file->done;
  if (in_use) file->owns_descriptor = true;
  if (in_use && !file->gate) file->call.skip = true;
  if (file) retire(stream);
  return in_use ? 0 : dispose_file(stream->loop, stream->watch.fd);
}

static Transfer write_on_the_spot(Stream *stream) {
  Slice slices[MAX_SLICES];
  int count = output_peek(&stream->output, slices);
  size_t budget = file_order_budget(stream);
  if (!count || !budget) return -EAGAIN;
  if (slices_size(slices, count) > budget) count = 1;
  if (slices->size > budget) slices->size = budget;
  return descriptor_write(stream->watch.fd, slices, count);
}

/* It takes the result of the write that is on the thread pool, if there is one. */
Transfer file_flush_some(Stream *stream) {
  FileCall *file = stream->state;
  Transfer result = 0;
  if (file && file->call.changes_files) {
    if (!file->done) return -EAGAIN;
    result = file->result;
    if (result > 0) file->result = 0;
  }
  result = note_progress(stream, result ? result : write_on_the_spot(stream));
  if (result > 0) stream->output.flushed = output_position(&stream->output) + (size_t)result;
  return result;
}

const Transport file_transport = {.kind = STREAM_KIND("file"),
                                  .is_file = true,
                                  .read = read_file,
                                  .write = write_file,
                                  .prepare_close = close_on_pool,
                                  .close = close_file};

/* A FIFO is polled, as any pipe is. */

static Transfer read_fifo(Stream *stream, char *buffer, size_t size) {
  return fifo_read(stream->watch.fd, buffer, size);
}

static int close_fifo(Stream *stream) { return descriptor_close(stream->watch.fd); }

const Transport fifo_transport = {.kind = STREAM_KIND("pipe"),
                                  .read = read_fifo,
                                  .write = stream_write_descriptor,
                                  .close = close_fifo};
