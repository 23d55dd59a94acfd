/* The names of this host, of addresses and of services. */
#ifndef EVLOOP_PLATFORM_HOST_NAMES_H
#define EVLOOP_PLATFORM_HOST_NAMES_H

#include "platform/socket.h"

BEGIN_INTERNAL

#define NAME_SIZE 256

/* Returns 0 or an errno value. */
int host_name(char name[NAME_SIZE]);

/* These block. The first gives numbers where there is no name; the second gives -1 for none. */
void address_names(const Address *address, char host[NAME_SIZE], char service[NAME_SIZE]);
int service_port(const char *service);

/* This too. It gives a list to free(), or returns a message that says why there is none. */
const char *address_resolve(const char *name, Address **found, size_t *count, bool *temporary);

END_INTERNAL

#endif
