#include "platform/files.h"

#if !IS_WINDOWS

#include "platform/poller/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

static int result_of(int returned) { return returned == 0 ? 0 : errno; }

int file_open(const char *path, FileMode mode, int *fd) {
  static const int flags[] = {O_RDONLY, O_WRONLY | O_CREAT | O_TRUNC, O_WRONLY | O_CREAT | O_APPEND,
                              O_WRONLY | O_CREAT | O_EXCL, O_WRONLY | O_TRUNC};
  do *fd = open(path, flags[mode] | O_NONBLOCK | O_CLOEXEC | O_NOCTTY, 0666);
  while (*fd < 0 && errno == EINTR);
  int error = *fd < 0 ? errno : 0;
  struct stat found;
  return error == ENXIO && stat(path, &found) == 0 && S_ISFIFO(found.st_mode) ? EAGAIN : error;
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
  bool polled = entries && poll(entries, count, clock_left_ms(deadline)) >= 0;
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
