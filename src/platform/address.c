/* IP addresses, which every system treats alike. */
#include "platform/address.h"

#include <string.h>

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
