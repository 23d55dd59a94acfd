/* To free a lot of memory takes long, and so can closing a large file, as the system then frees or
 * allocates its blocks. These leave such work to the thread pool. They do it on the spot if there
 * is little of it, or if the loop is NULL or not open. */
#ifndef EVLOOP_IO_DISPOSE_H
#define EVLOOP_IO_DISPOSE_H

#include "scheduler/operation.h"

BEGIN_INTERNAL

/* The most that counts as little. */
#define QUICK_SIZE (8 << 20)

void dispose_memory(Loop *loop, void *memory, size_t size);

/* Returns the error of closing, if that was done on the spot. */
int dispose_file(Loop *loop, int fd);

END_INTERNAL

#endif
