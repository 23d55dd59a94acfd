/* Large runs of fresh memory. Filling one takes several times as long in page faults as in copying,
 * unless the system uses huge pages for it. */
#ifndef EVLOOP_PLATFORM_MEMORY_H
#define EVLOOP_PLATFORM_MEMORY_H

#include "platform/config.h"

BEGIN_INTERNAL

/* The least that holds a huge page, wherever it starts. */
#define LARGE_MEMORY ((size_t)4 << 20)

/* Says that this allocation is about to be filled. It is only advice, and only for a large one. */
void memory_will_fill(void *memory, size_t size);

END_INTERNAL

#endif
