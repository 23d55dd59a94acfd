/* Giving a file new content: by a new file where nothing else changes by that, or else in place. */
#include "platform/posix/replace.h"

#if !IS_WINDOWS

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#if HAS_LINUX
#include <sys/xattr.h>
#endif

#define MAX_LINKS 40
#define SYNC_STEP ((size_t)4 << 20)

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
  return error ? error : file_sync(fd);
}

static size_t directory_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (size_t)(slash - path) + 1 : 0;
}

/* Whether it is an entry such as /dev/fd/1, which stands for an open file and not for a name. */
static bool names_descriptor(const char *path) {
  struct stat entry, descriptors;
  const char *name = path + directory_length(path);
  return name[strspn(name, "0123456789")] == '\0' && lstat(path, &entry) == 0 &&
         (stat("/proc/self/fd", &descriptors) == 0 || stat("/dev/fd", &descriptors) == 0) &&
         entry.st_dev == descriptors.st_dev;
}

/* Unlike realpath, this also follows a link whose target does not exist yet. It stops at the name
 * of a descriptor, with EIRREPLACEABLE. */
static int follow_links(const char *path, char target[PATH_MAX]) {
  if (snprintf(target, PATH_MAX, "%s", path) >= PATH_MAX) return ENAMETOOLONG;
  for (int i = 0; i < MAX_LINKS; i++) {
    if (names_descriptor(target)) return EIRREPLACEABLE;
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
    *fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    error = *fd < 0 ? errno : 0;
  } while (error == EEXIST || error == EINTR);
  return error;
}

#if HAS_LINUX

/* The kernel's limit on the list of names, and on each value. */
#define ATTRIBUTES_SIZE ((size_t)64 << 10)

/* An access list is an attribute too. The new file may have inherited one from its directory. */
static int copy_attributes(const char *from, int fd) {
  char *names = malloc(2 * ATTRIBUTES_SIZE);
  if (!names) return ENOMEM;
  char *value = names + ATTRIBUTES_SIZE;
  ssize_t length = listxattr(from, names, ATTRIBUTES_SIZE);
  bool ok = length >= 0 || errno == ENOTSUP;
  if (fremovexattr(fd, "system.posix_acl_access") != 0 && errno != ENODATA && errno != ENOTSUP)
    ok = false;
  for (ssize_t at = 0; ok && at < length; at += (ssize_t)strlen(names + at) + 1) {
    ssize_t size = getxattr(from, names + at, value, ATTRIBUTES_SIZE);
    ok = size >= 0 && fsetxattr(fd, names + at, value, (size_t)size, 0) == 0;
  }
  int error = ok ? 0 : errno;
  free(names);
  return error;
}

#else

/* POSIX has no way to tell whether a file has an access list or attributes. */
static int copy_attributes(const char *from, int fd) {
  (void)from, (void)fd;
  return ENOTSUP;
}

#endif

/* A lack of room or a failing disk is no reason to write in place, which would lose the old content
 * as well. */
static int blame(int error) {
  bool refused = error == EACCES || error == EPERM || error == EROFS || error == ENOENT ||
                 error == EINVAL || error == ENOTSUP || error == EBUSY || error == EXDEV;
  return refused ? EIRREPLACEABLE : error;
}

/* Call this before writing, so that the write clears set-user-ID as it would in place. */
static int copy_metadata(const char *from, const struct stat *old, int fd) {
  int error = fchown(fd, old->st_uid, old->st_gid) == 0 ? copy_attributes(from, fd) : errno;
  if (!error && fchmod(fd, old->st_mode & 07777) != 0) error = errno;
  return blame(error);
}

/* A directory that may be written to but not read cannot be synced. */
static int sync_directory(char *target) {
  size_t length = directory_length(target);
  target[length] = '\0';
  int fd, error = file_open(length ? target : ".", FILE_READ, &fd);
  if (error) return error == EACCES ? 0 : error;
  return file_close_after(fd, file_sync(fd));
}

int replacement_end(Replacement *replacement, int error, const atomic_bool *cancelled) {
  error = file_close_after(replacement->fd, error);
  if (!error && *cancelled) error = ECANCELED;
  if (!error && rename(replacement->temporary, replacement->target) != 0)
    error = replacement->exists ? blame(errno) : errno;
  if (error) unlink(replacement->temporary);
  return error;
}

int replacement_begin(Replacement *replacement, const char *path, int permissions) {
  *replacement = (Replacement){.fd = -1};
  struct stat old;
  bool exists = stat(path, &old) == 0;
  if (!exists && errno != ENOENT) return errno;
  if (exists && (!S_ISREG(old.st_mode) || old.st_nlink != 1)) return EIRREPLACEABLE;
  if (exists && faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0) return errno;
  char *target = replacement->target, *temporary = replacement->temporary;
  int fd, error = follow_links(path, target);
  bool usual = permissions == USUAL_PERMISSIONS;
  if (!error) error = open_beside(target, exists || !usual ? 0600 : 0666, temporary, &fd);
  if (error) return exists ? blame(error) : error == EIRREPLACEABLE ? ENOENT : error;
  if (!usual) old.st_mode = (mode_t)permissions;
  if (exists)
    error = copy_metadata(target, &old, fd);
  else if (!usual && fchmod(fd, old.st_mode) != 0)
    error = errno;
  replacement->fd = fd;
  replacement->exists = exists;
  if (!error) return 0;
  unlink(temporary);
  return file_close_after(fd, error);
}

int file_replace(const char *path, Slice content, int permissions, const atomic_bool *cancelled) {
  Replacement replacement;
  int error = replacement_begin(&replacement, path, permissions);
  if (!error)
    error = replacement_end(&replacement, write_durably(replacement.fd, content), cancelled);
  return error ? error : sync_directory(replacement.target);
}

/* Returns 1 or 2 if the path leads to that descriptor, as /dev/stdout does, or else 0. */
static int standard_output_at(const char *path) {
  char target[PATH_MAX];
  if (follow_links(path, target) != EIRREPLACEABLE) return 0;
  const char *name = target + directory_length(target);
  int fd = strcmp(name, "1") == 0 ? 1 : strcmp(name, "2") == 0 ? 2 : 0;
  struct stat named, ours;
  bool same = stat(path, &named) == 0 && fstat(fd, &ours) == 0 && named.st_dev == ours.st_dev &&
              named.st_ino == ours.st_ino;
  return same ? fd : 0;
}

/* To open standard output anew would empty the log that it goes to. */
int file_open_in_place(const char *path, bool append, int permissions, int *fd, bool *shared) {
  int standard = standard_output_at(path);
  *shared = standard != 0;
  if (standard) return file_duplicate(standard, fd);
  return file_open_with(path, append ? FILE_APPEND : FILE_UPDATE, permissions, fd);
}

int file_write_in_place(int fd, bool append, bool shared, Slice *rest) {
  (void)append;
  struct stat found;
  if (fstat(fd, &found) != 0) return errno;
  if (S_ISREG(found.st_mode)) return shared ? file_write_all(fd, *rest) : write_durably(fd, *rest);
  while (rest->size > 0) {
    Transfer count = (shared ? shared_pipe_write : descriptor_write)(fd, rest, 1);
    if (count < 0) return (int)-count;
    *rest = (Slice){rest->data + count, rest->size - (size_t)count};
  }
  return 0;
}

#endif
