#include "platform/array.h"

#include <stdlib.h>
#include <string.h>

#if HAS_LINUX
#include <sys/mman.h>
#include <unistd.h>
#endif

bool array_grow(void *array, size_t *capacity, size_t needed, size_t item_size) {
  if (needed > SIZE_MAX / 2 / item_size) return false;
  size_t grown = *capacity < 8 ? 16 : *capacity * 2;
  if (grown < needed) grown = needed;
  char *items;
  memcpy(&items, array, sizeof items);
  items = realloc(items, grown * item_size);
  if (!items) return false;
  memcpy(array, &items, sizeof items);
  *capacity = grown;
  return true;
}

bool buffer_reserve(char **bytes, size_t *capacity, size_t needed) {
  if (needed <= *capacity) return true;
  if (!array_grow(bytes, capacity, needed, 1)) return false;
#if HAS_LINUX
  /* Without huge pages, the page faults take several times as long as the copying. 4 MiB contain
   * one wherever they start. The advice covers the first and last pages whole: less would split the
   * allocation's mapping, and realloc would then have to copy it. */
  if (*capacity >= (size_t)4 << 20) {
    size_t offset = (uintptr_t)*bytes % (uintptr_t)sysconf(_SC_PAGESIZE);
    madvise(*bytes - offset, offset + *capacity, MADV_HUGEPAGE);
  }
#endif
  return true;
}
