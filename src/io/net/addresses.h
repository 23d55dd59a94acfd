/* Socket addresses as Lua code gives and gets them: a host and a port, or a path. */
#ifndef EVLOOP_IO_NET_ADDRESSES_H
#define EVLOOP_IO_NET_ADDRESSES_H

#include "platform/socket.h"
#include "scheduler/operation.h"

BEGIN_INTERNAL

#define ADDRESS_LABEL_SIZE (ADDRESS_TEXT_SIZE + 16)

typedef struct AddressArgument {
  Address address;
  int error;                      /* an errno value, if a path cannot be an address */
  char label[ADDRESS_LABEL_SIZE]; /* such as "[::1]:80" */
} AddressArgument;

/* Reads an IP address and the port after it, or a path if there is no port. */
AddressArgument address_check(lua_State *L, int argument);

/* Pushes a host and a port, or a path, and returns how many values that is. */
int address_push(lua_State *L, const Address *address);

/* The same for one end of a socket. Raises if it has none. */
int address_push_of(lua_State *L, int fd, bool peer);

/* Leaves the label as it is if that end has no address. */
void address_label_of(int fd, bool peer, char label[ADDRESS_LABEL_SIZE]);

END_INTERNAL

#endif
