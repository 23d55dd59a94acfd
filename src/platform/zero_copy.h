/* Moving bytes to a socket without bringing them out of the kernel. Only Linux does so. These are
 * shortcuts: whatever they leave is for ordinary reads and writes. */
#ifndef EVLOOP_PLATFORM_ZERO_COPY_H
#define EVLOOP_PLATFORM_ZERO_COPY_H

#include "platform/descriptor.h"

BEGIN_INTERNAL

typedef struct Moved {
  size_t size;
  int read_error, write_error; /* those that a socket tells only once */
  /* Bytes that were taken from the source and not sent. If there are any, `rest_fd` is a pipe that
   * holds them, which the caller reads and closes. */
  size_t rest;
  int rest_fd;
  bool is_full;        /* the socket has no room for more of a file */
  bool is_unavailable; /* another try would do no better */
} Moved;

/* A part of a file that was found to be in memory. */
typedef struct Stretch {
  int64_t start, end;
  Nanos good_until;
} Stretch;

/* Sends from the file's position, and only what is in memory, so as not to wait for a disk. The
 * caller keeps the stretch, which is all zeros at first, between calls for one file. */
Moved zero_copy_from_file(int file, int socket, size_t most, Stretch *stretch);

Moved zero_copy_from_socket(int source, int socket, size_t most);

END_INTERNAL

#endif
