#include "platform/host_names.h"

#include "platform/address.h"

#include <stdlib.h>

int host_name(char name[NAME_SIZE]) {
  name[NAME_SIZE - 1] = '\0';
  return result_of(gethostname(name, NAME_SIZE - 1));
}

const char *address_resolve(const char *name, Address **found, size_t *count, bool *temporary) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *list;
  int error = getaddrinfo(name, NULL, &hints, &list);
  *temporary = lookup_may_recover(error);
  if (error) return lookup_failure(error);
  size_t room = 1;
  for (const struct addrinfo *info = list; info; info = info->ai_next) room++;
  *found = malloc(room * sizeof **found);
  *count = 0;
  for (const struct addrinfo *info = list; info && *found; info = info->ai_next)
    copy_address(&(*found)[(*count)++], info);
  freeaddrinfo(list);
  *temporary = true;
  return *found ? NULL : lookup_failure(EAI_MEMORY);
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
