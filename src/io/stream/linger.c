/* Closing a socket that has unread input, or that gets some later, resets the connection, and the
 * system drops what it has not yet delivered. So an orderly close first discards the input, and if
 * bytes are still on their way, a copy of the descriptor lingers and goes on discarding. */
#include "io/stream/stream.h"

#include "platform/socket.h"

#include <errno.h>

/* No event tells that all has been delivered. */
#define CHECK_INTERVAL (20 * MILLISECOND)

#define MAX_READS_IN_A_ROW 32

/* This much goes out at once on any new connection. */
#define FIRST_FLIGHT 4096

typedef struct Lingerer {
  Handle handle;
  Watch watch;
  Timer timer;
  bool peer_sent; /* the peer has been sending */
  size_t left;    /* bytes that were on their way at the last check */
  Nanos give_up_at;
} Lingerer;

/* Returns false if no more can come. */
static bool discard_input(Loop *loop, Lingerer *lingerer) {
  char *block = block_scratch(blocks_of(loop));
  if (!block) return false;
  Transfer count = 1;
  for (int reads = 0; count > 0 && reads < MAX_READS_IN_A_ROW; reads++) {
    count = socket_receive(lingerer->watch.fd, block, BLOCK_SIZE, NULL);
    lingerer->peer_sent |= count > 0;
  }
  return count > 0 || count == -EAGAIN;
}

/* Returns whether there is a reason to stay. For a silent peer, that ends once all has been sent:
 * it does not have to be acknowledged too. */
static bool should_linger(Loop *loop, Lingerer *lingerer, bool may_be_unsent) {
  if (!discard_input(loop, lingerer) || !(lingerer->peer_sent || may_be_unsent)) return false;
  size_t left = socket_undelivered(lingerer->watch.fd, lingerer->peer_sent);
  if (left == 0) return false;
  if (left != lingerer->left) lingerer->give_up_at = clock_now() + CLOSE_TIMEOUT;
  lingerer->left = left;
  return clock_left(lingerer->give_up_at) > 0;
}

static void release(Loop *loop, Handle *handle) {
  Lingerer *lingerer = CONTAINER_OF(handle, Lingerer, handle);
  io_unwatch(loop, &lingerer->watch);
  timer_stop(loop_reactor(loop), &lingerer->timer);
  handle_remove(loop, handle);
  socket_close(lingerer->watch.fd);
  free(lingerer);
}

/* A frozen clock stops at every check, and no real time passes between them. */
static bool schedule_check(Loop *loop, Lingerer *lingerer) {
  Nanos pause = loop_reactor(loop)->frozen ? EXIT_TIMEOUT : CHECK_INTERVAL;
  lingerer->timer.deadline = loop_deadline(loop, pause);
  return timer_start(loop_reactor(loop), &lingerer->timer);
}

static void on_input(Loop *loop, Watch *watch, unsigned events) {
  Lingerer *lingerer = CONTAINER_OF(watch, Lingerer, watch);
  if (events & IO_BROKEN || !should_linger(loop, lingerer, true)) release(loop, &lingerer->handle);
}

static void on_timer(Loop *loop, Timer *timer) {
  Lingerer *lingerer = CONTAINER_OF(timer, Lingerer, timer);
  if (!should_linger(loop, lingerer, true) || !schedule_check(loop, lingerer))
    release(loop, &lingerer->handle);
}

/* The system goes on sending after the process has ended, so only a peer that sends is waited for.
 */
static void finish(Loop *loop, Handle *handle, Nanos *give_up_at) {
  Lingerer *lingerer = CONTAINER_OF(handle, Lingerer, handle);
  for (size_t before = lingerer->left; should_linger(loop, lingerer, false);
       before = lingerer->left) {
    if (lingerer->left < before) *give_up_at = clock_now() + EXIT_TIMEOUT;
    if (clock_left(*give_up_at) == 0) return;
    descriptor_probe(lingerer->watch.fd, IO_READ, clock_now() + CHECK_INTERVAL);
  }
}

static const HandleKind lingerer_kind = {
    .name = "closing socket", .internal = true, .finish = finish, .abandon = release};

/* The input of a socket that is only for writing, as stdout may be, is somebody else's. */
void stream_linger(Loop *loop, const Stream *stream) {
  if (!stream_is_connection(stream) || stream->output.sent == 0 || stream->at_end) return;
  Lingerer first = {.watch = {.fd = stream->watch.fd, .fire = on_input}, .timer.fire = on_timer};
  if (!should_linger(loop, &first, stream->output.sent > FIRST_FLIGHT)) return;
  Lingerer *lingerer = malloc(sizeof *lingerer);
  if (!lingerer || socket_duplicate(stream->watch.fd, &first.watch.fd)) {
    free(lingerer);
    return;
  }
  *lingerer = first;
  handle_add(loop, &lingerer->handle, &lingerer_kind);
  lingerer->handle.permanent = true;
  socket_shutdown(lingerer->watch.fd);
  if (!io_watch(loop, &lingerer->watch, IO_READ) || !schedule_check(loop, lingerer))
    release(loop, &lingerer->handle);
}
