/* Gives a certificate to Lua as a table of plain values. */
#include "tls/binding.h"

#include <limits.h>
#include <openssl/err.h>
#include <openssl/pem.h>

int certificate_free(lua_State *L) {
  X509 **box = luaL_checkudata(L, 1, CERTIFICATE_BOX);
  X509_free(*box);
  *box = NULL;
  return 0;
}

int certificate_free_buffer(lua_State *L) {
  BIO **box = luaL_checkudata(L, 1, BUFFER_BOX);
  BIO_free(*box);
  *box = NULL;
  return 0;
}

/* Empties the buffer into a field of the table on top, if it was written without failure. */
static void set_text(lua_State *L, const char *field, BIO *buffer, bool written) {
  char *text;
  long size = BIO_get_mem_data(buffer, &text);
  if (written) {
    lua_pushlstring(L, text, (size_t)size);
    lua_setfield(L, -2, field);
  }
  (void)BIO_reset(buffer);
}

static void set_identifier(lua_State *L, const char *field, const ASN1_OBJECT *id, bool numeric) {
  char text[256] = "";
  OBJ_obj2txt(text, sizeof text, id, numeric);
  lua_pushstring(L, text);
  lua_setfield(L, -2, field);
}

static void set_name(lua_State *L, const char *field, BIO *buffer, const X509_NAME *name) {
  lua_newtable(L);
  for (int i = 0; i < X509_NAME_entry_count(name); i++) {
    const X509_NAME_ENTRY *entry = X509_NAME_get_entry(name, i);
    lua_createtable(L, 0, 3);
    set_identifier(L, "oid", X509_NAME_ENTRY_get_object(entry), true);
    set_identifier(L, "name", X509_NAME_ENTRY_get_object(entry), false);
    const ASN1_STRING *value = X509_NAME_ENTRY_get_data(entry);
    set_text(L, "value", buffer,
             ASN1_STRING_print_ex(buffer, value, ASN1_STRFLGS_UTF8_CONVERT) >= 0);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, field);
}

static void set_digests(lua_State *L, const X509 *certificate) {
  static const char *const names[] = {"sha1", "sha256", "sha384", "sha512"};
  lua_newtable(L);
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size;
    const EVP_MD *algorithm = EVP_get_digestbyname(names[i]);
    if (!algorithm || !X509_digest(certificate, algorithm, digest, &size)) continue;
    lua_pushlstring(L, (const char *)digest, size);
    lua_setfield(L, -2, names[i]);
  }
  lua_setfield(L, -2, "digests");
}

static void set_key(lua_State *L, BIO *buffer, const EVP_PKEY *key) {
  if (!key) return;
  set_text(L, "key", buffer, PEM_write_bio_PUBKEY(buffer, key));
  lua_pushstring(L, EVP_PKEY_get0_type_name(key));
  lua_setfield(L, -2, "key_type");
  lua_pushinteger(L, EVP_PKEY_get_bits(key));
  lua_setfield(L, -2, "key_bits");
}

static BIO *push_buffer(lua_State *L) {
  BIO **box = push_box(L, BUFFER_BOX);
  *box = BIO_new(BIO_s_mem());
  if (!*box) luaL_error(L, "not enough memory");
  return *box;
}

/* The certificate is in a box on the stack, or NULL. */
static int return_fields(lua_State *L, const X509 *certificate) {
  ERR_clear_error();
  if (!certificate) return 0;
  BIO *buffer = push_buffer(L);
  lua_newtable(L);
  set_text(L, "pem", buffer, PEM_write_bio_X509(buffer, certificate));
  set_text(L, "serial", buffer, i2a_ASN1_INTEGER(buffer, X509_get0_serialNumber(certificate)) > 0);
  set_text(L, "not_before", buffer, ASN1_TIME_print(buffer, X509_get0_notBefore(certificate)));
  set_text(L, "not_after", buffer, ASN1_TIME_print(buffer, X509_get0_notAfter(certificate)));
  set_name(L, "subject", buffer, X509_get_subject_name(certificate));
  set_name(L, "issuer", buffer, X509_get_issuer_name(certificate));
  set_digests(L, certificate);
  set_key(L, buffer, X509_get0_pubkey(certificate));
  lua_pushstring(L, OBJ_nid2sn(X509_get_signature_nid(certificate)));
  lua_setfield(L, -2, "signature");
  ERR_clear_error();
  return 1;
}

/* A server's copy of the chain lacks the peer's own certificate. */
static X509 *find_in_chain(const SSL *ssl, lua_Integer position) {
  if (!ssl || position < 1 || position > INT_MAX) return NULL;
  if (position == 1) return SSL_get0_peer_certificate(ssl);
  return sk_X509_value(SSL_get_peer_cert_chain(ssl), (int)position - (SSL_is_server(ssl) ? 2 : 1));
}

int certificate_of_peer(lua_State *L) {
  lua_Integer position = luaL_checkinteger(L, 2);
  X509 **box = push_box(L, CERTIFICATE_BOX);
  X509 *found = find_in_chain(ssl_of_stream(L), position);
  if (found && X509_up_ref(found)) *box = found;
  return return_fields(L, *box);
}

void certificate_set_pem(lua_State *L, const char *field) {
  int table = lua_gettop(L);
  BIO *buffer = push_buffer(L);
  const X509 *certificate = find_in_chain(ssl_of_stream(L), 1);
  lua_pushvalue(L, table);
  set_text(L, field, buffer, certificate && PEM_write_bio_X509(buffer, certificate));
  ERR_clear_error();
  lua_settop(L, table);
}

int certificate_parse(lua_State *L) {
  size_t size;
  const char *text = luaL_checklstring(L, 1, &size);
  X509 **box = push_box(L, CERTIFICATE_BOX);
  BIO *input = size <= INT_MAX ? BIO_new_mem_buf(text, (int)size) : NULL;
  /* Without a password, OpenSSL would ask at the terminal for text that claims to be encrypted. */
  char password[] = "";
  if (input) *box = PEM_read_bio_X509(input, NULL, NULL, password);
  BIO_free(input);
  return return_fields(L, *box);
}
