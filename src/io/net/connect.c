/* Connecting to one address. */
#include "io/net/addresses.h"
#include "io/stream/stream.h"
#include "platform/socket.h"

#include <errno.h>

/* Takes an IP address and a port, or a path. Returns a promise of the stream, or nothing if the
 * path's listener has no room for another connection yet. */
static int connect_to(lua_State *L, Loop *loop) {
  Address address;
  char label[ADDRESS_LABEL_SIZE];
  int fd, error = address_check(L, 1, &address, label);
  const Transport *transport = lua_isnoneornil(L, 2) ? &unix_transport : &tcp_transport;
  const char *action = lua_pushfstring(L, "cannot connect to %s", label);
  Stream *stream = stream_new(L, loop);
  user_value_copy(L, -1, STREAM_LABEL, -2);
  if (!error) error = socket_connect(&address, &fd);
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

INTERNAL const Function connect_functions[] = {{"connect", connect_to, MUTATES}, {0}};
