#include "worker/serialize/code.h"

#include <stdlib.h>
#include <string.h>

Code *code_new(const Message *message) {
  size_t size = message->first_section;
  Code *code = message->bytes[0] == TAG_PLAIN_FUNCTION
                   ? malloc(sizeof *code + sizeof *message + size)
                   : NULL;
  if (!code) return NULL;
  *code = (Code){1, (Message *)(void *)(code + 1)};
  *code->message = (Message){.size = (uint32_t)size, .first_section = (uint32_t)size};
  memcpy(code->message->bytes, message->bytes, size);
  return code;
}

Code *code_retain(Code *code) {
  atomic_fetch_add_explicit(&code->references, 1, memory_order_relaxed);
  return code;
}

void code_release(Code *code) {
  if (code && --code->references == 0) free(code);
}
