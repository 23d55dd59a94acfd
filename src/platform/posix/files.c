#include "platform/files.h"

#if !IS_WINDOWS

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

#define MAX_LINKS 40
#define SYNC_STEP ((size_t)4 << 20)

static int result_of(int returned) { return returned == 0 ? 0 : errno; }

static int open_with(const char *path, int flags, mode_t mode, int *fd) {
  do *fd = open(path, flags | O_CLOEXEC | O_NOCTTY, mode);
  while (*fd < 0 && errno == EINTR);
  return *fd < 0 ? errno : 0;
}

int file_open(const char *path, FileMode mode, int *fd) {
  static const int flags[] = {O_RDONLY, O_WRONLY | O_CREAT | O_TRUNC, O_WRONLY | O_CREAT | O_APPEND,
                              O_WRONLY | O_CREAT | O_EXCL, O_WRONLY};
  return open_with(path, flags[mode], 0666, fd);
}

/* The disk works on one step while the next is copied. */
static int write_durably(int fd, Slice content) {
  while (content.size > SYNC_STEP) {
    int error = file_write_all(fd, (Slice){content.data, SYNC_STEP});
    if (error) return error;
#if HAS_LINUX
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
    content = (Slice){content.data + SYNC_STEP, content.size - SYNC_STEP};
  }
  int error = file_write_all(fd, content);
  return error ? error : result_of(fsync(fd));
}

static size_t directory_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (size_t)(slash - path) + 1 : 0;
}

/* Unlike realpath, this also follows a link whose target does not exist yet. */
static int follow_links(const char *path, char target[PATH_MAX]) {
  if (snprintf(target, PATH_MAX, "%s", path) >= PATH_MAX) return ENAMETOOLONG;
  for (int i = 0; i < MAX_LINKS; i++) {
    char link[PATH_MAX];
    ssize_t length = readlink(target, link, sizeof link);
    if (length <= 0) return 0;
    size_t start = link[0] == '/' ? 0 : directory_length(target);
    if (start + (size_t)length >= PATH_MAX) return ENAMETOOLONG;
    memcpy(target + start, link, (size_t)length);
    target[start + (size_t)length] = '\0';
  }
  return ELOOP;
}

/* Not mkstemp, whose file would not get the permissions that the umask gives a new one. */
static int open_beside(const char *target, mode_t mode, char temporary[PATH_MAX], int *fd) {
  static atomic_uint serial;
  int error;
  do {
    int length = snprintf(temporary, PATH_MAX, "%.*s.evloop-%ld-%u", (int)directory_length(target),
                          target, (long)getpid(), serial++);
    if (length >= PATH_MAX) return ENAMETOOLONG;
    error = open_with(temporary, O_WRONLY | O_CREAT | O_EXCL, mode, fd);
  } while (error == EEXIST);
  return error;
}

int file_replace(const char *path, Slice content, bool (*intact)(void *), void *argument) {
  struct stat old;
  bool exists = stat(path, &old) == 0;
  int fd, error;
  if (exists && faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0) return errno;
  char target[PATH_MAX], temporary[PATH_MAX];
  error = follow_links(path, target);
  if (!error) error = open_beside(target, exists ? 0600 : 0666, temporary, &fd);
  if (error) return error;
  if (exists) {
    if (fchown(fd, old.st_uid, old.st_gid) != 0) (void)!fchown(fd, (uid_t)-1, old.st_gid);
    fchmod(fd, old.st_mode & 0777);
  }
  error = file_close_after(fd, write_durably(fd, content));
  if (!error) error = intact(argument) ? file_rename(temporary, target) : ETIMEDOUT;
  if (error) unlink(temporary);
  return error;
}

static const char *type_name(mode_t mode) {
  if (S_ISREG(mode)) return "file";
  if (S_ISDIR(mode)) return "directory";
  if (S_ISLNK(mode)) return "link";
  if (S_ISSOCK(mode)) return "socket";
  return S_ISFIFO(mode) ? "fifo" : "device";
}

int file_status(const char *path, bool follow, FileStatus *status) {
  struct stat found;
  if ((follow ? stat(path, &found) : lstat(path, &found)) != 0) return errno;
  *status = (FileStatus){.type = type_name(found.st_mode),
                         .size = found.st_size,
                         .inode = (int64_t)found.st_ino,
                         .device = (int64_t)found.st_dev,
                         .modified = (double)found.st_mtim.tv_sec + found.st_mtim.tv_nsec / 1e9,
                         .mode = (int)(found.st_mode & 07777)};
  return 0;
}

/* A parent that cannot be made only matters if the directory then has none. */
int directory_make(char *path, bool with_parents) {
  int parent_error = 0;
  for (char *slash = path; with_parents && *slash && (slash = strchr(slash + 1, '/'));) {
    *slash = '\0';
    if (mkdir(path, 0777) != 0 && errno != EEXIST && errno != ENOENT) parent_error = errno;
    *slash = '/';
  }
  int error = result_of(mkdir(path, 0777));
  if (error == ENOENT && parent_error) return parent_error;
  struct stat found;
  bool there = error == EEXIST && with_parents && stat(path, &found) == 0 && S_ISDIR(found.st_mode);
  return there ? 0 : error;
}

int file_rename(const char *from, const char *to) { return result_of(rename(from, to)); }
int file_remove(const char *path) { return result_of(remove(path)); }

#endif
