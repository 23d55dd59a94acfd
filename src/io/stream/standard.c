/* The standard streams. Their descriptors are shared with other processes, and with C's stdio. */
#include "io/stream/stream.h"

#include "platform/library.h"

/* A terminal that is writable takes this much without blocking. */
#define TERMINAL_WRITE_SIZE 256

#define FILE_WRITE_SIZE ((size_t)64 << 10)

static Transfer read_shared(Stream *stream, char *buffer, size_t size) {
  return shared_pipe_read(stream->watch.fd, buffer, size);
}

static Transfer write_shared(Stream *stream, const Slice *slices, int count) {
  return shared_pipe_write(stream->watch.fd, slices, count);
}

static Slice first_bytes(const Slice *slice, size_t most) {
  return (Slice){slice->data, slice->size < most ? slice->size : most};
}

static Transfer write_shared_terminal(Stream *stream, const Slice *slices, int count) {
  (void)count;
  Slice part = first_bytes(slices, TERMINAL_WRITE_SIZE);
  return write_shared(stream, &part, 1);
}

static Transfer read_terminal(Stream *stream, char *buffer, size_t size) {
  return descriptor_read(stream->watch.fd, buffer, size);
}

/* On the thread pool, these writes would lose their order among those of C's stdio. */
static Transfer write_file(Stream *stream, const Slice *slices, int count) {
  while (count > 1 && slices_size(slices, count) > FILE_WRITE_SIZE) count--;
  Slice part = first_bytes(slices, FILE_WRITE_SIZE);
  return descriptor_write(stream->watch.fd, count > 1 ? slices : &part, count);
}

static int close_copy(Stream *stream) { return descriptor_close(stream->watch.fd); }

/* The shared ones block, and their flags must stay as they are. */
static const Transport shared_pipe = {
    .kind = STREAM_KIND("pipe"), .read = read_shared, .write = write_shared, .close = close_copy};

static const Transport shared_terminal = {.kind = STREAM_KIND("tty"),
                                          .is_terminal = true,
                                          .read = read_shared,
                                          .write = write_shared_terminal,
                                          .close = close_copy};

static const Transport output_file = {
    .kind = STREAM_KIND("file"), .is_file = true, .write = write_file, .close = close_copy};

const Transport terminal_transport = {.kind = STREAM_KIND("tty"),
                                      .is_terminal = true,
                                      .read = read_terminal,
                                      .write = stream_write_descriptor,
                                      .close = close_copy};

static const Transport *transport_for(DescriptorType type, bool is_input) {
  static const Transport *const transports[] = {[TYPE_FILE] = &file_transport,
                                                [TYPE_PIPE] = &shared_pipe,
                                                [TYPE_SOCKET] = &unix_transport,
                                                [TYPE_TERMINAL] = &terminal_transport,
                                                [TYPE_SHARED_TERMINAL] = &shared_terminal};
  return type == TYPE_FILE && !is_input ? &output_file : transports[type];
}

/* Outputs that lead to different places are not partners, so that one which is blocked does not
 * hold up the other. */
static void pair(Stream *stream, Stream *other) {
  stream->sibling = other;
  other->sibling = stream;
  if (!descriptor_same_file(stream->watch.fd, other->watch.fd)) return;
  library_lock();
  stream->output.partner = &other->output;
  other->output.partner = &stream->output;
  library_unlock();
}

void standard_before_write(lua_State *L, Loop *loop, const Stream *stream) {
  Stream *other = stream->sibling;
  if (!other || !other->anchor) return;
  anchor_push(L, other->anchor);
  stream_flush_queue(L, loop, other);
  stream_watch(loop, other);
  lua_pop(L, 1);
}

/* Takes 0, 1 or 2 and, for an output, the other output if that has been opened. */
static int open_standard(lua_State *L, Loop *loop) {
  int fd, standard = (int)check_in_range(L, 1, "the descriptor", 0, 2);
  lua_settop(L, 2);
  Stream *other = object_test(L, loop, 2, &stream_class), *stream = stream_new(L, loop);
  DescriptorType type;
  int error = descriptor_open_standard(standard, &fd, &type);
  if (error) return raise_errno(L, error, "cannot open a standard stream");
  stream->is_standard = true;
  stream->standard_fd = (uint8_t)standard;
  stream_attach(loop, stream, transport_for(type, standard == 0), fd,
                standard == 0 ? IO_READ : IO_WRITE);
  stream->handle.permanent = true;
  if (other && other->is_standard && other->can_write && stream->can_write && !other->sibling &&
      other->ending != CLOSED)
    pair(stream, other);
  return 1;
}

INTERNAL const Function standard_functions[] = {{"open_standard", open_standard, READS}, {0}};
