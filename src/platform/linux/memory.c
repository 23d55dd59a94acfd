#include "platform/memory.h"

#if HAS_LINUX

#include <sys/mman.h>
#include <unistd.h>

/* The advice covers the first and last pages whole. Less would split the allocation's mapping, and
 * realloc would then have to copy it. */
void memory_will_fill(void *memory, size_t size) {
  if (size < LARGE_MEMORY) return;
  size_t offset = (uintptr_t)memory % (uintptr_t)sysconf(_SC_PAGESIZE);
  madvise((char *)memory - offset, offset + size, MADV_HUGEPAGE);
}

#else

void memory_will_fill(void *memory, size_t size) { (void)memory, (void)size; }

#endif
