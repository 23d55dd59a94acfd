#include "platform/socket_steps.h"

#include "platform/address.h"

#include <errno.h>
#include <string.h>

#if IS_WINDOWS
#define SHUT_RD SD_RECEIVE

static int make_private_and_unblocked(int fd) {
  SetHandleInformation((HANDLE)(intptr_t)fd, HANDLE_FLAG_INHERIT, 0);
  return ioctlsocket(fd, FIONBIO, &(u_long){1});
}

static bool is_under_way(int error) { return error == EAGAIN; }
#else
#include <fcntl.h>
#include <netinet/tcp.h>

static int make_private_and_unblocked(int fd) {
#ifdef SO_NOSIGPIPE
  setsockopt(fd, SOL_SOCKET, SO_NOSIGPIPE, &(int){1}, sizeof(int));
#endif
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  return descriptor_unblock(fd);
}

static bool is_under_way(int error) { return error == EINPROGRESS || error == EINTR; }
#endif

#if HAS_LINUX
#define AT_BIRTH SOCK_CLOEXEC /* another thread may be spawning a process */
#else
#define AT_BIRTH 0
#endif

int socket_open(Family family, bool datagrams, int *fd) {
  static const int families[] = {AF_INET, AF_INET6, AF_UNIX};
  const int on = 1;
  *fd = (int)socket(families[family], (datagrams ? SOCK_DGRAM : SOCK_STREAM) | AT_BIRTH, 0);
  if (*fd < 0) return last_error();
  make_private_and_unblocked(*fd);
  Slice yes = {(const char *)&on, sizeof on};
  if (family == FAMILY_IPV6) socket_set_option(*fd, "ipv6-v6only", yes);
  if (family != FAMILY_UNIX && !datagrams) socket_set_option(*fd, "tcp-nodelay", yes);
  return 0;
}

int socket_bind_to(int fd, const Address *address) {
  return result_of(bind(fd, raw(address), (socklen_t)address->size));
}

int socket_listen(int fd, int backlog) { return result_of(listen(fd, backlog)); }

int socket_begin_connect(int fd, const Address *address) {
  int error = result_of(connect(fd, raw(address), (socklen_t)address->size));
  return is_under_way(error) ? 0 : error;
}

int socket_stop_input(int fd) { return result_of(shutdown(fd, SHUT_RD)); }

typedef struct Option {
  const char *name;
  int level, number;
} Option;

static const Option options[] = {
    {"broadcast", SOL_SOCKET, SO_BROADCAST},
    {"dontroute", SOL_SOCKET, SO_DONTROUTE},
    {"ip-add-membership", IPPROTO_IP, IP_ADD_MEMBERSHIP},
    {"ip-drop-membership", IPPROTO_IP, IP_DROP_MEMBERSHIP},
    {"ip-multicast-if", IPPROTO_IP, IP_MULTICAST_IF},
    {"ip-multicast-loop", IPPROTO_IP, IP_MULTICAST_LOOP},
    {"ip-multicast-ttl", IPPROTO_IP, IP_MULTICAST_TTL},
    {"ipv6-multicast-hops", IPPROTO_IPV6, IPV6_MULTICAST_HOPS},
    {"ipv6-multicast-loop", IPPROTO_IPV6, IPV6_MULTICAST_LOOP},
    {"ipv6-unicast-hops", IPPROTO_IPV6, IPV6_UNICAST_HOPS},
    {"ipv6-v6only", IPPROTO_IPV6, IPV6_V6ONLY},
    {"keepalive", SOL_SOCKET, SO_KEEPALIVE},
    {"linger", SOL_SOCKET, SO_LINGER},
    {"recv-buffer-size", SOL_SOCKET, SO_RCVBUF},
    {"reuseaddr", SOL_SOCKET, SO_REUSEADDR},
    {"send-buffer-size", SOL_SOCKET, SO_SNDBUF},
    {"tcp-nodelay", IPPROTO_TCP, TCP_NODELAY},
#ifdef SO_REUSEPORT
    {"reuseport", SOL_SOCKET, SO_REUSEPORT},
#endif
#ifdef TCP_KEEPIDLE
    {"tcp-keepcnt", IPPROTO_TCP, TCP_KEEPCNT},
    {"tcp-keepidle", IPPROTO_TCP, TCP_KEEPIDLE},
    {"tcp-keepintvl", IPPROTO_TCP, TCP_KEEPINTVL},
#endif
};

static const Option *find_option(const char *name) {
  for (size_t i = 0; i < COUNT_OF(options); i++)
    if (strcmp(options[i].name, name) == 0) return &options[i];
  return NULL;
}

int socket_set_option(int fd, const char *name, Slice value) {
  const Option *option = find_option(name);
  if (!option) return ENOPROTOOPT;
  return result_of(
      setsockopt(fd, option->level, option->number, value.data, (socklen_t)value.size));
}

int socket_get_option(int fd, const char *name, char *value, size_t *size) {
  const Option *option = find_option(name);
  if (!option) return ENOPROTOOPT;
  socklen_t length = (socklen_t)*size;
  int error = result_of(getsockopt(fd, option->level, option->number, value, &length));
  *size = (size_t)length;
  return error;
}
