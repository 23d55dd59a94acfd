/* Copying a file. */
#include "platform/files.h"

#if !IS_WINDOWS

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define BUFFER_SIZE ((size_t)128 << 10)

#if HAS_LINUX

#define KERNEL_STEP ((size_t)16 << 20)

/* It may stop early for any reason: plain reads and writes then go on, or find what is wrong. */
static void copy_in_kernel(int from, int to, int64_t left, const atomic_bool *cancelled) {
  for (ssize_t count = 1; left > 0 && count > 0 && !*cancelled; left -= count)
    count = copy_file_range(from, NULL, to, NULL, KERNEL_STEP, 0);
}

#else

static void copy_in_kernel(int from, int to, int64_t left, const atomic_bool *cancelled) {
  (void)from, (void)to, (void)left, (void)cancelled;
}

#endif

static int copy_rest(int from, int to, const atomic_bool *cancelled, bool *read_failed) {
  char *buffer = malloc(BUFFER_SIZE);
  int error = buffer ? 0 : ENOMEM;
  for (Transfer count; !error && (count = descriptor_read(from, buffer, BUFFER_SIZE)) != 0;) {
    *read_failed = count < 0;
    error = count < 0    ? (int)-count
            : *cancelled ? ECANCELED
                         : file_write_all(to, (Slice){buffer, (size_t)count});
  }
  free(buffer);
  return error;
}

static int inspect(int fd, struct stat *found) {
  if (fstat(fd, found) != 0) return errno;
  return S_ISREG(found->st_mode) ? 0 : S_ISDIR(found->st_mode) ? EISDIR : EINVAL;
}

/* To empty a destination that is the source itself would lose the content. */
static int prepare_destination(int fd, const struct stat *source) {
  struct stat found;
  int error = inspect(fd, &found);
  if (error) return error;
  if (found.st_dev == source->st_dev && found.st_ino == source->st_ino) return EINVAL;
  mode_t permissions = source->st_mode & 0777;
  if ((found.st_mode & 07777) != permissions && fchmod(fd, permissions) != 0) return errno;
  return found.st_size == 0 || ftruncate(fd, 0) == 0 ? 0 : errno;
}

static int copy_to(int from, const struct stat *source, const char *path,
                   const atomic_bool *cancelled, bool *read_failed) {
  int to =
      open(path, O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC | O_NOCTTY, source->st_mode & 0777);
  if (to < 0) return errno;
  int error = prepare_destination(to, source);
  if (!error) copy_in_kernel(from, to, source->st_size, cancelled);
  return file_close_after(to, error ? error : copy_rest(from, to, cancelled, read_failed));
}

int file_copy(const char *from, const char *to, const atomic_bool *cancelled,
              const char **culprit) {
  *culprit = from;
  int fd, error = file_open(from, FILE_READ, &fd);
  if (error) return error;
  struct stat source;
  error = inspect(fd, &source);
  bool read_failed = error != 0;
  if (!error) error = copy_to(fd, &source, to, cancelled, &read_failed);
  if (!read_failed) *culprit = to;
  return file_close_after(fd, error);
}

#endif
