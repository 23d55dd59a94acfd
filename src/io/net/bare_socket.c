/* What evloop.socket needs beyond streams. A *bare socket* is set up one call at a time, as
 * LuaSocket's are. Its calls never wait: `readable` says when to try again. Once it is
 * connected, a stream takes it over. */
#include "io/net/addresses.h"
#include "io/source.h"
#include "io/stream/stream.h"

#include <errno.h>
#include <limits.h>

typedef struct Bare {
  Source source;
  const Transport *transport; /* of its streams */
  bool given_away;
} Bare;

static const SourceKind bare_kind;

/* Its requests only learn that there is something to take. */
static int peek(lua_State *L, Source *source) {
  (void)L;
  return descriptor_probe(source->watch.fd, IO_READ, AT_ONCE) ? 0 : -EAGAIN;
}

static void release(Source *source) {
  if (!((Bare *)source)->given_away) socket_close(source->watch.fd);
}

static int check_descriptor(lua_State *L, Loop *loop) {
  return ((Source *)source_check_open(L, loop, &bare_kind))->watch.fd;
}

static int push_outcome(lua_State *L, int error, const char *action) {
  if (error == EAGAIN) return 0;
  if (error) return raise_errno(L, error, action);
  lua_pushboolean(L, true);
  return 1;
}

static int apply(lua_State *L, Loop *loop, int (*step)(int fd, const Address *address),
                 const char *action) {
  AddressArgument given = address_check(L, 2);
  int error = given.error ? given.error : step(check_descriptor(L, loop), &given.address);
  bool is_path = lua_isnoneornil(L, 3);
  return error && !is_path ? raise_errno(L, error, action) : push_outcome(L, error, action);
}

static int bind_to(lua_State *L, Loop *loop) {
  return apply(L, loop, socket_bind_to, "cannot bind");
}

/* Gives nothing if a Unix socket's backlog is full. */
static int connect_to(lua_State *L, Loop *loop) {
  return apply(L, loop, socket_begin_connect, "cannot connect");
}

static int clear_peer(lua_State *L, Loop *loop) {
  return push_outcome(L, socket_set_peer(check_descriptor(L, loop), NULL), "cannot disconnect");
}

static int start_listening(lua_State *L, Loop *loop) {
  int backlog = (int)check_in_range(L, 2, "the backlog", 0, INT_MAX);
  return push_outcome(L, socket_listen(check_descriptor(L, loop), backlog), "cannot listen");
}

/* Closes the socket, but not its descriptor. */
static int give_away(lua_State *L, Loop *loop) {
  Bare *bare = source_check_open(L, loop, &bare_kind);
  bare->given_away = true;
  source_abort(L, loop, &bare->source.handle);
  return 0;
}

/* Closes a connected socket, and gives the stream that has its descriptor. */
static int into_stream(lua_State *L, Loop *loop) {
  loop_refuse_finaliser(L, loop, "connect");
  Stream *stream = stream_new(L, loop);
  const Bare *bare = source_check_open(L, loop, &bare_kind);
  stream_attach(loop, stream, bare->transport, bare->source.watch.fd, IO_READ | IO_WRITE);
  give_away(L, loop);
  return 1;
}

/* These four give nothing if they would have to wait. */

static int connect_result(lua_State *L, Loop *loop) {
  return push_outcome(L, socket_connect_result(check_descriptor(L, loop)), "cannot connect");
}

static int try_accept(lua_State *L, Loop *loop) {
  Stream *stream = stream_new(L, loop);
  const Bare *bare = source_check_open(L, loop, &bare_kind);
  int fd, error = socket_accept(bare->source.watch.fd, &fd);
  if (error) return push_outcome(L, error, "cannot accept");
  stream_attach(loop, stream, bare->transport, fd, IO_READ | IO_WRITE);
  return 1;
}

static int try_receive(lua_State *L, Loop *loop) {
  int fd = check_descriptor(L, loop);
  char *block = block_scratch(blocks_of(loop));
  if (!block) raise_no_memory(L);
  Address sender = {0};
  Transfer size = socket_receive(fd, block, BLOCK_SIZE, &sender);
  if (size >= 0) lua_pushlstring(L, block, (size_t)size);
  return size < 0 ? push_outcome(L, (int)-size, "cannot receive") : 1 + address_push(L, &sender);
}

static int try_send(lua_State *L, Loop *loop) {
  Slice data;
  data.data = luaL_checklstring(L, 2, &data.size);
  bool addressed = !lua_isnoneornil(L, 3);
  AddressArgument to = addressed ? address_check(L, 3) : (AddressArgument){0};
  if (to.error) return raise_errno(L, to.error, "cannot send");
  Transfer sent = socket_send(check_descriptor(L, loop), &data, 1, addressed ? &to.address : NULL);
  return push_outcome(L, sent < 0 ? (int)-sent : 0, "cannot send");
}

static int peer(lua_State *L, Loop *loop) {
  return address_push_of(L, check_descriptor(L, loop), true);
}

static const Function methods[] = {{"bind", bind_to, READS},
                                   {"connect", connect_to, READS},
                                   {"clear_peer", clear_peer, READS},
                                   {"listen", start_listening, READS},
                                   {"connect_result", connect_result, READS},
                                   {"give_away", give_away, MUTATES},
                                   {"into_stream", into_stream, READS},
                                   {"accept", try_accept, READS},
                                   {"receive", try_receive, READS},
                                   {"send", try_send, READS},
                                   {"readable", source_request, MUTATES},
                                   {"descriptor", source_fd, READS},
                                   {"address", source_address, READS},
                                   {"peer", peer, READS},
                                   SOURCE_METHODS};

static const SourceKind bare_kind = {SOURCE_KIND("socket", "socket", methods),
                                     .request = REQUEST_KIND("readable", EXTERNAL), .peek = peek,
                                     .release = release, .action = "cannot wait"};

/* Takes a family, and whether it is for datagrams. */
static int open_bare(lua_State *L, Loop *loop) {
  static const char *const families[] = {"inet", "inet6", "unix", NULL};
  Family family = (Family)luaL_checkoption(L, 1, NULL, families);
  bool datagrams = lua_toboolean(L, 2);
  Bare *bare = source_new(L, loop, &bare_kind, sizeof *bare);
  bare->transport = family == FAMILY_UNIX ? &unix_transport : &tcp_transport;
  int fd, error = socket_open(family, datagrams, &fd);
  if (error) return raise_errno(L, error, "cannot open a socket");
  source_attach(loop, &bare->source, fd);
  return 1;
}

/* Takes a descriptor, and gives the bare socket that now owns it, or nothing if it is no socket. */
static int adopt(lua_State *L, Loop *loop) {
  int fd = (int)check_in_range(L, 1, "the descriptor", 0, INT_MAX);
  Bare *bare = source_new(L, loop, &bare_kind, sizeof *bare);
  Address address;
  if (socket_address(fd, false, &address) || socket_adopt(fd)) return 0;
  char host[ADDRESS_TEXT_SIZE];
  bare->transport = address_to_text(&address, host) < 0 ? &unix_transport : &tcp_transport;
  source_attach(loop, &bare->source, fd);
  return 1;
}

/* Aborts a socket's stream, and leaves its descriptor and its connection as they are. */
static int give_stream_away(lua_State *L, Loop *loop) {
  Stream *stream = stream_check(L, loop);
  luaL_argexpected(L, stream->transport == &tcp_transport || stream->transport == &unix_transport,
                   1, "plain socket");
  if (stream->ending == CLOSED) return 0;
  io_unwatch(loop, &stream->watch);
  stream->watch.fd = -1;
  stream_abort(L, loop, stream);
  return 0;
}

/* Whether a stream holds input. The caller goes on to ask the system, so the next read must too. */
static int stream_has_input(lua_State *L, Loop *loop) {
  Stream *stream = stream_check(L, loop);
  if (!stream->readers.wanted) stream->read_blocked = false;
  lua_pushboolean(L, input_size(&stream->input) > 0 || stream->readers.returned);
  return 1;
}

static int stream_descriptor(lua_State *L, Loop *loop) {
  const Stream *stream = stream_check(L, loop);
  lua_pushinteger(L, stream->ending == CLOSED ? -1 : stream->watch.fd);
  return 1;
}

/* Takes a descriptor, a name and, to set it, bytes. Gives nothing if the system refuses. */
static int option(lua_State *L, Loop *loop) {
  (void)loop;
  int fd = (int)luaL_checkinteger(L, 1);
  const char *name = luaL_checkstring(L, 2);
  _Alignas(8) char bytes[16];
  Slice value = {bytes, sizeof bytes};
  bool sets = !lua_isnoneornil(L, 3);
  if (sets) value.data = luaL_checklstring(L, 3, &value.size);
  if (sets ? socket_set_option(fd, name, value) : socket_get_option(fd, name, bytes, &value.size))
    return 0;
  lua_pushlstring(L, value.data, value.size);
  return 1;
}

static int stop_input(lua_State *L, Loop *loop) {
  (void)loop;
  socket_stop_input((int)luaL_checkinteger(L, 1));
  return 0;
}

static int push_time_of_day(lua_State *L, Loop *loop) {
  (void)loop;
  lua_pushnumber(L, time_of_day());
  return 1;
}

INTERNAL const Function bare_socket_functions[] = {{"bare_socket", open_bare, READS},
                                                   {"stream_descriptor", stream_descriptor, READS},
                                                   {"adopt_socket", adopt, READS},
                                                   {"stream_give_away", give_stream_away, MUTATES},
                                                   {"stream_has_input", stream_has_input, READS},
                                                   {"socket_option", option, READS},
                                                   {"socket_stop_input", stop_input, READS},
                                                   {"time_of_day", push_time_of_day, ALWAYS},
                                                   {0}};
