/* One TLS connection, as a layer.
 *
 * OpenSSL never sees the socket: its BIO receives through evloop, and writes to an *outgoing*
 * buffer that is sent after each call. So several records go in one system call, and none raises
 * SIGPIPE. OpenSSL's error queue belongs to the thread, so each call starts and ends with it empty.
 */
#ifndef EVLOOP_TLS_SESSION_H
#define EVLOOP_TLS_SESSION_H

#include "tls/library.h"

#include "evloop.h"

#include <openssl/ssl.h>

BEGIN_INTERNAL

/* The host is optional, and the protocols are ALPN's, in its wire format. Returns NULL, with the
 * reason, if it cannot. */
evloop_Layer *session_new(const evloop_StreamApi *streams, SSL_CTX *context, const char *host,
                          evloop_Bytes protocols, const char **reason);

/* Lets a client resume its context's last session with the peer of this name, if the context allows
 * that. Returns false if there is no memory. */
bool session_resume_with(evloop_Layer *layer, const char *peer);

/* NULL unless the stream at `index` is open, and has TLS. */
SSL *session_ssl_of(lua_State *L, const evloop_StreamApi *streams, int index);

/* Has a server present the certificates of `context` to a client that asks for this name, which is
 * in lower case, and may begin with "*." for any one label. OpenSSL switches only some of a
 * context's other settings, so those must be the same as in the session's. Returns false if there
 * is no memory. */
bool session_add_name(evloop_Layer *layer, const char *text, SSL_CTX *context);

/* Fails the handshake of a client that asks for a name which has not been added. */
void session_refuse_other_names(evloop_Layer *layer);

/* The SNI callback. */
int session_select_context(SSL *ssl, int *alert, void *unused);

/* A server's ALPN callback. */
int session_select_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                            const unsigned char *offered, unsigned offered_size, void *unused);

/* The words for the oldest error in the queue, which is emptied. */
const char *take_openssl_reason(void);

END_INTERNAL

#endif
