#include "io/net/inherited.h"

#include "io/source.h"
#include "platform/socket.h"

#include <errno.h>
#include <limits.h>

static int descriptor_of(Handle *handle) {
  if (handle->kind->describe == stream_describe)
    return CONTAINER_OF(handle, Stream, handle)->watch.fd;
  if (handle->kind->describe == source_describe)
    return CONTAINER_OF(handle, Source, handle)->watch.fd;
  return -1;
}

/* A second owner would close the number again, when it may be another file's. */
static bool has_owner(const Loop *loop, int fd) {
  for (Handle *handle = NULL; (handle = handle_next(loop, handle));)
    if (descriptor_of(handle) == fd) return true;
  return false;
}

static int from_fd(lua_State *L, Loop *loop) {
  int fd = (int)check_in_range(L, 1, "the descriptor", 0, INT_MAX);
  SocketRole role;
  int error = has_owner(loop, fd) ? EBUSY : socket_inherit(fd, &role);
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
