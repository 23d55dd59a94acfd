#include "io/net/inherited.h"

#include "platform/socket.h"

#include <errno.h>
#include <limits.h>

static int from_fd(lua_State *L, Loop *loop) {
  int fd = (int)check_in_range(L, 1, "the descriptor", 0, INT_MAX);
  SocketRole role;
  /* A second owner would close the number again, when it may be another file's. */
  int error = watches_own(&loop_reactor(loop)->watches, fd) ? EBUSY : socket_inherit(fd, &role);
  if (error) return raise_errno(L, error, lua_pushfstring(L, "cannot use descriptor %d", fd));
  const Transport *transport = role.is_unix ? &unix_transport : &tcp_transport;
  if (role.datagrams)
    datagrams_inherit(L, loop, fd);
  else if (role.listens)
    listener_inherit(L, loop, fd, transport);
  else
    stream_attach(loop, stream_new(L, loop), transport, fd, IO_READ | IO_WRITE);
  return 1;
}

INTERNAL const Function inherited_functions[] = {{"from_fd", from_fd, READS}, {0}};
