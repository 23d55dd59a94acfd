/* Files cannot be polled, so each read or write is a call on the thread pool. The first attempt
 * starts the call and gives EAGAIN; the attempt after it has come back gives its result. */
#include "io/stream/stream.h"

#include "platform/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define READ_SIZE ((size_t)256 << 10)
#define WRITE_SIZE ((size_t)1 << 20)

/* Closing a larger file can take long, as the system then frees or allocates its blocks. */
#define QUICK_CLOSE_SIZE ((int64_t)8 << 20)

/* The stream's `state`. If the stream closes first, the call closes the descriptor when it ends. */
typedef struct FileCall {
  Call call;
  Stream *stream;
  int fd;
  bool owns_descriptor;
  bool back; /* the loop has it again */
  atomic_bool done;
  Transfer result;
  size_t size, handed_over;
  char data[];
} FileCall;

static void transfer(Call *call) {
  FileCall *file = (FileCall *)call;
  file->result = call->changes_files
                     ? descriptor_write(file->fd, &(Slice){file->data, file->size}, 1)
                     : descriptor_read(file->fd, file->data, file->size);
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
    if (file->owns_descriptor) descriptor_close(file->fd);
    free(file);
    return;
  }
  file->back = true;
  stream_on_io(loop_state(loop), loop, file->stream, 0);
}

/* Starts to write the first `size` bytes of the slices, or to read that many if there are none. */
static Transfer submit(Stream *stream, const Slice *slices, size_t size) {
  FileCall *file = malloc(sizeof *file + size);
  if (!file) return -ENOMEM;
  *file = (FileCall){.stream = stream, .fd = stream->watch.fd, .size = size};
  file->call =
      (Call){.completion.deliver = deliver, .work = transfer, .changes_files = slices != NULL};
  for (size_t filled = 0, part; slices && filled < size; slices++, filled += part) {
    part = slices->size < size - filled ? slices->size : size - filled;
    memcpy(file->data + filled, slices->data, part);
  }
  if (slices && stream->path) call_claim(&file->call, stream->path);
  int error = reactor_submit(loop_reactor(stream->loop), &file->call);
  if (error)
    free(file);
  else
    stream->state = file;
  return error ? -error : -EAGAIN;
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

static Transfer read_file(Stream *stream, char *buffer, size_t size) {
  FileCall *file = stream->state;
  if (!file) {
    Transfer count =
        file_read_cached(stream->watch.fd, buffer, size < READ_SIZE ? size : READ_SIZE);
    return count == -EAGAIN ? submit(stream, NULL, READ_SIZE) : count;
  }
  if (!file->done) return -EAGAIN;
  Transfer count = file->result - (Transfer)file->handed_over;
  if (count > (Transfer)size) count = (Transfer)size;
  if (count > 0) memcpy(buffer, file->data + file->handed_over, (size_t)count);
  if (count > 0) file->handed_over += (size_t)count;
  if ((Transfer)file->handed_over >= file->result) retire(stream);
  return count;
}

static Transfer write_file(Stream *stream, const Slice *slices, int count) {
  FileCall *file = stream->state;
  if (file) {
    if (!file->done) return -EAGAIN;
    Transfer result = file->result;
    retire(stream);
    return result;
  }
  size_t total = slices_size(slices, count);
  return submit(stream, slices, total < WRITE_SIZE ? total : WRITE_SIZE);
}

static bool is_closing(const FileCall *file) { return file && file->call.work == close_descriptor; }

static bool close_on_pool(Stream *stream) {
  FileCall *file = stream->state;
  if (is_closing(file)) return file->done;
  if (stream->ending != CLOSING || (file && !file->done) || !loop_is_open(stream->loop) ||
      file_size(stream->watch.fd) <= QUICK_CLOSE_SIZE)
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
  if (is_closing(file)) {
    int error = file->done ? (int)file->result : 0;
    retire(stream);
    return error;
  }
  bool in_use = file && !file->done;
  if (in_use) file->call.skip = file->owns_descriptor = true;
  if (file) retire(stream);
  return in_use ? 0 : descriptor_close(stream->watch.fd);
}

Transfer file_claim_written(Stream *stream) {
  FileCall *file = stream->state;
  if (!file || !file->call.changes_files) return 0;
  if (!file->done) return -EAGAIN;
  Transfer result = file->result;
  if (result > 0) file->result = 0;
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

static Transfer write_fifo(Stream *stream, const Slice *slices, int count) {
  return descriptor_write(stream->watch.fd, slices, count);
}

static int close_fifo(Stream *stream) { return descriptor_close(stream->watch.fd); }

const Transport fifo_transport = {
    .kind = STREAM_KIND("pipe"), .read = read_fifo, .write = write_fifo, .close = close_fifo};
