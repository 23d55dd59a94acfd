/* The entry point of evloop.tls_core, the C module beneath evloop.tls, and its calls on layers and
 * streams. */
#include "tls/binding.h"
#include "tls/session.h"

#include <lauxlib.h>
#include <openssl/err.h>
#include <string.h>

static void define_box(lua_State *L, const char *type, lua_CFunction finaliser) {
  luaL_newmetatable(L, type);
  lua_pushcfunction(L, finaliser);
  lua_setfield(L, -2, "__gc");
  lua_pop(L, 1);
}

static int free_layer(lua_State *L) {
  evloop_Layer **box = luaL_checkudata(L, 1, LAYER_BOX);
  if (*box) (*box)->kind->release(*box);
  *box = NULL;
  return 0;
}

/* Takes a context, a host or nil, and the ALPN list. Returns a layer, or nil and a message. */
static int new_layer(lua_State *L) {
  SSL_CTX **context = luaL_checkudata(L, 1, CONTEXT_BOX);
  const char *host = luaL_optstring(L, 2, NULL), *reason;
  evloop_Bytes protocols;
  protocols.data = luaL_checklstring(L, 3, &protocols.size);
  evloop_Layer **box = push_box(L, LAYER_BOX);
  *box = session_new(streams_of(L), *context, host, protocols, &reason);
  if (*box) return 1;
  lua_pushnil(L);
  lua_pushfstring(L, "cannot start TLS: %s", reason);
  return 2;
}

/* Takes a stream, a layer and what errors start with. Returns a promise of the stream. */
static int add_layer(lua_State *L) {
  evloop_Layer **box = luaL_checkudata(L, 2, LAYER_BOX), *layer = *box;
  const char *label = luaL_checkstring(L, 3);
  luaL_argcheck(L, layer, 2, "the layer is in use");
  *box = NULL;
  streams_of(L)->add_layer(L, 1, layer, label);
  return 1;
}

/* Takes a server's layer, a name in lower case, and the context for clients that ask for it. */
static int add_name(lua_State *L) {
  evloop_Layer **box = luaL_checkudata(L, 1, LAYER_BOX);
  const char *name = luaL_checkstring(L, 2);
  SSL_CTX **context = luaL_checkudata(L, 3, CONTEXT_BOX);
  if (!session_add_name(*box, name, *context)) return luaL_error(L, "not enough memory");
  return 0;
}

/* Takes a client's layer, and a text that stands for the host and the port. */
static int resume_with(lua_State *L) {
  evloop_Layer **box = luaL_checkudata(L, 1, LAYER_BOX);
  return session_resume_with(*box, luaL_checkstring(L, 2)) ? 0 : luaL_error(L, "not enough memory");
}

static int refuse_other_names(lua_State *L) {
  session_refuse_other_names(*(evloop_Layer **)luaL_checkudata(L, 1, LAYER_BOX));
  return 0;
}

typedef struct Text {
  char bytes[2048];
  int size;
} Text;

static void print_subject(const X509 *certificate, Text *text) {
  BIO *memory = certificate ? BIO_new(BIO_s_mem()) : NULL;
  unsigned long style = XN_FLAG_RFC2253 & ~ASN1_STRFLGS_ESC_MSB;
  /* Part of a name could pass for another, so one that is too long is left out. */
  if (memory && X509_NAME_print_ex(memory, X509_get_subject_name(certificate), 0, style) > 0 &&
      BIO_ctrl_pending(memory) <= sizeof text->bytes)
    text->size = BIO_read(memory, text->bytes, sizeof text->bytes);
  BIO_free(memory);
  ERR_clear_error();
}

static void copy_text(Text *text, const void *bytes, size_t size) {
  if (!bytes || size > sizeof text->bytes) return;
  memcpy(text->bytes, bytes, size);
  text->size = (int)size;
}

static void copy_string(Text *text, const char *string) {
  copy_text(text, string, string ? strlen(string) : 0);
}

static int info(lua_State *L) {
  static const char *const names[] = {"protocol", "cipher", "server_name", "alpn", "peer_subject"};
  const SSL *ssl = ssl_of_stream(L);
  if (!ssl) {
    lua_pushnil(L);
    return 1;
  }
  Text texts[COUNT_OF(names)] = {0};
  const unsigned char *protocol;
  unsigned protocol_size;
  SSL_get0_alpn_selected(ssl, &protocol, &protocol_size);
  copy_string(&texts[0], SSL_get_version(ssl));
  copy_string(&texts[1], SSL_get_cipher_name(ssl));
  copy_string(&texts[2], SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name));
  copy_text(&texts[3], protocol, protocol_size);
  print_subject(SSL_get0_peer_certificate(ssl), &texts[4]);
  bool resumed = SSL_session_reused(ssl);
  lua_createtable(L, 0, COUNT_OF(names) + 2);
  lua_pushboolean(L, resumed);
  lua_setfield(L, -2, "resumed");
  certificate_set_pem(L, "peer_certificate");
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    if (texts[i].size <= 0) continue;
    lua_pushlstring(L, texts[i].bytes, (size_t)texts[i].size);
    lua_setfield(L, -2, names[i]);
  }
  return 1;
}

/* Takes a stream, and whether the peer's is wanted. Returns the last Finished message. */
static int finished(lua_State *L) {
  const SSL *ssl = ssl_of_stream(L);
  if (!ssl) return 0;
  char message[EVP_MAX_MD_SIZE];
  size_t size = (lua_toboolean(L, 2) ? SSL_get_peer_finished : SSL_get_finished)(ssl, message,
                                                                                 sizeof message);
  lua_pushlstring(L, message, size < sizeof message ? size : sizeof message);
  return 1;
}

/* Takes a stream, a label, a size and an optional context, as in RFC 5705. */
static int keying_material(lua_State *L) {
  size_t label_size, context_size, size = (size_t)luaL_checkinteger(L, 3);
  const char *label = luaL_checklstring(L, 2, &label_size);
  const unsigned char *context = (const void *)luaL_optlstring(L, 4, NULL, &context_size);
  unsigned char *material = lua_newuserdatauv(L, size, 0);
  SSL *ssl = ssl_of_stream(L);
  bool done = ssl && SSL_export_keying_material(ssl, material, size, label, label_size, context,
                                                context_size, context != NULL) == 1;
  ERR_clear_error();
  if (!done) return 0;
  lua_pushlstring(L, (const char *)material, size);
  return 1;
}

/* Takes a stream that verifies. Returns what is wrong with the peer's certificate, if anything. */
static int verify_error(lua_State *L) {
  const SSL *ssl = ssl_of_stream(L);
  if (!ssl || !SSL_get0_peer_certificate(ssl))
    lua_pushliteral(L, "no certificate");
  else if (SSL_get_verify_result(ssl) != X509_V_OK)
    lua_pushstring(L, X509_verify_cert_error_string(SSL_get_verify_result(ssl)));
  else
    lua_pushnil(L);
  return 1;
}

EXPORTED int luaopen_evloop_tls_core(lua_State *L) {
  static const luaL_Reg functions[] = {{"new_context", context_new},
                                       {"add_identity", context_add_identity},
                                       {"option_bits", context_option_bits},
                                       {"new_layer", new_layer},
                                       {"add_layer", add_layer},
                                       {"add_name", add_name},
                                       {"refuse_other_names", refuse_other_names},
                                       {"resume_with", resume_with},
                                       {"info", info},
                                       {"finished", finished},
                                       {"keying_material", keying_material},
                                       {"verify_error", verify_error},
                                       {"peer_certificate", certificate_of_peer},
                                       {"parse_certificate", certificate_parse},
                                       {NULL, NULL}};
  luaL_checkversion(L);
  luaL_newlibtable(L, functions);
  lua_pushlightuserdata(L, (void *)evloop_stream_api(L));
  luaL_setfuncs(L, functions, 1);
  library_init();
  /* A worker's thread may still be in a handshake while the process exits. */
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
  define_box(L, CONTEXT_BOX, context_free);
  define_box(L, CERTIFICATE_BOX, certificate_free);
  define_box(L, BUFFER_BOX, certificate_free_buffer);
  define_box(L, LAYER_BOX, free_layer);
  return 1;
}
