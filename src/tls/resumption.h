/* Resuming sessions, which skips the exchange and the verification of certificates.
 *
 * A session never leaves its context, which stands for one set of trust settings, certificates and
 * versions of their files: a client keeps its tickets there, and a server the keys that seal them.
 * However often it is resumed, a session ends two hours after its full handshake, or when a
 * certificate that was verified then expires. */
#ifndef EVLOOP_TLS_RESUMPTION_H
#define EVLOOP_TLS_RESUMPTION_H

#include "tls/library.h"

#include <openssl/ssl.h>

BEGIN_INTERNAL

/* Returns false if there is no memory. */
bool resumption_enable(SSL_CTX *context, bool server);

/* For a client: offers the last ticket of this peer, and keeps the next. `peer` names the host and
 * the port, and must live as long as `ssl`. */
void resumption_offer(SSL *ssl, char *peer);

/* For a client whose handshake has failed, in case the ticket was the cause. */
void resumption_forget(SSL *ssl);

/* For a TLS 1.3 server after its handshake: writes a ticket to the BIO. */
void resumption_issue(SSL *ssl);

END_INTERNAL

#endif
