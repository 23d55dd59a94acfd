/* IP addresses and their names, which every system treats alike. */
#include "platform/address.h"

#include <stdlib.h>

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
  address_to_path(address, text);
  return -1;
}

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
