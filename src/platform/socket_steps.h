/* A socket that is set up one call at a time, its options, and what else LuaSocket asks of
 * the system.
 * Functions that return an int give 0 or an errno value. */
#ifndef EVLOOP_PLATFORM_SOCKET_STEPS_H
#define EVLOOP_PLATFORM_SOCKET_STEPS_H

#include "platform/socket.h"

BEGIN_INTERNAL

#define NAME_SIZE 256

typedef enum Family { FAMILY_IPV4, FAMILY_IPV6, FAMILY_UNIX } Family;

int socket_open(Family family, bool datagrams, int *fd);
int socket_bind_to(int fd, const Address *address);
int socket_listen(int fd, int backlog);
int socket_begin_connect(int fd, const Address *address);
int socket_stop_input(int fd);

/* Options have LuaSocket's names, and the system's own bytes for values. */
int socket_set_option(int fd, const char *name, Slice value);
int socket_get_option(int fd, const char *name, char *value, size_t *size);

int host_name(char name[NAME_SIZE]);

/* Seconds since 1970. */
double time_of_day(void);

/* These block. The first gives numbers where there is no name; the second gives -1 for none. */
void address_names(const Address *address, char host[NAME_SIZE], char service[NAME_SIZE]);
int service_port(const char *service);

END_INTERNAL

#endif
