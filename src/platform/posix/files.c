#include "platform/files.h"

#if !IS_WINDOWS

#include "platform/poller/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#if HAS_LINUX
#include <sys/syscall.h>
#endif

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

static int result_of(int returned) { return returned == 0 ? 0 : errno; }

static int apply_permissions(int fd, mode_t permissions, bool empties) {
  struct stat found;
  if (fstat(fd, &found) != 0) return errno;
  if (!S_ISREG(found.st_mode)) return 0;
  if ((found.st_mode & 07777) != permissions && fchmod(fd, permissions) != 0) return errno;
  return empties && found.st_size > 0 ? result_of(ftruncate(fd, 0)) : 0;
}

/* A file whose permissions cannot be set is not emptied. */
int file_open_with(const char *path, FileMode mode, int permissions, int *fd) {
  static const int modes[] = {[FILE_READ] = O_RDONLY,
                              [FILE_WRITE] = O_WRONLY | O_CREAT | O_TRUNC,
                              [FILE_APPEND] = O_WRONLY | O_CREAT | O_APPEND,
                              [FILE_EXCLUSIVE] = O_WRONLY | O_CREAT | O_EXCL,
                              [FILE_READ_PLUS] = O_RDWR,
                              [FILE_WRITE_PLUS] = O_RDWR | O_CREAT | O_TRUNC,
                              [FILE_APPEND_PLUS] = O_RDWR | O_CREAT | O_APPEND,
                              [FILE_UPDATE] = O_WRONLY | O_TRUNC};
  bool usual = permissions == USUAL_PERMISSIONS;
  int flags = (usual ? modes[mode] : modes[mode] & ~O_TRUNC) | O_NONBLOCK | O_CLOEXEC | O_NOCTTY;
  do *fd = open(path, flags, usual ? 0666 : permissions);
  while (*fd < 0 && errno == EINTR);
  int error = *fd < 0 ? errno : 0;
  struct stat found;
  if (error)
    return error == ENXIO && stat(path, &found) == 0 && S_ISFIFO(found.st_mode) ? EAGAIN : error;
  if (!usual) error = apply_permissions(*fd, (mode_t)permissions, modes[mode] & O_TRUNC);
  if (!error) return 0;
  close(*fd);
  *fd = -1;
  return error;
}

int file_duplicate(int fd, int *copy) {
  *copy = fcntl(fd, F_DUPFD_CLOEXEC, 3);
  return *copy < 0 ? errno : 0;
}

/* Some files and directories, such as those under /proc, have nothing to sync. */
int file_sync(int fd) {
#ifdef F_FULLFSYNC
  /* macOS's fsync leaves the data in the drive's cache. File systems that can do no better refuse
   * this with various errors. */
  if (fcntl(fd, F_FULLFSYNC) == 0) return 0;
  if (errno == EIO || errno == ENOSPC || errno == EDQUOT) return errno;
#endif
  return fsync(fd) == 0 || errno == EINVAL || errno == ENOTSUP ? 0 : errno;
}

DescriptorType file_prepare_stream(int fd) {
  struct stat found;
  if (fstat(fd, &found) == 0 && S_ISFIFO(found.st_mode)) return TYPE_PIPE;
  if (isatty(fd)) return TYPE_TERMINAL;
  fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK);
  return TYPE_FILE;
}

/* Without a writer, read gives 0 at once, but poll only tells of an end after there has been one.
 */
Transfer fifo_read(int fd, char *buffer, size_t size) {
  return descriptor_probe(fd, IO_READ, AT_ONCE) ? descriptor_read(fd, buffer, size) : -EAGAIN;
}

/* If it cannot poll, all count as ready after the deadline, and their calls find out. */
void file_wait_any(FileWait *first, Nanos deadline) {
  size_t count = 0;
  for (const FileWait *wait = first; wait; wait = wait->next) count++;
  ScanEntry *entries = calloc(count + 1, sizeof *entries), *entry = entries;
  for (const FileWait *wait = first; entries && wait; wait = wait->next)
    *entry++ = (ScanEntry){.fd = wait->fd, .events = scan_interest(wait->events)};
  bool polled = entries && scan_any(entries, count, deadline) >= 0;
  if (!polled) clock_sleep(clock_left(deadline));
  for (size_t i = 0; first; first = first->next, i++)
    first->ready = !polled || first->fd < 0 || entries[i].revents;
  free(entries);
}

static const char *type_name(mode_t mode) {
  if (S_ISREG(mode)) return "file";
  if (S_ISDIR(mode)) return "directory";
  if (S_ISLNK(mode)) return "link";
  if (S_ISSOCK(mode)) return "socket";
  return S_ISFIFO(mode) ? "fifo" : "device";
}

static double seconds_of(struct timespec time) { return (double)time.tv_sec + time.tv_nsec / 1e9; }

static FileStatus status_of(const struct stat *found) {
  return (FileStatus){.type = type_name(found->st_mode),
                      .size = found->st_size,
                      .inode = (int64_t)found->st_ino,
                      .device = (int64_t)found->st_dev,
                      .modified = seconds_of(found->st_mtim),
                      .changed = seconds_of(found->st_ctim),
                      .mode = (int)(found->st_mode & 07777)};
}

int file_status(const char *path, bool follow, FileStatus *status) {
  struct stat found;
  if ((follow ? stat(path, &found) : lstat(path, &found)) != 0) return errno;
  *status = status_of(&found);
  return 0;
}

int file_status_of(int fd, FileStatus *status) {
  struct stat found;
  if (fstat(fd, &found) != 0) return errno;
  *status = status_of(&found);
  return 0;
}

#if HAS_LINUX && defined(SYS_openat2) && defined(AT_STATX_DONT_SYNC) && defined(STATX_TYPE)

/* RESOLVE_CACHED, which older headers lack. */
#define ONLY_CACHED_NAMES 0x20

/* A file system without a block device may have to ask a server for the status. */
bool file_status_cached(const char *path, FileStatus *status) {
  struct {
    uint64_t flags, mode, resolve;
  } how = {.flags = O_PATH | O_CLOEXEC, .resolve = ONLY_CACHED_NAMES};
  int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
  if (fd < 0) return false;
  struct statx known;
  bool found = statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &known) == 0 &&
               known.stx_dev_major != 0 && file_status_of(fd, status) == 0;
  close(fd);
  return found;
}

#else

bool file_status_cached(const char *path, FileStatus *status) {
  (void)path, (void)status;
  return false;
}

#endif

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

const char *temporary_root(void) {
  const char *root = getenv("TMPDIR");
  return root && *root ? root : "/tmp";
}

int directory_make_temporary(const char *root, Bytes *path) {
  static const char name[] = "/evloop-XXXXXX";
  size_t length = strlen(root);
  while (length > 0 && root[length - 1] == '/') length--;
  if (!bytes_add(path, root, length) || !bytes_add(path, name, sizeof name)) return ENOMEM;
  path->size--;
  return mkdtemp(path->data) ? 0 : errno;
}

int file_set_permissions(const char *path, int permissions) {
  return result_of(chmod(path, (mode_t)permissions));
}

int file_real_path(const char *path, Bytes *real) {
  char found[PATH_MAX];
  if (!realpath(path, found)) return errno;
  return bytes_add(real, found, strlen(found)) ? 0 : ENOMEM;
}

int link_make(const char *target, const char *path) { return result_of(symlink(target, path)); }

int link_read(const char *path, Bytes *target) {
  char found[PATH_MAX];
  ssize_t length = readlink(path, found, sizeof found);
  if (length < 0) return errno;
  if (length == PATH_MAX) return ENAMETOOLONG;
  return bytes_add(target, found, (size_t)length) ? 0 : ENOMEM;
}

int file_rename(const char *from, const char *to) { return result_of(rename(from, to)); }
int file_remove(const char *path) { return result_of(remove(path)); }

#endif
