/* What the files of evloop.tls_core share. A box is a userdata that owns one pointer. The upvalue
 * of each Lua function is the core's evloop_StreamApi. */
#ifndef EVLOOP_TLS_BINDING_H
#define EVLOOP_TLS_BINDING_H

#include "tls/session.h"

#include <lauxlib.h>

#define CONTEXT_BOX "evloop.tls_context"
#define LAYER_BOX "evloop.tls_layer"
#define CERTIFICATE_BOX "evloop.tls_certificate"
#define BUFFER_BOX "evloop.tls_buffer"

BEGIN_INTERNAL

static inline const evloop_StreamApi *streams_of(lua_State *L) {
  return lua_touserdata(L, lua_upvalueindex(1));
}

/* Pushes an empty box, so that what is then put in it cannot leak. */
static inline void *push_box(lua_State *L, const char *type) {
  void **box = lua_newuserdatauv(L, sizeof *box, 0);
  *box = NULL;
  luaL_setmetatable(L, type);
  return box;
}

/* Of the stream at index 1, or NULL. */
static inline SSL *ssl_of_stream(lua_State *L) { return session_ssl_of(L, streams_of(L), 1); }

/* Takes a table of settings, as lua/evloop/internal/tls_layers.lua describes it. Returns a context,
 * or nil and a message. */
int context_new(lua_State *L);

/* Takes a context, a certificate's file, and optionally a key's and a password. Returns true, or
 * nil and a message. */
int context_add_identity(lua_State *L);

/* Takes LuaSec's name for one of OpenSSL's options. Returns its bits, or nothing. */
int context_option_bits(lua_State *L);

int context_free(lua_State *L);

/* Each returns a table of a certificate's fields, or nothing. The first takes a stream and a
 * position in its peer's chain, from 1. The second takes PEM text. */
int certificate_of_peer(lua_State *L);
int certificate_parse(lua_State *L);

/* Sets a field of the table on top to the PEM text of the peer's certificate, if the stream at
 * index 1 has one. [-0, +0, m] */
void certificate_set_pem(lua_State *L, const char *field);

int certificate_free(lua_State *L);
int certificate_free_buffer(lua_State *L);

END_INTERNAL

#endif
