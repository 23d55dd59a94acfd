/* *Code* is a packed function that has no upvalue but _ENV. Many jobs share it, so that it is not
 * copied for each. It is counted, for any thread. */
#ifndef EVLOOP_WORKER_SERIALIZE_CODE_H
#define EVLOOP_WORKER_SERIALIZE_CODE_H

#include "worker/serialize/message.h"

BEGIN_INTERNAL

typedef struct Code {
  atomic_size_t references;
  Message *message; /* the rest of this block */
} Code;

/* From a job's message. Returns NULL if its function is not such, or there is no memory. */
Code *code_new(const Message *message);
Code *code_retain(Code *code);
void code_release(Code *code); /* NULL is allowed */

END_INTERNAL

#endif
