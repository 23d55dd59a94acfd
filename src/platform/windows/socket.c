#include "platform/socket.h"

#if IS_WINDOWS

#include "platform/address.h"
#include "platform/poller.h"

/* While there is any room, Windows takes all that one send offers, however much that is. */
#define LARGEST_TRANSFER ((size_t)1 << 20)

/* Not gai_strerror, whose one buffer the next look-up overwrites. */
LookupFailure lookup_failure(int error) {
  bool temporary = error == EAI_AGAIN;
  return (LookupFailure){temporary ? "Temporary failure in name resolution" : "Name not known",
                         temporary, error == EAI_MEMORY ? ENOMEM : 0};
}

static int prepare(SOCKET made, bool datagrams, int *fd) {
  *fd = (int)made;
  if (made == INVALID_SOCKET) return last_error();
  SetHandleInformation((HANDLE)made, HANDLE_FLAG_INHERIT, 0);
  ioctlsocket(made, FIONBIO, &(u_long){1});
  if (!datagrams) set_option(*fd, IPPROTO_TCP, TCP_NODELAY, 1);
  return 0;
}

int socket_create(int family, bool datagrams, int *fd) {
  return prepare(socket(family, datagrams ? SOCK_DGRAM : SOCK_STREAM, 0), datagrams, fd);
}

int socket_duplicate(int fd, int *copy) {
  WSAPROTOCOL_INFOW info;
  if (WSADuplicateSocketW(fd, GetCurrentProcessId(), &info) != 0) return last_error();
  return prepare(WSASocketW(FROM_PROTOCOL_INFO, FROM_PROTOCOL_INFO, FROM_PROTOCOL_INFO, &info, 0,
                            WSA_FLAG_OVERLAPPED),
                 false, copy);
}

/* No SO_REUSEADDR: here it would take a port that is in use, and a restart does not need it. */
int socket_allow_reuse(int fd, SocketOptions options) {
  (void)fd;
  return options.reuse_port ? ENOSYS : 0;
}

int socket_connect_result(int fd) {
  if (!descriptor_probe(fd, IO_WRITE, AT_ONCE)) return EAGAIN;
  int error, size = sizeof error;
  if (getsockopt(fd, SOL_SOCKET, SO_ERROR, (char *)&error, &size) != 0) return last_error();
  return errno_from_windows((unsigned long)error);
}

/* An address of all zeroes lifts the peer. */
int socket_set_peer(int fd, const Address *address) {
  Address nobody;
  if (!address) {
    int error = socket_address(fd, false, &nobody);
    if (error) return error;
    memset(raw(&nobody)->sa_data, 0, nobody.size - offsetof(struct sockaddr, sa_data));
    address = &nobody;
  }
  return result_of(connect(fd, raw(address), (int)address->size));
}

int socket_accept(int listener, int *fd) {
  int error;
  do error = prepare(accept(listener, NULL, NULL), false, fd);
  while (error == ECONNRESET);
  return error;
}

int socket_adopt(int fd) { return result_of(ioctlsocket(fd, FIONBIO, &(u_long){1})); }

void socket_keep_from_children(int fd) {
  SetHandleInformation((HANDLE)(intptr_t)fd, HANDLE_FLAG_INHERIT, 0);
}

int socket_close(int fd) { return result_of(closesocket(fd)); }

/* Windows says ECONNRESET of an earlier datagram that nobody took, even if there is no peer. */
static Transfer receive_datagram(int fd, char *buffer, int size, Address *from) {
  for (;;) {
    int length = sizeof from->storage;
    int count = recvfrom(fd, buffer, size, 0, raw(from), &length);
    from->size = (unsigned)length;
    if (count >= 0) return count;
    int error = last_error();
    if (error != ECONNRESET && error != ENETRESET) return -error;
    if (socket_address(fd, true, from) == 0) return -ECONNREFUSED;
  }
}

Transfer socket_receive(int fd, char *buffer, size_t size, Address *from) {
  int room = (int)(size < LARGEST_TRANSFER ? size : LARGEST_TRANSFER);
  if (from) return receive_datagram(fd, buffer, room, from);
  int count = recv(fd, buffer, room, 0);
  return count < 0 ? -last_error() : count;
}

Transfer socket_send(int fd, const Slice *slices, int count, const Address *to) {
  WSABUF buffers[MAX_SLICES];
  DWORD used = 0, sent;
  for (size_t room = LARGEST_TRANSFER; used < (DWORD)count && room > 0; used++) {
    size_t size = slices[used].size < room ? slices[used].size : room;
    buffers[used] = (WSABUF){(ULONG)size, (char *)slices[used].data};
    room -= size;
  }
  int failed = to ? WSASendTo(fd, buffers, used, &sent, 0, raw(to), (int)to->size, NULL, NULL)
                  : WSASend(fd, buffers, used, &sent, 0, NULL, NULL);
  return failed ? -last_error() : (Transfer)sent;
}

Transfer socket_send_last(int fd, const Slice *slices, int count) {
  return socket_send(fd, slices, count, NULL);
}

#endif
