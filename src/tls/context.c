#include "tls/context.h"

#include "platform/library.h"

#include <openssl/err.h>
#include <string.h>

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

static bool fail(ContextFailure *failure, const char *action, const char *subject) {
  *failure = (ContextFailure){action, subject, take_openssl_reason()};
  return false;
}

static bool load_trust(SSL_CTX *context, const ContextOptions *options, ContextFailure *failure) {
  if (!options->verify) return true;
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
  if (options->ca_file && !SSL_CTX_load_verify_file(context, options->ca_file))
    return fail(failure, "load the CA file", options->ca_file);
  if (options->ca_path && !SSL_CTX_load_verify_dir(context, options->ca_path))
    return fail(failure, "use the CA folder", options->ca_path);
  return options->ca_file || options->ca_path || trust_the_system(context) ||
         fail(failure, "load", "the system's certificates");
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

static bool load_identity(SSL_CTX *context, const ContextOptions *options,
                          ContextFailure *failure) {
  if (!options->certificate) return true;
  SSL_CTX_set_default_passwd_cb(context, give_password);
  if (!SSL_CTX_use_certificate_chain_file(context, options->certificate))
    return fail(failure, "load the certificate", options->certificate);
  const char *key = options->key ? options->key : options->certificate;
  Password password = {.text = options->password};
  SSL_CTX_set_default_passwd_cb_userdata(context, &password);
  bool loaded = SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM);
  SSL_CTX_set_default_passwd_cb_userdata(context, NULL);
  if (loaded && SSL_CTX_check_private_key(context)) return true;
  bool mismatched = loaded || ERR_GET_LIB(ERR_peek_error()) == ERR_LIB_X509;
  fail(failure, "load the key", key);
  if (mismatched)
    failure->reason = "it does not match the certificate";
  else if (password.asked)
    failure->reason = password.text ? "the password is wrong" : "it needs a password";
  return false;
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

SSL_CTX *context_new(const ContextOptions *options, ContextFailure *failure) {
  ERR_clear_error();
  SSL_CTX *context = SSL_CTX_new(options->server ? TLS_server_method() : TLS_client_method());
  if (!context) {
    fail(failure, "set up", "OpenSSL");
    return NULL;
  }
  configure(context);
  if (!load_trust(context, options, failure) || !load_identity(context, options, failure)) {
    SSL_CTX_free(context);
    context = NULL;
  }
  ERR_clear_error();
  return context;
}
