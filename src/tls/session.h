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

/* NULL if the layer is not a session. */
SSL *session_ssl(const Layer *layer);

/* A server's ALPN callback. */
int session_select_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                            const unsigned char *offered, unsigned offered_size, void *unused);

/* The words for the oldest error in the queue, which is emptied. */
const char *take_openssl_reason(void);

END_INTERNAL

#endif
