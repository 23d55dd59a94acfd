#include "io/net/addresses.h"

#include <string.h>

static void write_label(char label[ADDRESS_LABEL_SIZE], const char *host, int port) {
  const char *format = port < 0 ? "%.112s" : strchr(host, ':') ? "[%.112s]:%d" : "%.112s:%d";
  snprintf(label, ADDRESS_LABEL_SIZE, format, host, port);
}

int address_check(lua_State *L, int argument, Address *address, char label[ADDRESS_LABEL_SIZE]) {
  const char *host = check_text(L, argument);
  if (lua_isnoneornil(L, argument + 1)) {
    write_label(label, host, -1);
    return address_from_path(address, host, strlen(host));
  }
  int port = (int)check_in_range(L, argument + 1, "the port", 0, UINT16_MAX);
  write_label(label, host, port);
  luaL_argcheck(L, address_from_ip(address, host, port), argument, "IP address expected");
  return 0;
}

int address_push(lua_State *L, const Address *address) {
  char host[ADDRESS_TEXT_SIZE];
  int port = address_to_text(address, host);
  lua_pushstring(L, host);
  if (port < 0) return 1;
  lua_pushinteger(L, port);
  return 2;
}

int address_push_of(lua_State *L, int fd, bool peer) {
  Address address;
  int error = socket_address(fd, peer, &address);
  return error ? raise_errno(L, error, "cannot get the address") : address_push(L, &address);
}

void address_label_of(int fd, bool peer, char label[ADDRESS_LABEL_SIZE]) {
  Address address;
  if (socket_address(fd, peer, &address) != 0) return;
  char host[ADDRESS_TEXT_SIZE];
  int port = address_to_text(&address, host);
  write_label(label, host, port);
}

static int is_ip(lua_State *L, Loop *loop) {
  (void)loop;
  Address address;
  lua_pushboolean(L, address_from_ip(&address, check_text(L, 1), 0));
  return 1;
}

INTERNAL const Function addresses_functions[] = {{"is_ip", is_ip, ALWAYS}, {0}};
