/* One TLS connection, as a layer.
 *
 * OpenSSL never sees the socket: its BIO receives through the carrier, and writes to a *backlog*
 * that is sent after each call. So several records go in one system call, and none raises SIGPIPE.
 * OpenSSL's error queue belongs to the thread, so each call starts and ends with it empty. */
#ifndef EVLOOP_TLS_SESSION_H
#define EVLOOP_TLS_SESSION_H

#include "layer.h"

#include <openssl/ssl.h>

BEGIN_INTERNAL

/* The host is optional, and the protocols are ALPN's, in its wire format. Returns NULL, with the
 * reason, if it cannot. */
Layer *session_new(const LayerHost *core, SSL_CTX *context, const char *host, Slice protocols,
                   const char **reason);

/* Lets a client resume its context's last session with the peer of this name, if the context allows
 * that. Returns false if there is no memory. */
bool session_resume_with(Layer *layer, const char *peer);

/* NULL if the layer is not a session. */
SSL *session_ssl(const Layer *layer);

/* Has a server present the certificates of `context` to a client that asks for this name, which is
 * in lower case, and may begin with "*." for any one label. OpenSSL switches only some of a
 * context's other settings, so those must be the same as in the session's. Returns false if there
 * is no memory. */
bool session_add_name(Layer *layer, const char *text, SSL_CTX *context);

/* Fails the handshake of a client that asks for a name which has not been added. */
void session_refuse_other_names(Layer *layer);

/* The SNI callback. */
int session_select_context(SSL *ssl, int *alert, void *unused);

/* A server's ALPN callback. */
int session_select_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                            const unsigned char *offered, unsigned offered_size, void *unused);

/* The words for the oldest error in the queue, which is emptied. */
const char *take_openssl_reason(void);

END_INTERNAL

#endif
