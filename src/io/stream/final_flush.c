/* Standard streams, pipes and files are flushed with no deadline when a state closes or the process
 * exits, as C's are. The thread that exits also flushes those of other threads, which go on running
 * meanwhile. So it leaves their queues as they are, and only notes how far it has got.
 *
 * Only its own thread can write to a connection, which may have a layer. If that leaves bytes
 * unsent, the thread that exits resets it, so that the peer does not take a part for the whole. */
#include "io/stream/stream.h"

#include "platform/errors.h"
#include "platform/library.h"
#include "platform/socket.h"

#include <errno.h>

/* How long a child may take nothing before its output is discarded. */
#define STUCK_TIMEOUT SECOND

#define RETRY_INTERVAL MILLISECOND

/* Every open stream that is flushed here, and every pipe from a child; every connection. Guarded by
 * the library's lock, which therefore keeps them open. */
static List streams, connections;

static Stream *stream_of(Link *link) { return CONTAINER_OF(link, Stream, final.link); }

/* A loop of NULL stands for all. */
static bool belongs_to(const Stream *stream, const Loop *loop) {
  return !loop_forked(stream->loop) && (!loop || stream->loop == loop);
}

/* Returns 0 if it has sent something, or an errno value. */
static int send_some(Stream *stream) {
  Output *output = &stream->output;
  if (stream->transport == &file_transport) {
    Transfer written = file_flush_some(stream);
    return written < 0 ? (int)-written : 0;
  }
  Slice slices[MAX_SLICES];
  int count = output_peek(output, slices);
  Transfer sent = !count ? -EAGAIN
                  : stream->transport->is_socket
                      ? socket_send(stream->watch.fd, slices, count, NULL)
                      : stream->transport->write(stream, slices, count);
  if (sent < 0) return (int)-sent;
  output->flushed = output_position(output) + (size_t)sent;
  return 0;
}

/* As send_some, but -1 if nothing is left to do. What another thread writes after the first try is
 * not waited for, or one that never stops would keep the process from ending. */
static int advance(Stream *stream, bool is_foreign) {
  Output *output = &stream->output;
  FinalFlush *final = &stream->final;
  /* Partners are always locked in the order of their addresses. */
  Output *partner = output->partner;
  if (partner && (uintptr_t)partner < (uintptr_t)output) output_lock(partner);
  output_lock(output);
  if (partner && (uintptr_t)partner > (uintptr_t)output) output_lock(partner);
  if (!is_foreign || !final->has_target || final->target > output->added)
    final->target = output->added;
  final->has_target = is_foreign;
  int error = output->given_up || output_position(output) >= final->target ? -1 : send_some(stream);
  size_t left = (size_t)(output->added - output_position(output));
  bool failed = error > 0 && error != EAGAIN;
  if (failed) output->given_up = true;
  if (partner) output_unlock(partner);
  output_unlock(output);
  if (failed)
    error_print("evloop: %zu bytes could not be delivered to a %s stream: %s\n", left,
                stream->transport->kind.name, errno_text(error));
  return error;
}

/* A child such as `cat` takes no input while its output is full, and nobody will read that now. */
static bool discard_input(const Loop *loop) {
  bool found = false;
  LIST_EACH(link, streams) {
    Stream *stream = stream_of(link);
    if (!belongs_to(stream, loop) || stream->can_write) continue;
    if (!loop) stream->final.takes_input = true; /* its own thread may still be reading */
    char bytes[16384];
    found |= descriptor_read(stream->watch.fd, bytes, sizeof bytes) > 0;
  }
  return found;
}

/* The streams take turns, because the reader of one may be waiting for another. */
static void flush_all(Loop *loop) {
  bool discarding = false;
  for (Nanos stuck_at = clock_now() + STUCK_TIMEOUT;;) {
    bool progress = false;
    int blocked = -1;
    library_lock();
    LIST_EACH(link, streams) {
      Stream *stream = stream_of(link);
      if (!belongs_to(stream, loop) || !stream->can_write) continue;
      int error = advance(stream, !loop);
      progress |= error >= 0 && error != EAGAIN;
      if (error != EAGAIN) continue;
      blocked = stream->watch.fd;
      discarding |= stream->transport == &pipe_transport && clock_left(stuck_at) == 0;
    }
    if (discarding && blocked >= 0) progress |= discard_input(loop);
    library_unlock();
    if (progress)
      stuck_at = clock_now() + STUCK_TIMEOUT;
    else if (blocked < 0)
      return;
    else if (descriptor_probe(blocked, IO_WRITE, AT_ONCE)) /* it waits for something else */
      clock_sleep(RETRY_INTERVAL);
    else
      descriptor_probe(blocked, IO_WRITE, clock_now() + 10 * RETRY_INTERVAL);
  }
}

static void reset_connections(void) {
  size_t total = 0;
  library_lock();
  LIST_EACH(link, connections) {
    const Stream *stream = stream_of(link);
    size_t unsent = belongs_to(stream, NULL) ? stream->output.published_size : 0;
    if (unsent) socket_reset_on_close(stream->watch.fd);
    total += unsent;
  }
  library_unlock();
  if (total)
    error_print("evloop: %zu bytes could not be delivered to other threads' sockets\n", total);
}

static void finish(Loop *loop) {
  flush_all(loop);
  if (!loop) reset_connections();
}

void final_flush_add(Stream *stream) {
  bool is_connection = stream->transport->is_socket && !stream->is_standard;
  if (!stream->can_write && stream->transport != &pipe_transport) return;
  if (!is_connection) mutex_init(&stream->output.mutex);
  stream->output.is_shared = !is_connection;
  exiting_set_flush(finish);
  library_lock();
  list_append(is_connection ? &connections : &streams, &stream->final.link);
  library_unlock();
  stream->final.listed = true;
}

void final_flush_remove(Stream *stream) {
  Output *output = &stream->output;
  if (!stream->final.listed) return;
  stream->final.listed = false;
  library_lock();
  list_remove(output->is_shared ? &streams : &connections, &stream->final.link);
  if (output->partner) output->partner->partner = NULL;
  output->partner = NULL;
  library_unlock();
  if (output->is_shared && !loop_forked(stream->loop)) mutex_destroy(&output->mutex);
  output->is_shared = false;
}
