/* Copying a file. */
#include "platform/posix/replace.h"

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

static int copy_content(int from, const struct stat *source, int to, const atomic_bool *cancelled,
                        bool *read_failed) {
  copy_in_kernel(from, to, source->st_size, cancelled);
  return copy_rest(from, to, cancelled, read_failed);
}

/* A replacement that was refused at its end has read the source already. */
static int copy_in_place(int from, const struct stat *source, const char *path,
                         const atomic_bool *cancelled, bool *read_failed) {
  if (*cancelled) return ECANCELED;
  if (lseek(from, 0, SEEK_CUR) > 0 && lseek(from, 0, SEEK_SET) != 0) return errno;
  int to, error = file_open_with(path, FILE_UPDATE, (int)(source->st_mode & 0777), &to);
  if (error) return error == EAGAIN ? EINVAL : error;
  struct stat found;
  error = inspect(to, &found);
  return file_close_after(to,
                          error ? error : copy_content(from, source, to, cancelled, read_failed));
}

/* To empty a destination that is the source itself would lose the content. */
static int copy_to(int from, const struct stat *source, const char *path,
                   const atomic_bool *cancelled, bool *read_failed) {
  struct stat old;
  if (stat(path, &old) == 0 && old.st_dev == source->st_dev && old.st_ino == source->st_ino)
    return EINVAL;
  Replacement replacement;
  int error = replacement_begin(&replacement, path, (int)(source->st_mode & 0777));
  if (!error) {
    error = copy_content(from, source, replacement.fd, cancelled, read_failed);
    error = replacement_end(&replacement, error, cancelled);
  }
  return error == EIRREPLACEABLE ? copy_in_place(from, source, path, cancelled, read_failed)
                                 : error;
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
