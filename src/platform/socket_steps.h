/* A socket that is set up one call at a time, as LuaSocket's are, and its options. Each function
 * returns 0 or an errno value. */
#ifndef EVLOOP_PLATFORM_SOCKET_STEPS_H
#define EVLOOP_PLATFORM_SOCKET_STEPS_H

#include "platform/socket.h"

BEGIN_INTERNAL

typedef enum Family { FAMILY_IPV4, FAMILY_IPV6, FAMILY_UNIX } Family;

int socket_open(Family family, bool datagrams, int *fd);
int socket_bind_to(int fd, const Address *address);
int socket_listen(int fd, int backlog);
int socket_stop_input(int fd);

/* Opens a stream socket, and begins to connect it. */
int socket_connect(const Address *address, int *fd);

/* Options have LuaSocket's names, and the system's own bytes for values. */
int socket_set_option(int fd, const char *name, Slice value);
int socket_get_option(int fd, const char *name, char *value, size_t *size);

END_INTERNAL

#endif
