/* The transports of sockets and pipes. */
#include "io/stream/stream.h"

#include "platform/socket.h"

#include <errno.h>

/* A read that does not fill the buffer has taken all there was, which spares the read that would
 * say so. If it is wrong, the poller says so at once. */
static Transfer note_short_read(Stream *stream, Transfer count, size_t size) {
  if (count > 0 && (size_t)count < size) stream->read_blocked = true;
  return count;
}

static Transfer read_socket(Stream *stream, char *buffer, size_t size) {
  Transfer count = socket_receive(stream->watch.fd, buffer, size, NULL);
  return count == 0 ? -stream->connection_error : note_short_read(stream, count, size);
}

/* Whether this is the last write, which can carry the end of the stream in the same packet.
 * Beneath a layer, the stream has the layer's transport, and more may follow its own bytes. */
static bool ends_tcp_output(const Stream *stream, const Slice *slices, int count) {
  return stream->ending != STAYS_OPEN && stream->transport == &tcp_transport &&
         slices_size(slices, count) == output_size(&stream->output);
}

void stream_note_send_error(Stream *stream, int error) {
  if (socket_is_cut_off(-error)) stream->connection_error = error;
}

static Transfer write_socket(Stream *stream, const Slice *slices, int count) {
  Transfer sent = ends_tcp_output(stream, slices, count)
                      ? socket_send_last(stream->watch.fd, slices, count)
                      : socket_send(stream->watch.fd, slices, count, NULL);
  if (sent < 0) stream_note_send_error(stream, (int)-sent);
  return sent;
}

/* Skip the first read: a new connection rarely has data yet. */
static int open_socket(lua_State *L, Stream *stream) {
  (void)L;
  stream->read_blocked = true;
  return socket_connect_result(stream->watch.fd);
}

static int shut_socket_down(Stream *stream) { return socket_shutdown(stream->watch.fd); }
static int close_socket(Stream *stream) { return socket_close(stream->watch.fd); }

#define SOCKET_TRANSPORT(title)                                                                    \
  {                                                                                                \
    .kind = STREAM_KIND(title), .is_socket = true, .read = read_socket, .write = write_socket,     \
    .open = open_socket, .shutdown = shut_socket_down, .close = close_socket                       \
  }

const Transport tcp_transport = SOCKET_TRANSPORT("tcp");
const Transport unix_transport = SOCKET_TRANSPORT("unix");

/* Once a thread that exits takes input too, what is read may follow a gap. So the reader gets no
 * more, and no end either, in the time that the process has left. */
static Transfer read_pipe(Stream *stream, char *buffer, size_t size) {
  Transfer count = descriptor_read(stream->watch.fd, buffer, size);
  if (!stream->final.takes_input) return note_short_read(stream, count, size);
  stream->read_needs = 0;
  return -EAGAIN;
}

Transfer stream_write_descriptor(Stream *stream, const Slice *slices, int count) {
  return descriptor_write(stream->watch.fd, slices, count);
}

static int close_pipe(Stream *stream) { return descriptor_close(stream->watch.fd); }

const Transport pipe_transport = {.kind = STREAM_KIND("pipe"),
                                  .read = read_pipe,
                                  .write = stream_write_descriptor,
                                  .close = close_pipe};
