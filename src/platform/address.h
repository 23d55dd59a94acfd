/* What address.c and each system's socket.c share: an Address as the system sees it. */
#ifndef EVLOOP_PLATFORM_ADDRESS_H
#define EVLOOP_PLATFORM_ADDRESS_H

#include "platform/socket.h"

#if IS_WINDOWS
#include "platform/windows/system.h"
#else
#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#endif

BEGIN_INTERNAL

static inline struct sockaddr *raw(const Address *address) { return (void *)address->storage; }

static inline uint16_t *port_of(const Address *address) {
  void *any = raw(address);
  return raw(address)->sa_family == AF_INET6 ? &((struct sockaddr_in6 *)any)->sin6_port
                                             : &((struct sockaddr_in *)any)->sin_port;
}

void address_to_path(const Address *address, char text[ADDRESS_TEXT_SIZE]);

/* Both take an error of getaddrinfo. */
bool lookup_may_recover(int error);
const char *lookup_failure(int error);

END_INTERNAL

#endif
