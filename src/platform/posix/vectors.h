/* Slices as the system takes them. */
#ifndef EVLOOP_PLATFORM_POSIX_VECTORS_H
#define EVLOOP_PLATFORM_POSIX_VECTORS_H

#include "platform/descriptor.h"

#if !IS_WINDOWS

#include <limits.h>
#include <sys/uio.h>

/* macOS refuses a longer read or write with EINVAL, where Linux does a part of it. */
#define MAX_TRANSFER ((size_t)INT_MAX)

/* Leaves out what is past MAX_TRANSFER. */
static inline void vectors_fill(struct iovec *vectors, const Slice *slices, int count) {
  size_t room = MAX_TRANSFER;
  for (int i = 0; i < count; i++) {
    size_t size = slices[i].size < room ? slices[i].size : room;
    vectors[i] = (struct iovec){(void *)slices[i].data, size};
    room -= size;
  }
}

#endif

#endif
