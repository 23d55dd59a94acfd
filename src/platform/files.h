/* The file system. These calls block, so they are for the pool. An int is 0 or an errno value. */
#ifndef EVLOOP_PLATFORM_FILES_H
#define EVLOOP_PLATFORM_FILES_H

#include "platform/descriptor.h"

BEGIN_INTERNAL

typedef struct FileStatus {
  const char *type; /* "file", "directory", "link", "socket", "fifo" or "device" */
  int64_t size, inode, device;
  double modified, changed; /* seconds since the epoch: of the content, and of anything */
  int mode;
} FileStatus;

/* Bytes to free(). */
typedef struct Bytes {
  char *data;
  size_t size, capacity;
} Bytes;

/* Adds to the end. Returns false if there is no memory. */
bool bytes_add(Bytes *bytes, const void *data, size_t size);

typedef enum FileMode {
  FILE_READ,
  FILE_WRITE,
  FILE_APPEND,
  FILE_EXCLUSIVE,
  FILE_READ_PLUS, /* these three are fopen's "r+", "w+" and "a+" */
  FILE_WRITE_PLUS,
  FILE_APPEND_PLUS,
  FILE_UPDATE
} FileMode;

/* A file keeps the permissions that it has, and a new one gets those that the umask allows. */
#define USUAL_PERMISSIONS (-1)

/* It never waits for the other end of a FIFO. To write to one that has no reader gives EAGAIN. */
int file_open(const char *path, FileMode mode, int *fd);

/* The same, and a regular file gets exactly these permissions before its content changes. */
int file_open_with(const char *path, FileMode mode, int permissions, int *fd);

/* Gives another descriptor, which shares the position. */
int file_duplicate(int fd, int *copy);

/* Returns the new position, or a negated errno value. */
int64_t file_seek(int fd, int64_t offset, int whence);

int file_sync(int fd);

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
int file_replace(const char *path, Slice content, int permissions, const atomic_bool *cancelled);

/* Writing in place, for what file_replace refuses. Either may give EAGAIN, and can then be called
 * again. `shared` means that the descriptor is a copy of a standard one. */
int file_open_in_place(const char *path, bool append, int permissions, int *fd, bool *shared);
int file_write_in_place(int fd, bool append, bool shared, Slice *rest);

/* Never 0, and the same however a path is spelled, links apart. It never blocks. */
uint64_t path_hash(const char *path);

int file_status(const char *path, bool follow, FileStatus *status);
int file_status_of(int fd, FileStatus *status);

/* It follows links, and returns false unless the system can answer from memory. */
bool file_status_cached(const char *path, FileStatus *status);

/* Gives the names, but for "." and "..", each with a NUL after it. */
int directory_list(const char *path, Bytes *names);

/* Each name has `header` bytes before it, none of them NUL. Adds a list of pointers to the names,
 * in byte order, after the `size` bytes, and gives that and its length. */
int names_sort(Bytes *names, size_t header, char ***list, size_t *count);

/* Where temporary files belong. It reads the environment, so it is not for the pool. */
const char *temporary_root(void);

/* Makes a directory in `root` that only this user can enter, and gives its path. */
int directory_make_temporary(const char *root, Bytes *path);

/* Copies a regular file and its permissions. On failure, `culprit` is one of the two paths. */
int file_copy(const char *from, const char *to, const atomic_bool *cancelled, const char **culprit);

int file_set_permissions(const char *path, int permissions);
int file_real_path(const char *path, Bytes *real);
int link_make(const char *target, const char *path);
int link_read(const char *path, Bytes *target);

int directory_make(char *path, bool with_parents);
int file_rename(const char *from, const char *to);

/* A file, or an empty directory. */
int file_remove(const char *path);

END_INTERNAL

#endif
