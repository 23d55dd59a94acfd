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

/* It never waits for the other end of a FIFO. To write to one that has no reader gives EAGAIN. */
int file_open(const char *path, FileMode mode, int *fd);

/* For a descriptor from file_open. Unless it is of a FIFO or a terminal, makes it block. */
DescriptorType file_prepare_stream(int fd);

/* Gives -EAGAIN, and not the end, until the FIFO has had a writer. It never blocks. */
Transfer fifo_read(int fd, char *buffer, size_t size);

typedef struct FileWait {
  int fd; /* if it is -1, only time passes, and then it counts as ready */
  unsigned events;
  bool ready;
  struct FileWait *next;
} FileWait;

/* Waits until one in the list is ready, or until the deadline, and sets each `ready`. */
void file_wait_any(FileWait *first, Nanos deadline);

/* It never blocks, and gives -EAGAIN unless the bytes are in memory. */
Transfer file_read_cached(int fd, char *buffer, size_t size);

/* Adds to the content. Returns EFBIG if that gets past the limit, and EAGAIN if it must wait. */
int file_read_rest(int fd, size_t limit, Bytes *content);

/* Returns 0 if it cannot tell. */
int64_t file_size(int fd);

int file_write_all(int fd, Slice content);

/* Closes a file. Returns the error of what was done to it, or else that of closing. */
int file_close_after(int fd, int error);

/* Not an errno value: a new file could not take the old one's place faithfully. */
#define EIRREPLACEABLE (-1)

/* Writes a new file beside the old one, and renames it into place once it is on the disk, unless it
 * has been cancelled by then. */
int file_replace(const char *path, Slice content, const atomic_bool *cancelled);

/* Writing in place, for what file_replace refuses. Either may give EAGAIN, and can then be called
 * again. `shared` means that the descriptor is a copy of a standard one. */
int file_open_in_place(const char *path, int *fd, bool *shared);
int file_write_in_place(int fd, bool shared, Slice *rest);

/* Never 0, and the same however a path is spelled, links apart. It never blocks. */
uint64_t path_hash(const char *path);

int file_status(const char *path, bool follow, FileStatus *status);

/* Gives the names, but for "." and "..", each with a NUL after it. */
int directory_list(const char *path, Bytes *names);

int directory_make(char *path, bool with_parents);
int file_rename(const char *from, const char *to);

/* A file, or an empty directory. */
int file_remove(const char *path);

END_INTERNAL

#endif
