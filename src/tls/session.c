#include "tls/session.h"

#include "tls/resumption.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

#define REASON_SIZE 200
#define RECORD_SIZE ((size_t)SSL3_RT_MAX_PLAIN_LENGTH)

/* The most that one write encrypts, and the room that its records need beyond that. */
#define BATCH_SIZE (8 * RECORD_SIZE)
#define SPARE_ROOM 1024

/* A peer that keeps asking for replies, and takes none, is not listened to beyond this. */
#define MAX_OUTGOING (BATCH_SIZE + 4 * RECORD_SIZE)

/* A server's context for the clients that ask for this name. */
typedef struct Name {
  struct Name *next;
  SSL_CTX *context;
  char text[];
} Name;

typedef struct Session {
  evloop_Layer layer;
  const evloop_StreamApi *streams;
  SSL *ssl;
  char *outgoing;
  size_t start, end, capacity; /* of the outgoing buffer */
  size_t encrypted;            /* bytes of the stream's output that are in the outgoing buffer */
  int failure;                 /* it ends both directions */
  int send_error, receive_error;
  bool socket_ended, peer_ended;
  const char *code; /* for EVLOOP_ELAYER, with the reason */
  char reason[REASON_SIZE];
  Name *names;
  bool refuses_other_names;
  bool has_written;
  char *peer; /* see resumption_offer */
  unsigned protocols_size;
  unsigned char protocols[];
} Session;

/* The BIO */

static size_t outgoing_size(const Session *session) { return session->end - session->start; }

static bool reserve_outgoing(Session *session, size_t size) {
  if (session->capacity - session->end >= size) return true;
  size_t kept = outgoing_size(session), capacity = kept + size + SPARE_ROOM;
  char *outgoing = malloc(capacity);
  if (!outgoing) return false;
  if (kept) memcpy(outgoing, session->outgoing + session->start, kept);
  free(session->outgoing);
  session->outgoing = outgoing;
  session->start = 0;
  session->end = kept;
  session->capacity = capacity;
  return true;
}

static int send_outgoing(Session *session) {
  while (outgoing_size(session) > 0 && !session->send_error) {
    evloop_Transfer sent = session->streams->send(
        &session->layer,
        &(evloop_Bytes){session->outgoing + session->start, outgoing_size(session)}, 1);
    if (sent == -EAGAIN) {
      session->layer.waits_for |= EVLOOP_WRITABLE;
      return EAGAIN;
    }
    if (sent < 0)
      session->send_error = (int)-sent;
    else
      session->start += (size_t)sent;
  }
  free(session->outgoing);
  session->outgoing = NULL;
  session->start = session->end = session->capacity = 0;
  return session->send_error;
}

static int bio_write(BIO *bio, const char *bytes, int size) {
  Session *session = BIO_get_data(bio);
  BIO_clear_retry_flags(bio);
  if (size <= 0) return 0;
  if (!reserve_outgoing(session, (size_t)size)) {
    session->failure = ENOMEM;
    return -1;
  }
  memcpy(session->outgoing + session->end, bytes, (size_t)size);
  session->end += (size_t)size;
  return size;
}

static int bio_read(BIO *bio, char *buffer, int size) {
  Session *session = BIO_get_data(bio);
  evloop_Transfer count = outgoing_size(session) > MAX_OUTGOING
                              ? -EAGAIN
                              : session->streams->receive(&session->layer, buffer, (size_t)size);
  BIO_clear_retry_flags(bio);
  if (count == -EAGAIN)
    BIO_set_retry_read(bio);
  else if (count < 0)
    session->receive_error = (int)-count;
  else if (count == 0)
    session->socket_ended = true;
  return count < 0 ? -1 : (int)count;
}

static long bio_control(BIO *bio, int command, long number, void *pointer) {
  (void)number, (void)pointer;
  const Session *session = BIO_get_data(bio);
  return command == BIO_CTRL_EOF ? session->socket_ended : command == BIO_CTRL_FLUSH;
}

static BIO *new_bio(Session *session) {
  static BIO_METHOD *method;
  library_lock();
  if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "evloop"))) {
    BIO_meth_set_write(method, bio_write);
    BIO_meth_set_read(method, bio_read);
    BIO_meth_set_ctrl(method, bio_control);
  }
  BIO *bio = method ? BIO_new(method) : NULL;
  library_unlock();
  if (!bio) return NULL;
  BIO_set_data(bio, session);
  BIO_set_init(bio, 1);
  return bio;
}

/* Failures */

/* Looking costs much less than clearing. */
static void clear_errors(void) {
  if (ERR_peek_error()) ERR_clear_error();
}

const char *take_openssl_reason(void) {
  unsigned long error = ERR_peek_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) return strerror(ERR_GET_REASON(error));
  const char *reason = ERR_reason_error_string(error);
  return reason ? reason : "unknown error";
}

static int diagnose(Session *session) {
  if (session->receive_error) return session->receive_error;
  long verdict = SSL_get_verify_result(session->ssl);
  bool verifies = SSL_get_verify_mode(session->ssl) != SSL_VERIFY_NONE &&
                  !SSL_get_verify_callback(session->ssl);
  session->code = session->socket_ended ? "eof" : "tls";
  if (session->socket_ended)
    snprintf(session->reason, REASON_SIZE, "the stream was cut off without TLS's closing alert");
  else if (verifies && verdict != X509_V_OK)
    snprintf(session->reason, REASON_SIZE, "the peer's certificate is refused: %s",
             X509_verify_cert_error_string(verdict));
  else
    snprintf(session->reason, REASON_SIZE, "%s", take_openssl_reason());
  return EVLOOP_ELAYER;
}

/* Why a call of OpenSSL gave this result: EAGAIN, a failure, or 0 for the peer's closing alert. It
 * sends what the call has left, such as an alert. */
static int outcome_of(Session *session, int result) {
  int error = SSL_get_error(session->ssl, result);
  bool failed = error != SSL_ERROR_WANT_READ && error != SSL_ERROR_ZERO_RETURN;
  if (failed && !session->failure) session->failure = diagnose(session);
  session->peer_ended |= error == SSL_ERROR_ZERO_RETURN;
  clear_errors();
  send_outgoing(session);
  if (error != SSL_ERROR_WANT_READ) {
    session->layer.waits_for = 0;
    return session->failure;
  }
  if (outgoing_size(session) <= MAX_OUTGOING) session->layer.waits_for |= EVLOOP_READABLE;
  return EAGAIN;
}

/* The same for a call that the closing alert leaves unfinished. */
static int handshake_outcome_of(Session *session, int result) {
  int error = outcome_of(session, result);
  if (error) return error == EAGAIN && session->send_error ? session->send_error : error;
  session->code = "eof";
  snprintf(session->reason, REASON_SIZE, "the peer has closed the stream during the handshake");
  return session->failure = EVLOOP_ELAYER;
}

/* The layer */

static int open_session(evloop_Layer *layer) {
  Session *session = (Session *)layer;
  clear_errors();
  int result = SSL_do_handshake(session->ssl);
  int error = result == 1 ? send_outgoing(session) : handshake_outcome_of(session, result);
  if (session->failure) resumption_forget(session->ssl);
  return error;
}

/* A ticket travels with the first bytes that follow the handshake. Sent alone, it could reach a
 * client that has written and closed, and reset the connection before the server has read. */
static void begin_output(Session *session) {
  if (!session->has_written) resumption_issue(session->ssl);
  session->has_written = true;
}

/* An end or a failure that follows some bytes is kept for the next call. */
static evloop_Transfer read_session(evloop_Layer *layer, char *buffer, size_t size) {
  Session *session = (Session *)layer;
  if (session->peer_ended) return 0;
  int error = session->failure;
  size_t total = 0, count;
  clear_errors();
  while (!error && !session->peer_ended && total < size) {
    if (SSL_read_ex(session->ssl, buffer + total, size - total, &count))
      total += count;
    else
      error = outcome_of(session, 0);
  }
  return total ? (evloop_Transfer)total : -error;
}

/* Copies as much as fits in a record, from `offset` in the first slice. */
static size_t gather(char record[RECORD_SIZE], const evloop_Bytes *slices, int count,
                     size_t offset) {
  size_t size = 0;
  for (int i = 0; i < count && size < RECORD_SIZE; i++, offset = 0) {
    size_t part = slices[i].size - offset;
    if (part > RECORD_SIZE - size) part = RECORD_SIZE - size;
    memcpy(record + size, slices[i].data + offset, part);
    size += part;
  }
  return size;
}

/* Every record but the last is full. Returns false if OpenSSL has stopped it. */
static bool encrypt_batch(Session *session, const evloop_Bytes *slices, int count) {
  char record[RECORD_SIZE];
  for (size_t offset = 0, written; count > 0 && session->encrypted < BATCH_SIZE;) {
    evloop_Bytes run = {slices->data + offset, slices->size - offset};
    if (run.size > BATCH_SIZE - session->encrypted) run.size = BATCH_SIZE - session->encrypted;
    if (count > 1 && run.size < RECORD_SIZE)
      run = (evloop_Bytes){record, gather(record, slices, count, offset)};
    else if (count > 1)
      run.size -= run.size % RECORD_SIZE;
    if (!SSL_write_ex(session->ssl, run.data, run.size, &written)) return false;
    session->encrypted += written;
    for (offset += written; count > 0 && offset >= slices->size; count--) offset -= slices++->size;
  }
  return true;
}

/* Bytes count as written once the system has their records. */
static evloop_Transfer write_session(evloop_Layer *layer, const evloop_Bytes *slices, int count) {
  Session *session = (Session *)layer;
  if (session->failure) return -session->failure;
  if (!session->encrypted) {
    size_t size = 0;
    for (int i = 0; i < count; i++) size += slices[i].size;
    if (!reserve_outgoing(session, size < BATCH_SIZE ? size : BATCH_SIZE)) return -ENOMEM;
    clear_errors();
    begin_output(session);
    if (!encrypt_batch(session, slices, count)) return -handshake_outcome_of(session, 0);
  }
  int error = send_outgoing(session);
  if (error) return -error;
  size_t written = session->encrypted;
  session->encrypted = 0;
  return (evloop_Transfer)written;
}

/* A socket that is closed with unread input is reset, and drops what it has not sent yet. TLS's own
 * messages, such as session tickets, must not cause that. */
static void take_unread_messages(Session *session) {
  char byte;
  if (session->peer_ended || session->failure) return;
  int result = SSL_peek(session->ssl, &byte, 1);
  if (result <= 0) outcome_of(session, result);
  session->layer.waits_for = 0;
}

static int end_session(evloop_Layer *layer, int closing) {
  Session *session = (Session *)layer;
  clear_errors();
  if (closing) take_unread_messages(session);
  if (session->failure) return session->failure;
  if (SSL_in_init(session->ssl)) { /* the peer has asked for another handshake */
    int error = open_session(layer);
    if (error) return error;
  }
  if (!session->peer_ended) begin_output(session);
  if (!(SSL_get_shutdown(session->ssl) & SSL_SENT_SHUTDOWN) && SSL_shutdown(session->ssl) < 0)
    return handshake_outcome_of(session, -1);
  return send_outgoing(session);
}

static const char *explain(evloop_Layer *layer, const char **code) {
  const Session *session = (Session *)layer;
  *code = session->code;
  return session->reason;
}

static void release(evloop_Layer *layer) {
  Session *session = (Session *)layer;
  SSL_free(session->ssl);
  for (Name *name = session->names, *next; name; name = next) {
    next = name->next;
    SSL_CTX_free(name->context);
    free(name);
  }
  free(session->peer);
  free(session->outgoing);
  free(session);
}

static const evloop_LayerKind kind = {.open = open_session,
                                      .read = read_session,
                                      .write = write_session,
                                      .end = end_session,
                                      .explain = explain,
                                      .release = release};

/* Setting up */

int session_select_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                            const unsigned char *offered, unsigned offered_size, void *unused) {
  (void)unused;
  const Session *session = BIO_get_data(SSL_get_rbio(ssl));
  if (!session->protocols_size) return SSL_TLSEXT_ERR_NOACK;
  int found = SSL_select_next_proto((unsigned char **)chosen, chosen_size, session->protocols,
                                    session->protocols_size, offered, offered_size);
  return found == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static bool is_name(const char *known, const char *asked) {
  while (*known && *known == (*asked >= 'A' && *asked <= 'Z' ? *asked - 'A' + 'a' : *asked))
    known++, asked++;
  return !*known && !*asked;
}

/* The name itself goes before a wildcard. */
static const Name *find_name(const Session *session, const char *asked) {
  const char *domain = strchr(asked, '.');
  const Name *wildcard = NULL;
  for (const Name *name = session->names; name; name = name->next) {
    if (is_name(name->text, asked)) return name;
    if (domain && name->text[0] == '*' && is_name(name->text + 1, domain)) wildcard = name;
  }
  return wildcard;
}

int session_select_context(SSL *ssl, int *alert, void *unused) {
  (void)unused;
  const Session *session = BIO_get_data(SSL_get_rbio(ssl));
  const char *asked = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
  if (!asked || !SSL_is_server(ssl)) return SSL_TLSEXT_ERR_NOACK;
  const Name *name = find_name(session, asked);
  if (name)
    return SSL_set_SSL_CTX(ssl, name->context) ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
  *alert = SSL_AD_UNRECOGNIZED_NAME;
  return session->refuses_other_names ? SSL_TLSEXT_ERR_ALERT_FATAL : SSL_TLSEXT_ERR_NOACK;
}

bool session_add_name(evloop_Layer *layer, const char *text, SSL_CTX *context) {
  Session *session = (Session *)layer;
  size_t size = strlen(text) + 1;
  Name *name = malloc(sizeof *name + size);
  if (!name || !SSL_CTX_up_ref(context)) {
    free(name);
    return false;
  }
  name->next = session->names;
  name->context = context;
  memcpy(name->text, text, size);
  session->names = name;
  return true;
}

void session_refuse_other_names(evloop_Layer *layer) {
  ((Session *)layer)->refuses_other_names = true;
}

bool session_resume_with(evloop_Layer *layer, const char *peer) {
  Session *session = (Session *)layer;
  if (!session->peer && (session->peer = strdup(peer)))
    resumption_offer(session->ssl, session->peer);
  return session->peer;
}

/* SNI is for names only. */
static bool expect_host(SSL *ssl, const char *host) {
  X509_VERIFY_PARAM *expected = SSL_get0_param(ssl);
  if (X509_VERIFY_PARAM_set1_ip_asc(expected, host)) return true;
  X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                                X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
  return X509_VERIFY_PARAM_set1_host(expected, host, 0) && SSL_set_tlsext_host_name(ssl, host);
}

static bool set_up(Session *session, SSL_CTX *context, const char *host) {
  SSL *ssl = session->ssl = SSL_new(context);
  BIO *bio = ssl ? new_bio(session) : NULL;
  if (!bio) return false;
  SSL_set_bio(ssl, bio, bio);
  if (SSL_is_server(ssl)) {
    SSL_set_accept_state(ssl);
    return true;
  }
  SSL_set_connect_state(ssl);
  return SSL_set_alpn_protos(ssl, session->protocols, session->protocols_size) == 0 &&
         (!host || expect_host(ssl, host));
}

evloop_Layer *session_new(const evloop_StreamApi *streams, SSL_CTX *context, const char *host,
                          evloop_Bytes protocols, const char **reason) {
  Session *session = calloc(1, sizeof *session + protocols.size);
  if (!session) {
    *reason = strerror(ENOMEM);
    return NULL;
  }
  session->layer.kind = &kind;
  session->streams = streams;
  session->protocols_size = (unsigned)protocols.size;
  memcpy(session->protocols, protocols.data, protocols.size);
  clear_errors();
  if (set_up(session, context, host)) return &session->layer;
  *reason = take_openssl_reason();
  release(&session->layer);
  return NULL;
}

SSL *session_ssl_of(lua_State *L, const evloop_StreamApi *streams, int index) {
  const Session *session = (Session *)streams->layer_of(L, index, &kind);
  return session ? session->ssl : NULL;
}
