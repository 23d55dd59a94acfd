/* Growing an array that came from malloc. */
#ifndef EVLOOP_PLATFORM_ARRAY_H
#define EVLOOP_PLATFORM_ARRAY_H

#include "platform/config.h"

BEGIN_INTERNAL

/* `array` is the address of the pointer to the items. New items are not initialised. Returns false,
 * and changes nothing, if there is no memory. */
bool array_grow(void *array, size_t *capacity, size_t needed, size_t item_size);

/* As ARRAY_RESERVE, for a buffer that input is about to fill. */
bool buffer_reserve(char **bytes, size_t *capacity, size_t needed);

#define ARRAY_RESERVE(items, capacity, needed)                                                     \
  ((needed) <= (capacity) || array_grow(&(items), &(capacity), (needed), sizeof *(items)))

END_INTERNAL

#endif
