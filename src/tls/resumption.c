#include "tls/resumption.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LIFETIME 7200L /* seconds */
#define DAY 86400
#define MAX_TICKETS 256

/* A session's expiry is its application data, which a ticket and a resumed session carry on. */

static int64_t seconds_left(const SSL *ssl) {
  const STACK_OF(X509) *chain = SSL_get0_verified_chain(ssl);
  int64_t left = LIFETIME;
  for (int i = 0; SSL_get_verify_mode(ssl) != SSL_VERIFY_NONE && i < sk_X509_num(chain); i++) {
    int days = 0, seconds = 0;
    ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(sk_X509_value(chain, i)));
    if ((int64_t)days * DAY + seconds < left) left = (int64_t)days * DAY + seconds;
  }
  return left;
}

static bool read_expiry(SSL_SESSION *session, int64_t *expiry) {
  void *data;
  size_t size;
  if (!SSL_SESSION_get0_ticket_appdata(session, &data, &size) || size != sizeof *expiry)
    return false;
  memcpy(expiry, data, size);
  return true;
}

static bool set_expiry(const SSL *ssl, SSL_SESSION *session) {
  int64_t expiry = time(NULL);
  if (read_expiry(session, &expiry)) return true;
  expiry += seconds_left(ssl);
  return SSL_SESSION_set1_ticket_appdata(session, &expiry, sizeof expiry);
}

static bool is_current(SSL_SESSION *session) {
  int64_t expiry;
  return read_expiry(session, &expiry) && time(NULL) < expiry;
}

/* Servers */

/* OpenSSL resumes a session only under the identifier that it was made with. */
static int bind_to_name(SSL *ssl, int *alert, void *unused) {
  (void)unused;
  const unsigned char *name = NULL;
  unsigned char digest[EVP_MAX_MD_SIZE];
  size_t size = 0;
  unsigned digest_size;
  SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &name, &size);
  if (EVP_Digest(name, size, digest, &digest_size, EVP_sha256(), NULL) &&
      SSL_set_session_id_context(ssl, digest, digest_size))
    return SSL_CLIENT_HELLO_SUCCESS;
  *alert = SSL_AD_INTERNAL_ERROR;
  return SSL_CLIENT_HELLO_ERROR;
}

/* When TLS 1.2 resumes, OpenSSL takes the name that was asked for from the session. */
static int fill_ticket(SSL *ssl, void *unused) {
  (void)unused;
  SSL_SESSION *session = SSL_get_session(ssl);
  const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
  return set_expiry(ssl, session) &&
         (SSL_SESSION_get0_hostname(session) || SSL_SESSION_set1_hostname(session, name));
}

static SSL_TICKET_RETURN judge_ticket(SSL *ssl, SSL_SESSION *session, const unsigned char *key_name,
                                      size_t key_name_size, SSL_TICKET_STATUS status,
                                      void *unused) {
  (void)ssl, (void)key_name, (void)key_name_size, (void)unused;
  bool opened = status == SSL_TICKET_SUCCESS || status == SSL_TICKET_SUCCESS_RENEW;
  return opened && is_current(session) ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_IGNORE_RENEW;
}

void resumption_issue(SSL *ssl) {
  if (!(SSL_get_options(ssl) & SSL_OP_NO_TICKET) && SSL_new_session_ticket(ssl))
    SSL_do_handshake(ssl);
}

/* Clients. A context's tickets are a list, the newest first, which the library's lock guards. Each
 * holds a copy of a session, because OpenSSL spoils the one that a connection has used. */

typedef struct Ticket {
  struct Ticket *next;
  SSL_SESSION *session;
  char peer[];
} Ticket;

static int tickets_index = -1;

static void drop_first(Ticket **list) {
  Ticket *ticket = *list;
  if (!ticket) return;
  *list = ticket->next;
  SSL_SESSION_free(ticket->session);
  free(ticket);
}

static void free_tickets(void *context, void *list, CRYPTO_EX_DATA *data, int index, long number,
                         void *pointer) {
  (void)context, (void)data, (void)index, (void)number, (void)pointer;
  while (list && *(Ticket **)list) drop_first(list);
  free(list);
}

static Ticket **tickets_of(const SSL *ssl) {
  return SSL_CTX_get_ex_data(SSL_get_SSL_CTX(ssl), tickets_index);
}

/* The link to the peer's ticket, or else the end of the list. */
static Ticket **find_ticket(const SSL *ssl) {
  Ticket **link = tickets_of(ssl);
  const char *peer = SSL_get_app_data(ssl);
  while (*link && strcmp((*link)->peer, peer) != 0) link = &(*link)->next;
  return link;
}

static void add_ticket(const SSL *ssl, Ticket *ticket) {
  library_lock();
  drop_first(find_ticket(ssl));
  Ticket **link = tickets_of(ssl);
  ticket->next = *link;
  *link = ticket;
  for (int count = 0; *link && count < MAX_TICKETS; count++) link = &(*link)->next;
  drop_first(link);
  library_unlock();
}

/* Returns 0, which leaves the session itself to OpenSSL. */
static int keep_ticket(SSL *ssl, SSL_SESSION *session) {
  const char *peer = SSL_get_app_data(ssl);
  if (!peer) return 0;
  size_t size = strlen(peer) + 1;
  Ticket *ticket = malloc(sizeof *ticket + size);
  if (!ticket) return 0;
  *ticket = (Ticket){.session = SSL_SESSION_dup(session)};
  memcpy(ticket->peer, peer, size);
  if (ticket->session && set_expiry(ssl, ticket->session))
    add_ticket(ssl, ticket);
  else
    drop_first(&ticket);
  return 0;
}

void resumption_offer(SSL *ssl, char *peer) {
  library_lock();
  bool enabled = tickets_index >= 0 && tickets_of(ssl) && SSL_set_app_data(ssl, peer);
  const Ticket *ticket = enabled ? *find_ticket(ssl) : NULL;
  SSL_SESSION *copy =
      ticket && is_current(ticket->session) ? SSL_SESSION_dup(ticket->session) : NULL;
  library_unlock();
  if (copy) SSL_set_session(ssl, copy);
  SSL_SESSION_free(copy);
}

void resumption_forget(SSL *ssl) {
  if (!SSL_get_app_data(ssl)) return;
  library_lock();
  drop_first(find_ticket(ssl));
  library_unlock();
}

static bool enable_for_client(SSL_CTX *context) {
  library_lock();
  if (tickets_index < 0)
    tickets_index = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, free_tickets);
  int index = tickets_index;
  library_unlock();
  void *list = index < 0 ? NULL : calloc(1, sizeof(Ticket *));
  if (!list || !SSL_CTX_set_ex_data(context, index, list)) {
    free(list);
    return false;
  }
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
  SSL_CTX_sess_set_new_cb(context, keep_ticket);
  return true;
}

bool resumption_enable(SSL_CTX *context, bool server) {
  SSL_CTX_clear_options(context, SSL_OP_NO_TICKET);
  SSL_CTX_set_timeout(context, LIFETIME);
  if (!server) return enable_for_client(context);
  SSL_CTX_set_client_hello_cb(context, bind_to_name, NULL);
  return SSL_CTX_set_session_ticket_cb(context, fill_ticket, judge_ticket, NULL);
}
