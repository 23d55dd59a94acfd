/* The calls on sockets and their addresses that every system has alike. */
#include "platform/address.h"

#include <limits.h>
#include <stdlib.h>

#if IS_WINDOWS
#define SHUT_RD SD_RECEIVE
#define SHUT_WR SD_SEND
#define BACKLOG SOMAXCONN
#else
#define BACKLOG USHRT_MAX /* the system cuts it down to the most that it allows */
#include <netinet/tcp.h>
#endif

#if !defined(TCP_KEEPIDLE) && defined(TCP_KEEPALIVE)
#define IDLE_OPTION TCP_KEEPALIVE /* macOS */
#elif defined(TCP_KEEPIDLE)
#define IDLE_OPTION TCP_KEEPIDLE
#endif

static void copy_address(Address *address, const struct addrinfo *info) {
  memcpy(address->storage, info->ai_addr, info->ai_addrlen);
  address->size = info->ai_addrlen;
}

bool address_from_ip(Address *address, const char *host, int port) {
  struct sockaddr_in *v4 = (void *)address->storage;
  *v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
  address->size = sizeof *v4;
  if (inet_pton(AF_INET, host, &v4->sin_addr) == 1) return true;
  /* Unlike inet_pton, this knows zones such as %eth0. */
  struct addrinfo hints = {.ai_family = AF_INET6, .ai_flags = AI_NUMERICHOST}, *info;
  if (!strchr(host, ':') || getaddrinfo(host, NULL, &hints, &info) != 0) return false;
  copy_address(address, info);
  freeaddrinfo(info);
  *port_of(address) = htons((uint16_t)port);
  return true;
}

bool address_is_multicast(const Address *address) {
  const void *any = raw(address);
  if (raw(address)->sa_family == AF_INET6)
    return ((const struct sockaddr_in6 *)any)->sin6_addr.s6_addr[0] == 0xFF;
  return ntohl(((const struct sockaddr_in *)any)->sin_addr.s_addr) >> 28 == 0xE;
}

void path_to_text(Slice path, char text[ADDRESS_TEXT_SIZE]) {
  size_t length = path.size < ADDRESS_TEXT_SIZE ? path.size : ADDRESS_TEXT_SIZE - 1;
  for (size_t i = 0; i < length; i++) text[i] = (char)(path.data[i] ? path.data[i] : '@');
  text[length] = '\0';
}

int address_to_text(const Address *address, char text[ADDRESS_TEXT_SIZE]) {
  text[0] = '\0';
  if (raw(address)->sa_family == AF_INET) {
    const struct sockaddr_in *v4 = (const void *)address->storage;
    inet_ntop(AF_INET, &v4->sin_addr, text, ADDRESS_TEXT_SIZE);
    return ntohs(v4->sin_port);
  }
  if (raw(address)->sa_family == AF_INET6) {
    getnameinfo(raw(address), address->size, text, ADDRESS_TEXT_SIZE, NULL, 0, NI_NUMERICHOST);
    return ntohs(*port_of(address));
  }
  path_to_text(address_path(address), text);
  return -1;
}

int host_name(char name[NAME_SIZE]) {
  name[NAME_SIZE - 1] = '\0';
  return result_of(gethostname(name, NAME_SIZE - 1));
}

LookupFailure address_resolve(const char *name, Address **found, size_t *count) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *list;
  errno = 0;
  int error = getaddrinfo(name, NULL, &hints, &list);
  if (error) return lookup_failure(error);
  size_t room = 1;
  for (const struct addrinfo *info = list; info; info = info->ai_next) room++;
  *found = malloc(room * sizeof **found);
  *count = 0;
  for (const struct addrinfo *info = list; info && *found; info = info->ai_next)
    copy_address(&(*found)[(*count)++], info);
  freeaddrinfo(list);
  return *found ? (LookupFailure){0} : lookup_failure(EAI_MEMORY);
}

LookupFailure address_reverse(const Address *address, char name[NAME_SIZE]) {
  errno = 0;
  int error =
      getnameinfo(raw(address), (socklen_t)address->size, name, NAME_SIZE, NULL, 0, NI_NAMEREQD);
  return error ? lookup_failure(error) : (LookupFailure){0};
}

void address_names(const Address *address, char host[NAME_SIZE], char service[NAME_SIZE]) {
  if (getnameinfo(raw(address), (socklen_t)address->size, host, NAME_SIZE, service, NAME_SIZE, 0))
    snprintf(service, NAME_SIZE, "%d", address_to_text(address, host));
}

int service_port(const char *service) {
  struct addrinfo hints = {.ai_family = AF_INET}, *info;
  if (getaddrinfo(NULL, service, &hints, &info) != 0) return -1;
  int port = ntohs(((const struct sockaddr_in *)(void *)info->ai_addr)->sin_port);
  freeaddrinfo(info);
  return port;
}

static int close_on_error(int *fd, int error) {
  if (!error) return 0;
  socket_close(*fd);
  *fd = -1;
  return error;
}

int socket_open(Family family, bool datagrams, int *fd) {
  static const int families[] = {AF_INET, AF_INET6, AF_UNIX};
  int error = socket_create(families[family], datagrams, fd);
  if (!error && family == FAMILY_IPV6) set_option(*fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  return error;
}

int socket_bind_to(int fd, const Address *address) {
  return result_of(bind(fd, raw(address), (socklen_t)address->size));
}

int socket_listen(int fd, int backlog) { return result_of(listen(fd, backlog)); }

/* An accepted socket gets both options from its listener. */
static int keep_alive(int fd, int seconds) {
  if (!seconds) return 0;
#ifdef IDLE_OPTION
  int error = set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  return error ? error : set_option(fd, IPPROTO_TCP, IDLE_OPTION, seconds);
#else
  (void)fd;
  return ENOSYS;
#endif
}

/* Nobody can connect before `listen`, so the permissions hold from the first connection on. */
int socket_bind(const Address *address, SocketOptions options, int *fd) {
  int error = socket_create(raw(address)->sa_family, options.datagrams, fd);
  if (error) return error;
  if (raw(address)->sa_family == AF_INET6)
    set_option(*fd, IPPROTO_IPV6, IPV6_V6ONLY, options.ipv6_only);
  error = socket_allow_reuse(*fd, options);
  if (!error && options.broadcast) error = set_option(*fd, SOL_SOCKET, SO_BROADCAST, 1);
  if (!error) error = keep_alive(*fd, options.keepalive);
  if (!error) error = socket_bind_to(*fd, address);
  if (!error && options.has_permissions)
    error = socket_set_permissions(address, options.permissions);
  if (!error && !options.datagrams)
    error = socket_listen(*fd, options.backlog ? options.backlog : BACKLOG);
  return close_on_error(fd, error);
}

/* macOS and the BSDs refuse a connection to a full backlog just as one to a file that a dead server
 * has left. A socket of the wrong type tells them apart: only a live one can object to the type. */
static bool is_path_in_use(const Address *address) {
  int probe;
  if (raw(address)->sa_family != AF_UNIX || socket_create(AF_UNIX, true, &probe)) return false;
  int error = result_of(connect(probe, raw(address), (socklen_t)address->size));
  socket_close(probe);
  return error == EPROTOTYPE;
}

int socket_begin_connect(int fd, const Address *address) {
  int error = result_of(connect(fd, raw(address), (socklen_t)address->size));
  if (!HAS_LINUX && error == ECONNREFUSED && is_path_in_use(address)) return EAGAIN;
  return error == (IS_WINDOWS ? EAGAIN : EINPROGRESS) || error == EINTR ? 0 : error;
}

int socket_connect(const Address *address, SocketOptions options, int *fd) {
  int error = socket_create(raw(address)->sa_family, false, fd);
  if (error) return error;
  error = keep_alive(*fd, options.keepalive);
  return close_on_error(fd, error ? error : socket_begin_connect(*fd, address));
}

static int get_option(int fd, int name, int *value) {
  return result_of(getsockopt(fd, SOL_SOCKET, name, (char *)value, &(socklen_t){sizeof *value}));
}

int socket_inherit(int fd, SocketRole *role) {
  Address address;
  int type, listens = 0, error = get_option(fd, SO_TYPE, &type);
  if (!error) error = socket_address(fd, false, &address);
  if (error) return error;
  int family = raw(&address)->sa_family;
  bool is_ip = family == AF_INET || family == AF_INET6;
  if (type == SOCK_STREAM ? !is_ip && family != AF_UNIX : type != SOCK_DGRAM || !is_ip)
    return EPROTONOSUPPORT;
  /* macOS does not tell whether a socket listens, but such a one has no peer. */
  if (type == SOCK_STREAM && get_option(fd, SO_ACCEPTCONN, &listens))
    listens = socket_address(fd, true, &address) == ENOTCONN;
  *role = (SocketRole){.datagrams = type == SOCK_DGRAM, .listens = listens, .is_unix = !is_ip};
  if (is_ip && type == SOCK_STREAM) set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  socket_keep_from_children(fd);
  return socket_adopt(fd);
}

/* Linux would also give a socket the datagrams of groups that only other sockets have joined. */
static void hear_own_groups_only(int fd, bool ipv6) {
  (void)fd, (void)ipv6;
#ifdef IP_MULTICAST_ALL
  if (!ipv6) set_option(fd, IPPROTO_IP, IP_MULTICAST_ALL, 0);
#endif
#ifdef IPV6_MULTICAST_ALL
  if (ipv6) set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_ALL, 0);
#endif
}

int socket_set_membership(int fd, const Address *group, const Address *via, bool member) {
  bool ipv6 = raw(group)->sa_family == AF_INET6;
  hear_own_groups_only(fd, ipv6);
  if (ipv6) {
    const struct sockaddr_in6 *to = (void *)raw(group), *on = (void *)raw(via ? via : group);
    struct ipv6_mreq request = {to->sin6_addr, on->sin6_scope_id};
    int option = member ? IPV6_JOIN_GROUP : IPV6_LEAVE_GROUP;
    return result_of(setsockopt(fd, IPPROTO_IPV6, option, (char *)&request, sizeof request));
  }
  struct ip_mreq request = {.imr_multiaddr = ((struct sockaddr_in *)(void *)raw(group))->sin_addr};
  if (via) request.imr_interface = ((struct sockaddr_in *)(void *)raw(via))->sin_addr;
  int option = member ? IP_ADD_MEMBERSHIP : IP_DROP_MEMBERSHIP;
  return result_of(setsockopt(fd, IPPROTO_IP, option, (char *)&request, sizeof request));
}

int socket_address(int fd, bool peer, Address *address) {
  socklen_t size = sizeof address->storage;
  memset(address, 0, sizeof *address);
  int failed = peer ? getpeername(fd, raw(address), &size) : getsockname(fd, raw(address), &size);
  address->size = (unsigned)size;
  return result_of(failed);
}

int socket_shutdown(int fd) {
  int error = result_of(shutdown(fd, SHUT_WR));
  return error == ENOTCONN ? 0 : error;
}

int socket_stop_input(int fd) { return result_of(shutdown(fd, SHUT_RD)); }

void socket_reset_on_close(int fd) {
  struct linger at_once = {.l_onoff = 1, .l_linger = 0};
  setsockopt(fd, SOL_SOCKET, SO_LINGER, (const char *)&at_once, sizeof at_once);
}

bool socket_is_cut_off(Transfer sent) {
  return sent == -ECONNRESET || sent == -ETIMEDOUT || sent == -EHOSTUNREACH ||
         sent == -ENETUNREACH || (IS_WINDOWS && (sent == -ECONNABORTED || sent == -ENETRESET));
}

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
#ifdef IDLE_OPTION
    {"tcp-keepcnt", IPPROTO_TCP, TCP_KEEPCNT},
    {"tcp-keepidle", IPPROTO_TCP, IDLE_OPTION},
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
