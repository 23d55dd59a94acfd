#include "platform/socket.h"

#if !IS_WINDOWS

#include "platform/address.h"
#include "platform/poller.h"
#include "platform/posix/vectors.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/un.h>

#ifndef MSG_NOSIGNAL
#define MSG_NOSIGNAL 0 /* older macOS, where SO_NOSIGPIPE does its work */
#endif

/* On a blocking socket, as stdout may be, macOS's send waits for room in spite of MSG_DONTWAIT. */
#if defined(__APPLE__) && !defined(MSG_NBIO)
#define MSG_NBIO 0x20000 /* only the kernel's headers have it */
#elif !defined(MSG_NBIO)
#define MSG_NBIO 0
#endif

/* An abstract name has no terminator: each of its bytes counts. */
int address_from_path(Address *address, const char *path, size_t length) {
  struct sockaddr_un *local = (void *)address->storage;
  if (!length) return ENOENT;
  bool abstract = path[0] == '\0';
  if (abstract && !HAS_LINUX) return ENOSYS;
  if (length + !abstract > sizeof local->sun_path) return ENAMETOOLONG;
  *local = (struct sockaddr_un){.sun_family = AF_UNIX};
  memcpy(local->sun_path, path, length);
  address->size = (unsigned)(offsetof(struct sockaddr_un, sun_path) + length + !abstract);
  return 0;
}

Slice address_path(const Address *address) {
  const char *path = ((const struct sockaddr_un *)(const void *)address->storage)->sun_path;
  size_t start = offsetof(struct sockaddr_un, sun_path);
  size_t length = address->size > start ? address->size - start : 0;
  return (Slice){path, HAS_LINUX && path[0] == '\0' ? length : strnlen(path, length)};
}

/* glibc calls a name unknown if it had no descriptor with which to look for it. */
LookupFailure lookup_failure(int error) {
  int cause = error == EAI_SYSTEM || errno == EMFILE || errno == ENFILE ? errno : 0;
  return (LookupFailure){gai_strerror(error), error == EAI_AGAIN || error == EAI_SYSTEM,
                         error == EAI_MEMORY ? ENOMEM : cause};
}

#if HAS_LINUX
#define NEW_SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
static int prepared(int fd) { return fd; }
static int accept_next(int listener) { return accept4(listener, NULL, NULL, NEW_SOCKET_FLAGS); }
#else
#define NEW_SOCKET_FLAGS 0
static int prepared(int fd) {
  if (fd < 0) return fd;
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  descriptor_unblock(fd);
#ifdef SO_NOSIGPIPE
  set_option(fd, SOL_SOCKET, SO_NOSIGPIPE, 1);
#endif
  return fd;
}
static int accept_next(int listener) {
  int fd = prepared(accept(listener, NULL, NULL));
#ifdef __APPLE__
  /* There a connection inherits SO_KEEPALIVE, but not the idle time. */
  int idle = 0;
  if (fd >= 0) getsockopt(listener, IPPROTO_TCP, TCP_KEEPALIVE, &idle, &(socklen_t){sizeof idle});
  if (idle > 0) set_option(fd, IPPROTO_TCP, TCP_KEEPALIVE, idle);
#endif
  return fd;
}
#endif

/* An accepted socket inherits TCP_NODELAY from its listener. */
int socket_create(int family, bool datagrams, int *fd) {
  *fd = prepared(socket(family, (datagrams ? SOCK_DGRAM : SOCK_STREAM) | NEW_SOCKET_FLAGS, 0));
  if (*fd < 0) return errno;
  if (!datagrams && family != AF_UNIX) set_option(*fd, IPPROTO_TCP, TCP_NODELAY, 1);
  return 0;
}

int socket_allow_reuse(int fd, SocketOptions options) {
  if (!options.datagrams) set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
#ifdef SO_REUSEPORT_LB
  /* Only this makes FreeBSD spread connections. Multicast needs the plain option. */
  if (options.reuse_port && !options.datagrams)
    return set_option(fd, SOL_SOCKET, SO_REUSEPORT_LB, 1);
#endif
  return options.reuse_port ? set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1) : 0;
}

int socket_set_permissions(const Address *address, unsigned permissions) {
  const char *path = address_path(address).data;
  int error = result_of(chmod(path, (mode_t)permissions));
  if (error) unlink(path);
  return error;
}

/* A child must not start with a standard descriptor closed. */
void socket_keep_from_children(int fd) {
  if (fd > STDERR_FILENO) fcntl(fd, F_SETFD, FD_CLOEXEC);
}

int socket_connect_result(int fd) {
  Address peer;
  if (socket_address(fd, true, &peer) == 0) return 0;
  if (!descriptor_probe(fd, IO_WRITE, AT_ONCE)) return EAGAIN;
  int error;
  socklen_t size = sizeof error;
  return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

/* With the peer, Linux takes away a port that it chose itself. */
static int clear_peer(int fd) {
  struct sockaddr nobody = {.sa_family = AF_UNSPEC};
  Address before, after;
  int error = socket_address(fd, false, &before);
  if (!error && connect(fd, &nobody, sizeof nobody) != 0 && errno != EAFNOSUPPORT) error = errno;
  if (!error) error = socket_address(fd, false, &after);
  if (error || *port_of(&after) != 0) return error;
  *port_of(&after) = *port_of(&before);
  return bind(fd, raw(&after), after.size) == 0 ? 0 : errno;
}

int socket_set_peer(int fd, const Address *address) {
  if (!address) return clear_peer(fd);
  return connect(fd, raw(address), address->size) == 0 ? 0 : errno;
}

/* Linux passes on the network errors of the new connection, which say nothing of the next one. */
static bool is_fault_of_connection(int error) {
#ifdef ENONET
  if (error == ENONET) return true;
#endif
  return error == ECONNABORTED || error == EPROTO || error == ENETDOWN || error == ENOPROTOOPT ||
         error == EHOSTDOWN || error == EHOSTUNREACH || error == ENETUNREACH;
}

int socket_accept(int listener, int *fd) {
  /* EOPNOTSUPP is among those errors, but is also what a socket that cannot listen always says. */
  for (int unsupported = 0; (*fd = accept_next(listener)) < 0;)
    if (errno == EOPNOTSUPP ? ++unsupported > 8 : errno != EINTR && !is_fault_of_connection(errno))
      return errno;
  return 0;
}

int socket_close(int fd) { return descriptor_close(fd); }

int socket_adopt(int fd) { return descriptor_unblock(fd); }

int socket_duplicate(int fd, int *copy) {
  *copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  return *copy < 0 ? errno : 0;
}

#define UNSENT_REQUEST 0x894B /* Linux's SIOCOUTQNSD, which not every C library defines */

/* Only Linux tells the unsent bytes from the unacknowledged, so elsewhere both count. */
size_t socket_undelivered(int fd, bool unacknowledged) {
  int count;
  if (HAS_LINUX) {
    if (ioctl(fd, UNSENT_REQUEST, &count)) return 0;
    return unacknowledged && ioctl(fd, TIOCOUTQ, &count) ? 0 : (size_t)count;
  }
  if (getsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &count, &(socklen_t){sizeof count})) return 0;
#if defined(SO_NWRITE)
  int failed = getsockopt(fd, SOL_SOCKET, SO_NWRITE, &count, &(socklen_t){sizeof count});
#elif defined(FIONWRITE)
  int failed = ioctl(fd, FIONWRITE, &count);
#else
  int failed = ioctl(fd, TIOCOUTQ, &count);
#endif
  return failed ? UNDELIVERED_UNKNOWN : (size_t)count;
}

static ssize_t receive_from(int fd, char *buffer, size_t size, Address *from) {
  struct msghdr message = {.msg_name = from->storage,
                           .msg_namelen = sizeof from->storage,
                           .msg_iov = &(struct iovec){buffer, size},
                           .msg_iovlen = 1};
  ssize_t count = recvmsg(fd, &message, MSG_DONTWAIT);
  from->size = message.msg_namelen;
  if (count < 0 || !(message.msg_flags & MSG_TRUNC)) return count;
  errno = EMSGSIZE;
  return -1;
}

Transfer socket_receive(int fd, char *buffer, size_t size, Address *from) {
  ssize_t count;
  do count = from ? receive_from(fd, buffer, size, from) : recv(fd, buffer, size, MSG_DONTWAIT);
  while (count < 0 && errno == EINTR);
  return count < 0 ? -errno : count;
}

static ssize_t send_once(int fd, const Slice *slices, int count, const Address *to, int flags) {
  struct iovec vectors[MAX_SLICES];
  vectors_fill(vectors, slices, count);
  if (count == 1)
    return sendto(fd, vectors->iov_base, vectors->iov_len, flags, to ? raw(to) : NULL,
                  to ? to->size : 0);
  return sendmsg(fd, &(struct msghdr){.msg_iov = vectors, .msg_iovlen = count}, flags);
}

static Transfer send_with(int fd, const Slice *slices, int count, const Address *to, int flags) {
  ssize_t sent;
  do sent = send_once(fd, slices, count, to, flags | MSG_DONTWAIT | MSG_NBIO | MSG_NOSIGNAL);
  while (sent < 0 && errno == EINTR);
  return sent < 0 ? -errno : sent;
}

Transfer socket_send(int fd, const Slice *slices, int count, const Address *to) {
  return send_with(fd, slices, count, to, 0);
}

/* The end is not left to a close, which drops the bytes held back if there is unread input. */
Transfer socket_send_last(int fd, const Slice *slices, int count) {
#if HAS_LINUX
  Transfer sent = send_with(fd, slices, count, NULL, MSG_MORE);
  if (sent == (Transfer)slices_size(slices, count)) shutdown(fd, SHUT_WR);
  return sent;
#else
  return socket_send(fd, slices, count, NULL);
#endif
}

#endif
