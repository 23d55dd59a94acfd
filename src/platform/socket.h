/* Sockets and their addresses. Every socket is unblocked, and is not inherited by a child process.
 * Functions that return an int give 0 or an errno value. */
#ifndef EVLOOP_PLATFORM_SOCKET_H
#define EVLOOP_PLATFORM_SOCKET_H

#include "platform/descriptor.h"

BEGIN_INTERNAL

typedef struct Address {
  _Alignas(8) unsigned char storage[128];
  unsigned size;
} Address;

/* Enough for a path, or for an IPv6 address with its zone. */
#define ADDRESS_TEXT_SIZE 112

typedef struct SocketOptions {
  bool datagrams, reuse_port, broadcast, ipv6_only;
  bool has_permissions;
  unsigned permissions; /* of a Unix socket's file */
  int backlog;          /* 0 is the most that the system allows */
  int keepalive;        /* the idle seconds before the first probe; 0 is no probes */
} SocketOptions;

/* Returns false if the host is not an IPv4 or IPv6 address in numbers. */
bool address_from_ip(Address *address, const char *host, int port);

bool address_is_multicast(const Address *address);

/* A path that begins with a zero byte is one of Linux's abstract names, which have no file. */
int address_from_path(Address *address, const char *path, size_t length);
Slice address_path(const Address *address);

/* For messages: shows each zero byte as "@". */
void path_to_text(Slice path, char text[ADDRESS_TEXT_SIZE]);

/* Writes the host or the path's text, and returns the port, or -1 for a path. */
int address_to_text(const Address *address, char text[ADDRESS_TEXT_SIZE]);

#define NAME_SIZE 256

int host_name(char name[NAME_SIZE]);

/* These block. The first gives numbers where there is no name; the second gives -1 for none. */
void address_names(const Address *address, char host[NAME_SIZE], char service[NAME_SIZE]);
int service_port(const char *service);

typedef struct LookupFailure {
  const char *message; /* NULL if there is none */
  bool temporary;
  int error; /* an errno value, if the fault was this system's */
} LookupFailure;

/* These block too, and say why if they find nothing. The second gives a list to free(). */
LookupFailure address_reverse(const Address *address, char name[NAME_SIZE]);
LookupFailure address_resolve(const char *name, Address **found, size_t *count);

/* A stream socket also listens. */
int socket_bind(const Address *address, SocketOptions options, int *fd);

/* Begins to connect, or gives EAGAIN if a Unix socket's backlog is full. socket_connect_result then
 * gives EAGAIN until it is over. */
int socket_begin_connect(int fd, const Address *address);
int socket_connect_result(int fd);

/* For datagrams: sets the one peer; NULL lifts that. */
int socket_set_peer(int fd, const Address *address);

/* Joins or leaves a multicast group. The interface is NULL for the system's choice. Otherwise it is
 * an address of the group's family; of an IPv6 one, only the zone counts. */
int socket_set_membership(int fd, const Address *group, const Address *via, bool member);

typedef struct SocketRole {
  bool datagrams, listens, is_unix;
} SocketRole;

/* Sets up a TCP, UDP or Unix stream socket that was made elsewhere as if it had been made here. Any
 * other descriptor is refused, and left as it is. */
int socket_inherit(int fd, SocketRole *role);

int socket_accept(int listener, int *fd);
int socket_address(int fd, bool peer, Address *address);
int socket_shutdown(int fd);
int socket_close(int fd);
int socket_duplicate(int fd, int *copy);

/* Makes the closing of a TCP socket drop what is unsent, and reset the connection. */
void socket_reset_on_close(int fd);

/* How many bytes of a TCP stream the system has yet to send and, if asked, to get acknowledged. It
 * is 0 for other sockets. Where the system does not tell, some are taken to be left. */
#define UNDELIVERED_UNKNOWN 1
size_t socket_undelivered(int fd, bool unacknowledged);

/* The address is optional in both. */
Transfer socket_receive(int fd, char *buffer, size_t size, Address *from);
Transfer socket_send(int fd, const Slice *slices, int count, const Address *to);

/* Sends the last bytes of a TCP stream. If all are taken, it may shut the sending side down too, so
 * that the end travels in the same packet. */
Transfer socket_send_last(int fd, const Slice *slices, int count);

/* Whether a send has failed because the connection was lost before the peer's input had ended. */
bool socket_is_cut_off(Transfer sent);

/* The rest set a socket up one call at a time, as LuaSocket does. */

typedef enum Family { FAMILY_IPV4, FAMILY_IPV6, FAMILY_UNIX } Family;

int socket_open(Family family, bool datagrams, int *fd);
int socket_bind_to(int fd, const Address *address);
int socket_listen(int fd, int backlog);
int socket_stop_input(int fd);

/* Unblocks a socket that was made elsewhere. */
int socket_adopt(int fd);

/* Opens a stream socket, and begins to connect it. */
int socket_connect(const Address *address, SocketOptions options, int *fd);

/* Options have LuaSocket's names, and the system's own bytes for values. */
int socket_set_option(int fd, const char *name, Slice value);
int socket_get_option(int fd, const char *name, char *value, size_t *size);

END_INTERNAL

#endif
