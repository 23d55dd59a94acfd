/* Looking for bytes among bytes. */
#ifndef EVLOOP_PLATFORM_SEARCH_H
#define EVLOOP_PLATFORM_SEARCH_H

#include "platform/config.h"

#include <string.h>

/* As memmem, which Windows lacks. The width is not 0. */
static inline const char *search_bytes(const char *bytes, size_t size, const char *sought,
                                       size_t width) {
#if IS_WINDOWS
  for (const char *end = bytes + size; (size_t)(end - bytes) >= width; bytes++) {
    bytes = memchr(bytes, sought[0], (size_t)(end - bytes) - width + 1);
    if (!bytes || memcmp(bytes, sought, width) == 0) return bytes;
  }
  return NULL;
#else
  return memmem(bytes, size, sought, width);
#endif
}

#endif
