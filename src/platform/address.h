/* What the platform's own socket code shares: above all, an Address as the system sees it. */
#ifndef EVLOOP_PLATFORM_ADDRESS_H
#define EVLOOP_PLATFORM_ADDRESS_H

#include "platform/socket.h"

#include <string.h>

#if IS_WINDOWS
#include "platform/windows/system.h"
#else
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

static inline int last_error(void) { return errno; }
#endif

BEGIN_INTERNAL

static inline struct sockaddr *raw(const Address *address) { return (void *)address->storage; }

static inline uint16_t *port_of(const Address *address) {
  void *any = raw(address);
  return raw(address)->sa_family == AF_INET6 ? &((struct sockaddr_in6 *)any)->sin6_port
                                             : &((struct sockaddr_in *)any)->sin_port;
}

static inline int result_of(int returned) { return returned == 0 ? 0 : last_error(); }

static inline int set_option(int fd, int level, int name, int value) {
  return result_of(setsockopt(fd, level, name, (const char *)&value, sizeof value));
}

/* Lets a socket that is about to be bound reuse its address, and share its port if it asks to. */
int socket_allow_reuse(int fd, SocketOptions options);

/* For a Unix socket that has just been bound. If it fails, it removes the file. */
int socket_set_permissions(const Address *address, unsigned permissions);

/* Keeps a socket from the child processes to come. */
void socket_keep_from_children(int fd);

/* Takes the system's number for the family. A stream over IP has TCP_NODELAY on. */
int socket_create(int family, bool datagrams, int *fd);

/* Explains an error of getaddrinfo. */
LookupFailure lookup_failure(int error);

END_INTERNAL

#endif
