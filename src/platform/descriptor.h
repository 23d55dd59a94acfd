/* Reading and writing descriptors that do not block. No call here raises SIGPIPE, fails with EINTR,
 * or makes a descriptor that a child process would inherit. */
#ifndef EVLOOP_PLATFORM_DESCRIPTOR_H
#define EVLOOP_PLATFORM_DESCRIPTOR_H

#include "platform/clock.h"

#include <stdio.h>

BEGIN_INTERNAL

typedef struct Slice {
  const char *data;
  size_t size;
} Slice;

#define MAX_SLICES 16

static inline size_t slices_size(const Slice *slices, int count) {
  size_t total = 0;
  for (int i = 0; i < count; i++) total += slices[i].size;
  return total;
}

/* A count of bytes, or minus an errno value. */
typedef ptrdiff_t Transfer;

typedef enum DescriptorType {
  TYPE_FILE,
  TYPE_PIPE,
  TYPE_SOCKET,
  TYPE_TERMINAL,
  TYPE_SHARED_TERMINAL
} DescriptorType;

int descriptor_of_file(FILE *file);

/* Whether both lead to the same file, pipe, socket or terminal. */
bool descriptor_same_file(int one, int other);

/* Waits until the deadline at most: which of IO_READ and IO_WRITE hold, or IO_BROKEN. */
unsigned descriptor_probe(int fd, unsigned interest, Nanos deadline);

Transfer descriptor_read(int fd, char *buffer, size_t size);
Transfer descriptor_write(int fd, const Slice *slices, int count);

/* A read that does not block, whatever the descriptor's flags. Few systems and files allow it. */
Transfer descriptor_try_read(int fd, char *buffer, size_t size);

/* Reading and writing a pipe that blocks, and whose flags are shared with other processes. */
Transfer shared_pipe_read(int fd, char *buffer, size_t size);
Transfer shared_pipe_write(int fd, const Slice *slices, int count);

/* The rest return 0 or an errno value. */

int descriptor_close(int fd);
int descriptor_unblock(int fd);

/* Both ends of the first block, and neither of the second. */
int pipe_open(int fds[2]);
int pipe_open_unblocked(int fds[2]);

/* Gives a descriptor of our own for standard input, output or error. A terminal is opened anew, so
 * that it can be unblocked without other processes noticing; if it cannot be, it is shared. */
int descriptor_open_standard(int standard, int *fd, DescriptorType *type);

END_INTERNAL

#endif
