/* Listening sockets. */
#include "io/net/addresses.h"
#include "io/source.h"
#include "io/stream/stream.h"
#include "platform/files.h"

#include <errno.h>
#include <string.h>

typedef struct Listener {
  Source source;
  int accepted;                  /* a connection that has no stream yet, or -1 */
  char path[ADDRESS_LABEL_SIZE]; /* of a Unix socket */
  FileStatus file;               /* what was made there */
} Listener;

static const SourceKind listener_kind;

static int peek(lua_State *L, Loop *loop, Source *source) {
  Listener *listener = (Listener *)source;
  int error = listener->accepted < 0 ? socket_accept(source->watch.fd, &listener->accepted) : 0;
  if (error) return -error;
  stream_new(L, loop);
  return 1;
}

static void consume(lua_State *L, Loop *loop, Source *source) {
  Listener *listener = (Listener *)source;
  stream_attach(loop, lua_touserdata(L, -1), listener->path[0] ? &unix_transport : &tcp_transport,
                listener->accepted, IO_READ | IO_WRITE);
  listener->accepted = -1;
}

static void discard(lua_State *L, Loop *loop) { stream_abort(L, loop, lua_touserdata(L, -1)); }

/* By now the path may be another server's, or the working directory another one. */
static void remove_socket_file(const Listener *listener) {
  FileStatus now;
  if (file_status(listener->path, false, &now) == 0 && now.inode == listener->file.inode &&
      now.device == listener->file.device)
    file_remove(listener->path);
}

static void release(Loop *loop, Source *source) {
  Listener *listener = (Listener *)source;
  if (listener->path[0] && !loop_forked(loop)) remove_socket_file(listener);
  if (listener->accepted >= 0) socket_close(listener->accepted);
  socket_close(source->watch.fd);
}

/* A file that os.exit left behind would keep the next server from listening. */
static void finish(Loop *loop, Handle *handle, Nanos *give_up_at) {
  (void)loop, (void)give_up_at;
  Listener *listener = CONTAINER_OF(handle, Listener, source.handle);
  if (listener->path[0]) remove_socket_file(listener);
  listener->path[0] = '\0';
}

static const Function methods[] = {
    {"accept", source_request, MUTATES}, {"address", source_address, READS}, SOURCE_METHODS};

static const SourceKind listener_kind = {SOURCE_KIND("listener", "listener", methods),
                                         .handle.finish = finish,
                                         .request = REQUEST_KIND("accept", EXTERNAL | UNHURRIED),
                                         .peek = peek,
                                         .consume = consume,
                                         .release = release,
                                         .discard = discard,
                                         .action = "cannot accept"};

/* Takes an IP address and a port, or a path and nil; and whether to share the port. */
static int listen_on(lua_State *L, Loop *loop) {
  Address where;
  char label[ADDRESS_LABEL_SIZE];
  int fd, error = address_check(L, 1, &where, label);
  SocketOptions options = {.reuse_port = lua_toboolean(L, 3)};
  bool has_path = lua_isnoneornil(L, 2);
  Listener *listener = source_new(L, loop, &listener_kind, sizeof *listener);
  if (!error) error = socket_bind(&where, options, &fd);
  if (error) return raise_errno(L, error, lua_pushfstring(L, "cannot listen on %s", label));
  listener->accepted = -1;
  if (has_path) {
    memcpy(listener->path, label, sizeof label);
    file_status(label, false, &listener->file);
  }
  source_attach(loop, &listener->source, fd);
  return 1;
}

static int listener_methods(lua_State *L, Loop *loop) {
  class_push(L, loop, &listener_kind.type);
  return 1;
}

static int check_listener(lua_State *L, Loop *loop) {
  object_check(L, loop, 1, &listener_kind.type);
  return 0;
}

INTERNAL const Function listener_functions[] = {{"listen", listen_on, READS},
                                                {"listener_methods", listener_methods, ALWAYS},
                                                {"check_listener", check_listener, READS},
                                                {0}};
