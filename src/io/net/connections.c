/* The two ways to get a connected socket: listening, and connecting to one address. */
#include "io/net/addresses.h"
#include "io/net/inherited.h"
#include "io/net/socket_file.h"
#include "io/source.h"
#include "io/stream/stream.h"

#include <errno.h>

typedef struct Listener {
  Source source;
  int accepted;               /* a connection that has no stream yet, or -1 */
  const Transport *transport; /* of its streams */
  SocketFile *file;           /* or NULL */
} Listener;

static int peek(lua_State *L, Source *source) {
  Listener *listener = (Listener *)source;
  int error = listener->accepted < 0 ? socket_accept(source->watch.fd, &listener->accepted) : 0;
  if (error) return -error;
  stream_new(L, source->loop);
  return 1;
}

static void consume(lua_State *L, Source *source) {
  Listener *listener = (Listener *)source;
  stream_attach(source->loop, lua_touserdata(L, -1), listener->transport, listener->accepted,
                IO_READ | IO_WRITE);
  listener->accepted = -1;
}

static void discard(lua_State *L, Loop *loop) { stream_abort(L, loop, lua_touserdata(L, -1)); }

static void close_listener(void *object, bool forked) {
  (void)forked;
  const Listener *listener = object;
  socket_file_release(listener->file);
  if (listener->accepted >= 0) socket_close(listener->accepted);
  socket_close(listener->source.watch.fd);
}

static void release(Source *source) { close_listener(source, loop_forked(source->loop)); }

/* Moving. The parcel is a copy of the listener, of whose source only the descriptor counts. */

static const SourceKind listener_kind;

static const char *prepare_move(lua_State *L, Loop *loop, void *object) {
  (void)L, (void)loop;
  const Source *source = object;
  if (!source_is_open(source)) return "it is closed";
  if (source->queue.requests) return "an accept is pending";
  return source->queue.returned ? "it holds a connection that was given back; accept that first"
                                : NULL;
}

static void pack(void *object, void *parcel) {
  Listener *listener = object;
  *(Listener *)parcel = *listener;
  source_detach(listener->source.loop, &listener->source);
}

static void create(lua_State *L, Loop *loop) {
  source_new(L, loop, &listener_kind, sizeof(Listener));
}

static void unpack(void *object, void *parcel) {
  Listener *listener = object, *packed = parcel;
  int fd = packed->source.watch.fd;
  packed->source = listener->source;
  *listener = *packed;
  source_attach(listener->source.loop, &listener->source, fd);
}

static const Mover mover = {.module = "evloop.net",
                            .parcel_size = sizeof(Listener),
                            .prepare = prepare_move,
                            .pack = pack,
                            .create = create,
                            .unpack = unpack,
                            .discard = close_listener};

static const Function methods[] = {{"accept", source_request, MUTATES},
                                   {"address", source_address, READS},
                                   {"fd", source_fd, READS},
                                   SOURCE_METHODS};

static const SourceKind listener_kind = {SOURCE_KIND("listener", "listener", methods),
                                         .type.mover = &mover,
                                         .request = REQUEST_KIND("accept", EXTERNAL | UNHURRIED),
                                         .peek = peek,
                                         .consume = consume,
                                         .release = release,
                                         .discard = discard,
                                         .action = "cannot accept"};

void listener_inherit(lua_State *L, Loop *loop, int fd, const Transport *transport) {
  Listener *listener = source_new(L, loop, &listener_kind, sizeof *listener);
  listener->accepted = -1;
  listener->transport = transport;
  source_attach(loop, &listener->source, fd);
}

/* Takes an IP address and a port, or a path and nil. The rest are optional: whether to share the
 * port, the backlog, the seconds of keepalive, whether to refuse IPv4, and a file's permissions. */
static int listen_on(lua_State *L, Loop *loop) {
  AddressArgument where = address_check(L, 1);
  SocketOptions options = {.reuse_port = lua_toboolean(L, 3),
                           .backlog = (int)lua_tointeger(L, 4),
                           .keepalive = (int)lua_tointeger(L, 5),
                           .ipv6_only = lua_toboolean(L, 6),
                           .has_permissions = lua_isnumber(L, 7),
                           .permissions = (unsigned)lua_tointeger(L, 7)};
  bool has_path = lua_isnoneornil(L, 2);
  Listener *listener = source_new(L, loop, &listener_kind, sizeof *listener);
  int fd, error = where.error ? where.error : socket_bind(&where.address, options, &fd);
  if (!error && has_path && address_path(&where.address).data[0] &&
      !(listener->file = socket_file_adopt(where.label))) {
    socket_close(fd);
    error = ENOMEM;
  }
  if (error) return raise_errno(L, error, lua_pushfstring(L, "cannot listen on %s", where.label));
  listener->accepted = -1;
  listener->transport = has_path ? &unix_transport : &tcp_transport;
  source_attach(loop, &listener->source, fd);
  return 1;
}

static int listener_methods(lua_State *L, Loop *loop) {
  class_push(L, loop, &listener_kind.type);
  return 1;
}

/* Takes an IP address and a port and optionally the seconds of keepalive, or a path. Returns a
 * promise of the stream, or nothing if the path's listener has no room for another connection yet.
 */
static int connect_to(lua_State *L, Loop *loop) {
  AddressArgument to = address_check(L, 1);
  const Transport *transport = lua_isnoneornil(L, 2) ? &unix_transport : &tcp_transport;
  SocketOptions options = {.keepalive = (int)lua_tointeger(L, 3)};
  const char *action = lua_pushfstring(L, "cannot connect to %s", to.label);
  Stream *stream = stream_new(L, loop);
  user_value_copy(L, -1, STREAM_LABEL, -2);
  int fd, error = to.error ? to.error : socket_connect(&to.address, options, &fd);
  if (error == EAGAIN && transport == &unix_transport) return 0;
  if (error) {
    error_push_errno(L, error, action);
    promise_wrap(L, loop, REJECTED);
    return 1;
  }
  stream_attach(loop, stream, transport, fd, IO_READ | IO_WRITE);
  stream_open(L, loop, stream);
  return 1;
}

INTERNAL const Function connections_functions[] = {{"connect", connect_to, MUTATES},
                                                   {"listen", listen_on, READS},
                                                   {"listener_methods", listener_methods, ALWAYS},
                                                   {0}};
