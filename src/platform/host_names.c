#include "platform/host_names.h"

#include "platform/address.h"

int host_name(char name[NAME_SIZE]) {
  name[NAME_SIZE - 1] = '\0';
  return result_of(gethostname(name, NAME_SIZE - 1));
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
