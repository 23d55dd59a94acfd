/* The file system. These calls block, so they are for the pool. An int is 0 or an errno value. */
#ifndef EVLOOP_PLATFORM_FILES_H
#define EVLOOP_PLATFORM_FILES_H

#include "platform/descriptor.h"

BEGIN_INTERNAL

typedef struct FileStatus {
  const char *type; /* "file", "directory", "link", "socket", "fifo" or "device" */
  int64_t size, inode, device;
  double modified; /* seconds since the epoch */
  int mode;
} FileStatus;

/* Bytes to free(). */
typedef struct Bytes {
  char *data;
  size_t size, capacity;
} Bytes;

typedef enum FileMode { FILE_READ, FILE_WRITE, FILE_APPEND, FILE_CREATE, FILE_UPDATE } FileMode;

int file_open(const char *path, FileMode mode, int *fd);

/* The one call here that never blocks: gives -EAGAIN unless the bytes are in memory. */
Transfer file_read_cached(int fd, char *buffer, size_t size);

/* Returns EFBIG if there is more than the limit. */
int file_read_whole(const char *path, size_t limit, Bytes *content);

int file_write_all(int fd, Slice content);

/* Closes a file. Returns the error of what was done to it, or else that of closing. */
int file_close_after(int fd, int error);

/* Whether the path is a device, a pipe or the like, which is written to and never replaced. */
bool file_is_special(const char *path);
int file_overwrite(const char *path, Slice content);

/* Writes a new file beside the old one, and renames it into place once it is on the disk, provided
 * that `intact` then vouches for the content. Only the system reads the content. */
int file_replace(const char *path, Slice content, bool (*intact)(void *), void *argument);

int file_status(const char *path, bool follow, FileStatus *status);

/* Gives the names, but for "." and "..", each with a NUL after it. */
int directory_list(const char *path, Bytes *names);

int directory_make(char *path, bool with_parents);
int file_rename(const char *from, const char *to);

/* A file, or an empty directory. */
int file_remove(const char *path);

END_INTERNAL

#endif
