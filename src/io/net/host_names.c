/* Looking up names: of this host, of addresses and of services. */
#include "io/blocking_call.h"
#include "io/net/addresses.h"
#include "platform/socket.h"

static int own_name(lua_State *L, Loop *loop) {
  (void)loop;
  char name[NAME_SIZE];
  int error = host_name(name);
  if (error) return raise_errno(L, error, "cannot get the host's name");
  lua_pushstring(L, name);
  return 1;
}

typedef struct Lookup {
  BlockingCall op;
  size_t count;
  const char *failure;
  bool temporary;
} Lookup;

static void look_up(BlockingCall *op) {
  Lookup *lookup = (Lookup *)op;
  Address *found = NULL;
  lookup->failure = address_resolve(op->subject, &found, &lookup->count, &lookup->temporary);
  op->memory = found;
}

static int push_found(lua_State *L, Loop *loop, BlockingCall *op) {
  (void)loop;
  const Lookup *lookup = (Lookup *)op;
  if (lookup->failure) {
    error_push(L, lookup->temporary ? "EAI_AGAIN" : "EAI_NONAME", "cannot resolve %s: %s",
               op->subject, lookup->failure);
    return BLOCKING_FAILED;
  }
  lua_createtable(L, (int)lookup->count, 0);
  for (size_t i = 0; i < lookup->count; i++) {
    lua_pop(L, address_push(L, (const Address *)op->memory + i) - 1);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

static int resolve_name(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("resolve"), .work = look_up, .push = push_found};
  blocking_submit(L, loop,
                  blocking_new(L, loop, &kind, sizeof(Lookup), check_text(L, 1), (Slice){0}));
  return 1;
}

typedef struct Naming {
  BlockingCall op;
  Address address;
  char host[NAME_SIZE], service[NAME_SIZE];
} Naming;

static void find_names(BlockingCall *op) {
  Naming *naming = (Naming *)op;
  address_names(&naming->address, naming->host, naming->service);
}

static int push_names(lua_State *L, Loop *loop, BlockingCall *op) {
  (void)loop;
  lua_pushstring(L, ((Naming *)op)->host);
  lua_pushstring(L, ((Naming *)op)->service);
  return 2;
}

/* Takes an IP address and a port, and gives a promise of their names. */
static int names_of(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("resolve"), .work = find_names,
                                    .push = push_names};
  Address address;
  char label[ADDRESS_LABEL_SIZE];
  luaL_checktype(L, 2, LUA_TNUMBER);
  address_check(L, 1, &address, label);
  Naming *naming = blocking_new(L, loop, &kind, sizeof *naming, label, (Slice){0});
  naming->address = address;
  blocking_submit(L, loop, &naming->op);
  return 1;
}

typedef struct Service {
  BlockingCall op;
  int port;
} Service;

static void find_port(BlockingCall *op) { ((Service *)op)->port = service_port(op->subject); }

static int push_port(lua_State *L, Loop *loop, BlockingCall *op) {
  (void)loop;
  int port = ((Service *)op)->port;
  if (port >= 0) lua_pushinteger(L, port);
  return port >= 0;
}

/* Gives a promise of the port, or of nothing. */
static int port_of_service(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("resolve"), .work = find_port, .push = push_port};
  blocking_submit(L, loop,
                  blocking_new(L, loop, &kind, sizeof(Service), check_text(L, 1), (Slice){0}));
  return 1;
}

INTERNAL const Function host_names_functions[] = {{"host_name", own_name, READS},
                                                  {"resolve_name", resolve_name, MUTATES},
                                                  {"address_names", names_of, MUTATES},
                                                  {"service_port", port_of_service, MUTATES},
                                                  {0}};
