#include "platform/array.h"

#include "platform/memory.h"

#include <stdlib.h>
#include <string.h>

static char *items_of(const void *array) {
  char *items;
  memcpy(&items, array, sizeof items);
  return items;
}

bool array_grow(void *array, size_t *capacity, size_t needed, size_t item_size) {
  if (needed > SIZE_MAX / 2 / item_size) return false;
  size_t grown = *capacity < 8 ? 16 : *capacity * 2;
  if (grown < needed) grown = needed;
  char *items = realloc(items_of(array), grown * item_size);
  if (!items) return false;
  memcpy(array, &items, sizeof items);
  *capacity = grown;
  return true;
}

bool array_grow_zeroed(void *array, size_t *capacity, size_t needed, size_t item_size) {
  size_t before = *capacity;
  if (!array_grow(array, capacity, needed, item_size)) return false;
  memset(items_of(array) + before * item_size, 0, (*capacity - before) * item_size);
  return true;
}

bool buffer_reserve(char **bytes, size_t *capacity, size_t needed) {
  if (needed <= *capacity) return true;
  if (!array_grow(bytes, capacity, needed, 1)) return false;
  memory_will_fill(*bytes, *capacity);
  return true;
}
