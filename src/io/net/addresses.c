/* Addresses, and looking up names: of this host, of addresses and of services. */
#include "io/net/addresses.h"

#include "io/blocking_call.h"

#include <string.h>

static void write_label(char label[ADDRESS_LABEL_SIZE], const char *host, int port) {
  const char *format = port < 0 ? "%.112s" : strchr(host, ':') ? "[%.112s]:%d" : "%.112s:%d";
  snprintf(label, ADDRESS_LABEL_SIZE, format, host, port);
}

static AddressArgument check_path(lua_State *L, int argument) {
  AddressArgument given = {0};
  Slice path;
  luaL_checktype(L, argument, LUA_TSTRING);
  path.data = lua_tolstring(L, argument, &path.size);
  if (path.data[0]) check_text(L, argument); /* only an abstract name may hold zero bytes */
  path_to_text(path, given.label);
  given.error = address_from_path(&given.address, path.data, path.size);
  return given;
}

AddressArgument address_check(lua_State *L, int argument) {
  if (lua_isnoneornil(L, argument + 1)) return check_path(L, argument);
  AddressArgument given = {0};
  const char *host = check_text(L, argument);
  int port = (int)check_in_range(L, argument + 1, "the port", 0, UINT16_MAX);
  write_label(given.label, host, port);
  luaL_argcheck(L, address_from_ip(&given.address, host, port), argument, "IP address expected");
  return given;
}

int address_push(lua_State *L, const Address *address) {
  char host[ADDRESS_TEXT_SIZE];
  int port = address_to_text(address, host);
  if (port < 0) {
    Slice path = address_path(address);
    lua_pushlstring(L, path.data, path.size);
    return 1;
  }
  lua_pushstring(L, host);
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

static int own_name(lua_State *L, Loop *loop) {
  (void)loop;
  char name[NAME_SIZE];
  int error = host_name(name);
  if (error) return raise_errno(L, error, "cannot get the host's name");
  lua_pushstring(L, name);
  return 1;
}

#define LOOKUP_KIND(Result)                                                                        \
  BLOCKING_KIND("resolve"), .is_lookup = true, .result_size = sizeof(Result)

/* The addresses are in the call's `bytes`. */
typedef struct Found {
  size_t count;
  LookupFailure failure;
} Found;

static void look_up(BlockingCall *op) {
  Found *found = op->result;
  Address *addresses = NULL;
  found->failure = address_resolve(op->subject, &addresses, &found->count);
  op->bytes.data = (char *)addresses;
}

static void check_lookup(lua_State *L, LookupFailure failure, const char *subject) {
  if (failure.error)
    raise_errno(L, failure.error, lua_pushfstring(L, "cannot resolve %s", subject));
  if (!failure.message) return;
  error_push(L, failure.temporary ? "EAI_AGAIN" : "EAI_NONAME", "cannot resolve %s: %s", subject,
             failure.message);
  lua_error(L);
}

static int push_found(lua_State *L, BlockingCall *op) {
  const Found *found = op->result;
  check_lookup(L, found->failure, op->subject);
  lua_createtable(L, (int)found->count, 0);
  for (size_t i = 0; i < found->count; i++) {
    lua_pop(L, address_push(L, (const Address *)(void *)op->bytes.data + i) - 1);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

static int resolve_name(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {LOOKUP_KIND(Found), .work = look_up, .push = push_found};
  return blocking_start(L, loop, &kind, check_text(L, 1), 0, (Slice){0});
}

typedef struct Reversed {
  char name[NAME_SIZE];
  LookupFailure failure;
} Reversed;

static void look_up_name(BlockingCall *op) {
  Reversed *found = op->result;
  found->failure =
      address_reverse(memcpy(&(Address){0}, op->data.data, op->data.size), found->name);
}

static int push_reversed(lua_State *L, BlockingCall *op) {
  const Reversed *found = op->result;
  check_lookup(L, found->failure, op->subject);
  lua_createtable(L, 1, 0);
  lua_pushstring(L, found->name);
  lua_rawseti(L, -2, 1);
  return 1;
}

static int reverse(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {LOOKUP_KIND(Reversed), .work = look_up_name,
                                    .push = push_reversed};
  Address address = {0};
  const char *text = check_text(L, 1);
  luaL_argcheck(L, address_from_ip(&address, text, 0), 1, "IP address expected");
  return blocking_start(L, loop, &kind, text, 0, (Slice){(char *)&address, sizeof address});
}

typedef struct Names {
  char host[NAME_SIZE], service[NAME_SIZE];
} Names;

static void find_names(BlockingCall *op) {
  Names *names = op->result;
  address_names(memcpy(&(Address){0}, op->data.data, op->data.size), names->host, names->service);
}

static int push_names(lua_State *L, BlockingCall *op) {
  lua_pushstring(L, ((Names *)op->result)->host);
  lua_pushstring(L, ((Names *)op->result)->service);
  return 2;
}

/* Takes an IP address and a port, and gives a promise of their names. */
static int names_of(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {LOOKUP_KIND(Names), .work = find_names, .push = push_names};
  luaL_checktype(L, 2, LUA_TNUMBER);
  AddressArgument of = address_check(L, 1);
  return blocking_start(L, loop, &kind, of.label, 0, (Slice){(char *)&of.address, sizeof(Address)});
}

static void find_port(BlockingCall *op) { *(int *)op->result = service_port(op->subject); }

static int push_port(lua_State *L, BlockingCall *op) {
  int port = *(int *)op->result;
  if (port >= 0) lua_pushinteger(L, port);
  return port >= 0;
}

/* Gives a promise of the port, or of nothing. */
static int port_of_service(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {LOOKUP_KIND(int), .work = find_port, .push = push_port};
  return blocking_start(L, loop, &kind, check_text(L, 1), 0, (Slice){0});
}

INTERNAL const Function addresses_functions[] = {{"is_ip", is_ip, ALWAYS},
                                                 {"host_name", own_name, READS},
                                                 {"resolve_name", resolve_name, MUTATES},
                                                 {"reverse", reverse, MUTATES},
                                                 {"address_names", names_of, MUTATES},
                                                 {"service_port", port_of_service, MUTATES},
                                                 {0}};
