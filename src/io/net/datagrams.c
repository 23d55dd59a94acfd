/* UDP sockets. */
#include "io/net/addresses.h"
#include "io/net/inherited.h"
#include "io/source.h"

#include <errno.h>
#include <string.h>

typedef struct Datagrams {
  Source source;
  char *received; /* a block with a datagram that nobody has taken yet */
  size_t size;
  Address sender;
} Datagrams;

static const SourceKind datagrams_kind;

static int peek(lua_State *L, Source *source) {
  Datagrams *socket = (Datagrams *)source;
  if (!socket->received) {
    char *block = block_take(blocks_of(source->loop));
    if (!block) return -ENOMEM;
    Transfer size = socket_receive(source->watch.fd, block, BLOCK_SIZE, &socket->sender);
    if (size < 0) {
      block_give(blocks_of(source->loop), block);
      return (int)size;
    }
    socket->received = block;
    socket->size = (size_t)size;
  }
  lua_pushlstring(L, socket->received, socket->size);
  return 1 + address_push(L, &socket->sender);
}

static void consume(lua_State *L, Source *source) {
  (void)L;
  Datagrams *socket = (Datagrams *)source;
  if (socket->received) block_give(blocks_of(source->loop), socket->received);
  socket->received = NULL;
}

static void release(Source *source) {
  consume(NULL, source);
  socket_close(source->watch.fd);
}

/* Takes the data, and an IP address and a port unless the socket has a peer. Returns a settled
 * promise, or nothing if there is no room yet. */
static int try_send(lua_State *L, Loop *loop) {
  const Source *source = object_check(L, loop, 1, &datagrams_kind.type);
  Slice data;
  data.data = luaL_checklstring(L, 2, &data.size);
  bool addressed = !lua_isnoneornil(L, 3);
  if (addressed) luaL_checktype(L, 4, LUA_TNUMBER);
  AddressArgument to = addressed ? address_check(L, 3) : (AddressArgument){.label = "the peer"};
  if (source_is_open(source)) {
    Transfer sent = socket_send(source->watch.fd, &data, 1, addressed ? &to.address : NULL);
    if (sent >= 0) promise_push_done(L, loop);
    if (sent >= 0 || sent == -EAGAIN) return sent >= 0;
    error_push_errno(L, (int)-sent, lua_pushfstring(L, "cannot send to %s", to.label));
  } else {
    error_push(L, "closed", "cannot send: the socket is closed");
  }
  promise_wrap(L, loop, REJECTED);
  return 1;
}

static int set_peer(lua_State *L, Loop *loop) {
  bool has_peer = !lua_isnoneornil(L, 2);
  if (has_peer) luaL_checktype(L, 3, LUA_TNUMBER);
  AddressArgument to = has_peer ? address_check(L, 2) : (AddressArgument){.label = "nobody"};
  const Source *source = source_check_open(L, loop, &datagrams_kind);
  int error = socket_set_peer(source->watch.fd, has_peer ? &to.address : NULL);
  return error ? raise_errno(L, error, lua_pushfstring(L, "cannot connect to %s", to.label)) : 0;
}

/* An IPv6 group's interface is a name or a number, which the system reads as an address's zone. */
static int read_interface(lua_State *L, bool ipv6, Address *via) {
  const char *text = check_text(L, 3);
  if (ipv6) return address_from_ip(via, lua_pushfstring(L, "fe80::%%%s", text), 0) ? 0 : ENODEV;
  luaL_argcheck(L, !strchr(text, ':') && address_from_ip(via, text, 0), 3,
                "the interface's IPv4 address expected");
  return 0;
}

static int set_membership(lua_State *L, Loop *loop, bool member) {
  object_check(L, loop, 1, &datagrams_kind.type);
  Address group, via;
  const char *text = check_text(L, 2);
  luaL_argcheck(L, address_from_ip(&group, text, 0) && address_is_multicast(&group), 2,
                "multicast address expected");
  bool chosen = !lua_isnoneornil(L, 3);
  int error = chosen ? read_interface(L, strchr(text, ':'), &via) : 0;
  const Source *source = source_check_open(L, loop, &datagrams_kind);
  if (!error) error = socket_set_membership(source->watch.fd, &group, chosen ? &via : NULL, member);
  if (!error) return 0;
  return raise_errno(L, error, lua_pushfstring(L, "cannot %s %s", member ? "join" : "leave", text));
}

static int join(lua_State *L, Loop *loop) { return set_membership(L, loop, true); }
static int leave(lua_State *L, Loop *loop) { return set_membership(L, loop, false); }

static const Function methods[] = {{"receive", source_request, MUTATES},
                                   {"address", source_address, READS},
                                   {"fd", source_fd, READS},
                                   {"join", join, READS},
                                   {"leave", leave, READS},
                                   SOURCE_METHODS};

static const SourceKind datagrams_kind = {SOURCE_KIND("udp", "socket", methods),
                                          .request = REQUEST_KIND("receive", EXTERNAL),
                                          .peek = peek,
                                          .consume = consume,
                                          .release = release,
                                          .action = "cannot receive"};

void datagrams_inherit(lua_State *L, Loop *loop, int fd) {
  source_attach(loop, source_new(L, loop, &datagrams_kind, sizeof(Datagrams)), fd);
}

/* Takes an IP address, a port, and whether to share the port and to allow broadcasts. */
static int open_udp(lua_State *L, Loop *loop) {
  luaL_checktype(L, 2, LUA_TNUMBER);
  AddressArgument where = address_check(L, 1);
  SocketOptions options = {
      .datagrams = true, .reuse_port = lua_toboolean(L, 3), .broadcast = lua_toboolean(L, 4)};
  Source *source = source_new(L, loop, &datagrams_kind, sizeof(Datagrams));
  int fd, error = socket_bind(&where.address, options, &fd);
  if (error) return raise_errno(L, error, lua_pushfstring(L, "cannot bind to %s", where.label));
  source_attach(loop, source, fd);
  return 1;
}

static int udp_methods(lua_State *L, Loop *loop) {
  class_push(L, loop, &datagrams_kind.type);
  return 1;
}

INTERNAL const Function datagrams_functions[] = {{"udp", open_udp, READS},
                                                 {"udp_methods", udp_methods, ALWAYS},
                                                 {"udp_try_send", try_send, READS},
                                                 {"udp_set_peer", set_peer, READS},
                                                 {0}};
