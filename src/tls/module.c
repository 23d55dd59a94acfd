/* The entry point of evloop.tls_core, the C module beneath lua/evloop/tls.lua. The upvalue of each
 * function is the core's LayerHost. */
#include "tls/session.h"

#include "platform/library.h"

#include <lauxlib.h>
#include <openssl/err.h>
#include <string.h>

#define CONTEXT_BOX "evloop.tls_context"

static const LayerHost *core_of(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }

/* Pushes an empty box, so that what is then put in it cannot leak. */
static void *push_box(lua_State *L, const char *type) {
  void **box = lua_newuserdatauv(L, sizeof *box, 0);
  *box = NULL;
  luaL_setmetatable(L, type);
  return box;
}

static int free_context(lua_State *L) {
  SSL_CTX **box = luaL_checkudata(L, 1, CONTEXT_BOX);
  SSL_CTX_free(*box);
  *box = NULL;
  return 0;
}

static int free_layer(lua_State *L) {
  Layer **box = luaL_checkudata(L, 1, LAYER_BOX);
  if (*box) (*box)->kind->release(*box);
  *box = NULL;
  return 0;
}

/* A context is what connections share: the role, the certificate, and whom to trust. */

/* The strings are optional. */
typedef struct ContextOptions {
  bool server, verify;
  const char *ca_file, *ca_path, *certificate, *key, *password;
} ContextOptions;

/* One system call can bring this much, which is several records. */
#define READ_AHEAD ((size_t)66 << 10)

/* It takes long to load, so the process has one. */
static bool trust_the_system(SSL_CTX *context) {
  static X509_STORE *store;
  library_lock();
  if (!store && (store = X509_STORE_new()) && !X509_STORE_set_default_paths(store)) {
    X509_STORE_free(store);
    store = NULL;
  }
  bool done = store && SSL_CTX_set1_verify_cert_store(context, store);
  library_unlock();
  return done;
}

/* Pushes nil and a message. */
static bool fail(lua_State *L, const char *action, const char *subject, const char *reason) {
  const char *openssl_reason = take_openssl_reason();
  lua_pushnil(L);
  lua_pushfstring(L, "cannot %s %s: %s", action, subject, reason ? reason : openssl_reason);
  return false;
}

static bool load_trust(lua_State *L, SSL_CTX *context, const ContextOptions *options) {
  if (!options->verify) return true;
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
  if (options->ca_file && !SSL_CTX_load_verify_file(context, options->ca_file))
    return fail(L, "load the CA file", options->ca_file, NULL);
  if (options->ca_path && !SSL_CTX_load_verify_dir(context, options->ca_path))
    return fail(L, "use the CA folder", options->ca_path, NULL);
  return options->ca_file || options->ca_path || trust_the_system(context) ||
         fail(L, "load", "the system's certificates", NULL);
}

typedef struct Password {
  const char *text;
  bool asked;
} Password;

/* Without this, OpenSSL would ask at the terminal. */
static int give_password(char *buffer, int room, int writing, void *data) {
  (void)writing;
  Password *password = data;
  if (!password) return -1;
  password->asked = true;
  if (!password->text || strlen(password->text) >= (size_t)room) return -1;
  return snprintf(buffer, (size_t)room, "%s", password->text);
}

static bool load_identity(lua_State *L, SSL_CTX *context, const ContextOptions *options) {
  if (!options->certificate) return true;
  SSL_CTX_set_default_passwd_cb(context, give_password);
  if (!SSL_CTX_use_certificate_chain_file(context, options->certificate))
    return fail(L, "load the certificate", options->certificate, NULL);
  const char *key = options->key ? options->key : options->certificate;
  Password password = {.text = options->password};
  SSL_CTX_set_default_passwd_cb_userdata(context, &password);
  bool loaded = SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM);
  SSL_CTX_set_default_passwd_cb_userdata(context, NULL);
  if (loaded && SSL_CTX_check_private_key(context)) return true;
  const char *reason = NULL;
  if (loaded || ERR_GET_LIB(ERR_peek_error()) == ERR_LIB_X509)
    reason = "it does not match the certificate";
  else if (password.asked)
    reason = password.text ? "the password is wrong" : "it needs a password";
  return fail(L, "load the key", key, reason);
}

/* The system's configuration may ask for more than TLS 1.2, but not for less. */
static void configure(SSL_CTX *context) {
  if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION)
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_clear_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_alpn_select_cb(context, session_select_protocol, NULL);
}

/* Takes the fields of ContextOptions, in order. Returns a context, or nil and a message. */
static int new_context(lua_State *L) {
  ContextOptions options = {.server = lua_toboolean(L, 1),
                            .verify = lua_toboolean(L, 2),
                            .ca_file = luaL_optstring(L, 3, NULL),
                            .ca_path = luaL_optstring(L, 4, NULL),
                            .certificate = luaL_optstring(L, 5, NULL),
                            .key = luaL_optstring(L, 6, NULL),
                            .password = luaL_optstring(L, 7, NULL)};
  SSL_CTX **box = push_box(L, CONTEXT_BOX);
  ERR_clear_error();
  *box = SSL_CTX_new(options.server ? TLS_server_method() : TLS_client_method());
  if (*box) configure(*box);
  bool ready = *box ? load_trust(L, *box, &options) && load_identity(L, *box, &options)
                    : fail(L, "set up", "OpenSSL", NULL);
  ERR_clear_error();
  return ready ? 1 : 2;
}

/* Takes a context, a host or nil, and the ALPN list. Returns a layer, or nil and a message. */
static int new_layer(lua_State *L) {
  SSL_CTX **context = luaL_checkudata(L, 1, CONTEXT_BOX);
  const char *host = luaL_optstring(L, 2, NULL), *reason;
  Slice protocols;
  protocols.data = luaL_checklstring(L, 3, &protocols.size);
  Layer **box = push_box(L, LAYER_BOX);
  *box = session_new(core_of(L), *context, host, protocols, &reason);
  if (*box) return 1;
  lua_pushnil(L);
  lua_pushfstring(L, "cannot start TLS: %s", reason);
  return 2;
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

/* All is copied first, because a resurrected stream may be finalised at any allocation. */
static int info(lua_State *L) {
  static const char *const names[] = {"protocol", "cipher", "server_name", "alpn", "peer_subject"};
  const SSL *ssl = session_ssl(core_of(L)->layer_of(L, 1));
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
  lua_createtable(L, 0, COUNT_OF(names));
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    if (texts[i].size <= 0) continue;
    lua_pushlstring(L, texts[i].bytes, (size_t)texts[i].size);
    lua_setfield(L, -2, names[i]);
  }
  return 1;
}

static void define_box(lua_State *L, const char *type, lua_CFunction finaliser) {
  luaL_newmetatable(L, type);
  lua_pushcfunction(L, finaliser);
  lua_setfield(L, -2, "__gc");
  lua_pop(L, 1);
}

static void push_core(lua_State *L) {
  lua_getfield(L, LUA_REGISTRYINDEX, LAYER_HOST);
  const LayerHost *core = lua_touserdata(L, -1);
  if (!core) luaL_error(L, "evloop-tls needs evloop to be loaded first: require \"evloop.tls\"");
  if (core && core->version != LAYER_VERSION)
    luaL_error(L,
               "evloop-tls does not match evloop (their interfaces are versions %d and %d): "
               "install both from the same release",
               LAYER_VERSION, core->version);
}

EXPORTED int luaopen_evloop_tls_core(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"new_context", new_context}, {"new_layer", new_layer}, {"info", info}, {NULL, NULL}};
  luaL_checkversion(L);
  luaL_newlibtable(L, functions);
  push_core(L);
  luaL_setfuncs(L, functions, 1);
  library_init();
  /* A worker's thread may still be in a handshake while the process exits. */
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
  define_box(L, CONTEXT_BOX, free_context);
  define_box(L, LAYER_BOX, free_layer);
  return 1;
}
