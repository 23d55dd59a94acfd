/* What connections share: the role, the certificate, and whom to trust. */
#ifndef EVLOOP_TLS_CONTEXT_H
#define EVLOOP_TLS_CONTEXT_H

#include "tls/session.h"

BEGIN_INTERNAL

/* The strings are optional. */
typedef struct ContextOptions {
  bool server, verify;
  const char *ca_file, *ca_path, *certificate, *key, *password;
} ContextOptions;

typedef struct ContextFailure {
  const char *action, *subject, *reason;
} ContextFailure;

/* Reads the files. Returns NULL, and says why, if it cannot. */
SSL_CTX *context_new(const ContextOptions *options, ContextFailure *failure);

END_INTERNAL

#endif
