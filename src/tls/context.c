/* A context is what connections share: the role, the certificates, whom to trust, and what may be
 * agreed on. */
#include "tls/binding.h"

#include "tls/resumption.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

int context_free(lua_State *L) {
  SSL_CTX **box = luaL_checkudata(L, 1, CONTEXT_BOX);
  SSL_CTX_free(*box);
  *box = NULL;
  return 0;
}

/* The settings are at index 1. Each of these leaves its value on the stack. [-0, +1, e] */

static bool flag_setting(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  return lua_toboolean(L, -1);
}

static const char *text_setting(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  return lua_tostring(L, -1);
}

static lua_Integer integer_setting(lua_State *L, const char *name, lua_Integer otherwise) {
  return lua_getfield(L, 1, name) == LUA_TNUMBER ? lua_tointeger(L, -1) : otherwise;
}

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

/* The stream's verify result still has the error. */
static int accept_anyway(int verified, X509_STORE_CTX *chain) {
  (void)verified, (void)chain;
  return 1;
}

/* The flags go in the context's parameters, because its store may be the process's. */
static void set_verification(lua_State *L, SSL_CTX *context) {
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                     flag_setting(L, "lsec_continue") ? accept_anyway : NULL);
  SSL_CTX_set_verify_depth(context, (int)integer_setting(L, "depth", -1));
  X509_VERIFY_PARAM *parameters = SSL_CTX_get0_param(context);
  /* A chain may end at a trusted intermediate, unless revocation is checked up to the root. */
  unsigned long flags = X509_V_FLAG_PARTIAL_CHAIN;
  if (flag_setting(L, "crl_check")) flags |= X509_V_FLAG_CRL_CHECK;
  if (flag_setting(L, "crl_check_chain")) flags = X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL;
  X509_VERIFY_PARAM_set_flags(parameters, flags);
  if (flag_setting(L, "lsec_ignore_purpose")) {
    X509_VERIFY_PARAM_set_purpose(parameters, X509_PURPOSE_SSL_SERVER);
    X509_VERIFY_PARAM_set_trust(parameters, X509_TRUST_SSL_SERVER);
  }
}

/* It takes no certificates from the file, so that cannot add to whom the context trusts. */
static bool load_revocations(lua_State *L, SSL_CTX *context, const char *file) {
  X509_LOOKUP *lookup = X509_STORE_add_lookup(SSL_CTX_get_cert_store(context), X509_LOOKUP_file());
  return (lookup && X509_load_crl_file(lookup, file, X509_FILETYPE_PEM)) ||
         fail(L, "load the revocation lists", file, NULL);
}

static bool load_trust(lua_State *L, SSL_CTX *context) {
  if (!flag_setting(L, "verify")) return true;
  set_verification(L, context);
  const char *file = text_setting(L, "ca_file"), *path = text_setting(L, "ca_path");
  if (file && !SSL_CTX_load_verify_file(context, file))
    return fail(L, "load the CA file", file, NULL);
  if (path && !SSL_CTX_load_verify_dir(context, path))
    return fail(L, "use the CA folder", path, NULL);
  const char *lists = text_setting(L, "crl_file");
  if (lists && !load_revocations(L, context, lists)) return false;
  /* The lists are in the context's own store, so the process's cannot take its place. */
  return file || path ||
         (lists ? SSL_CTX_set_default_verify_paths(context) : trust_the_system(context)) ||
         fail(L, "load", "the system's certificates", NULL);
}

static bool set_algorithms(lua_State *L, SSL_CTX *context) {
  int version = (int)integer_setting(L, "protocol", 0);
  if (version) SSL_CTX_set_max_proto_version(context, version);
  int least = (int)integer_setting(L, "min_protocol", version);
  if (least > SSL_CTX_get_min_proto_version(context)) SSL_CTX_set_min_proto_version(context, least);
  SSL_CTX_set_options(context, (uint64_t)integer_setting(L, "options", 0));
  const char *ciphers = text_setting(L, "ciphers"), *suites = text_setting(L, "ciphersuites");
  const char *curves = text_setting(L, "curves");
  /* An anonymous cipher needs no certificate, so it would get round verification. */
  const char *excluded = SSL_CTX_get_verify_mode(context) == SSL_VERIFY_NONE ? "" : ":!aNULL";
  if (ciphers && !SSL_CTX_set_cipher_list(context, lua_pushfstring(L, "%s%s", ciphers, excluded)))
    return fail(L, "use the ciphers", ciphers, NULL);
  if (suites && !SSL_CTX_set_ciphersuites(context, suites))
    return fail(L, "use the cipher suites", suites, NULL);
  return !curves || SSL_CTX_set1_groups_list(context, curves) ||
         fail(L, "use the curves", curves, "one is unknown or repeated");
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

static bool load_identity(lua_State *L, SSL_CTX *context, const char *certificate, const char *key,
                          Password password) {
  SSL_CTX_set_default_passwd_cb(context, give_password);
  if (!SSL_CTX_use_certificate_chain_file(context, certificate))
    return fail(L, "load the certificate", certificate, NULL);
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
  SSL_CTX_set_tlsext_servername_callback(context, session_select_context);
}

static bool set_resumption(lua_State *L, SSL_CTX *context) {
  return !flag_setting(L, "resume") || resumption_enable(context, flag_setting(L, "server")) ||
         fail(L, "set up", "OpenSSL", NULL);
}

int context_new(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  lua_settop(L, 1);
  SSL_CTX **box = push_box(L, CONTEXT_BOX);
  ERR_clear_error();
  *box = SSL_CTX_new(flag_setting(L, "server") ? TLS_server_method() : TLS_client_method());
  if (*box) configure(*box);
  bool ready = *box ? load_trust(L, *box) && set_algorithms(L, *box) && set_resumption(L, *box)
                    : fail(L, "set up", "OpenSSL", NULL);
  ERR_clear_error();
  if (!ready) return 2;
  lua_settop(L, 2);
  return 1;
}

int context_add_identity(lua_State *L) {
  SSL_CTX **box = luaL_checkudata(L, 1, CONTEXT_BOX);
  const char *certificate = luaL_checkstring(L, 2), *key = luaL_optstring(L, 3, certificate);
  Password password = {.text = luaL_optstring(L, 4, NULL)};
  ERR_clear_error();
  if (!load_identity(L, *box, certificate, key, password)) return 2;
  ERR_clear_error();
  lua_pushboolean(L, true);
  return 1;
}

int context_option_bits(lua_State *L) {
  static const struct {
    const char *name;
    uint64_t bits;
  } options[] = {
      {"all", SSL_OP_ALL},
      {"allow_client_renegotiation", SSL_OP_ALLOW_CLIENT_RENEGOTIATION},
      {"allow_no_dhe_kex", SSL_OP_ALLOW_NO_DHE_KEX},
      {"allow_unsafe_legacy_renegotiation", SSL_OP_ALLOW_UNSAFE_LEGACY_RENEGOTIATION},
      {"cipher_server_preference", SSL_OP_CIPHER_SERVER_PREFERENCE},
      {"cleanse_plaintext", SSL_OP_CLEANSE_PLAINTEXT},
      {"cryptopro_tlsext_bug", SSL_OP_CRYPTOPRO_TLSEXT_BUG},
      {"disable_tlsext_ca_names", SSL_OP_DISABLE_TLSEXT_CA_NAMES},
      {"dont_insert_empty_fragments", SSL_OP_DONT_INSERT_EMPTY_FRAGMENTS},
      {"enable_middlebox_compat", SSL_OP_ENABLE_MIDDLEBOX_COMPAT},
      {"ignore_unexpected_eof", SSL_OP_IGNORE_UNEXPECTED_EOF},
      {"legacy_server_connect", SSL_OP_LEGACY_SERVER_CONNECT},
      {"no_compression", SSL_OP_NO_COMPRESSION},
      {"no_encrypt_then_mac", SSL_OP_NO_ENCRYPT_THEN_MAC},
      {"no_extended_master_secret", SSL_OP_NO_EXTENDED_MASTER_SECRET},
      {"no_renegotiation", SSL_OP_NO_RENEGOTIATION},
      {"no_session_resumption_on_renegotiation", SSL_OP_NO_SESSION_RESUMPTION_ON_RENEGOTIATION},
      {"no_sslv2", SSL_OP_NO_SSLv2},
      {"no_sslv3", SSL_OP_NO_SSLv3},
      {"no_ticket", SSL_OP_NO_TICKET},
      {"no_tlsv1", SSL_OP_NO_TLSv1},
      {"no_tlsv1_1", SSL_OP_NO_TLSv1_1},
      {"no_tlsv1_2", SSL_OP_NO_TLSv1_2},
      {"no_tlsv1_3", SSL_OP_NO_TLSv1_3},
      {"prioritize_chacha", SSL_OP_PRIORITIZE_CHACHA},
      {"safari_ecdhe_ecdsa_bug", SSL_OP_SAFARI_ECDHE_ECDSA_BUG},
      {"single_dh_use", SSL_OP_SINGLE_DH_USE},
      {"single_ecdh_use", SSL_OP_SINGLE_ECDH_USE},
      {"tlsext_padding", SSL_OP_TLSEXT_PADDING},
      {"tls_rollback_bug", SSL_OP_TLS_ROLLBACK_BUG},
  };
  const char *name = luaL_checkstring(L, 1);
  for (size_t i = 0; i < COUNT_OF(options); i++) {
    if (strcmp(name, options[i].name) != 0) continue;
    lua_pushinteger(L, (lua_Integer)options[i].bits);
    return 1;
  }
  return 0;
}
