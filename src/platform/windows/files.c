/* Files, on the C library's descriptors, which have nothing to do with sockets. Paths are in the
 * same code page as those of Lua's io library. */
#include "platform/files.h"

#if IS_WINDOWS

#include "platform/windows/system.h"

#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define LARGEST_TRANSFER ((size_t)1 << 30)
#define TEMPORARY_PATH_SIZE 1024

/* A FILETIME counts tenths of a microsecond from 1601. */
#define TICKS_PER_SECOND 1e7
#define TICKS_AT_EPOCH 116444736000000000

static int result_of(BOOL succeeded) { return succeeded ? 0 : last_error(); }

static unsigned portion(size_t size) {
  return (unsigned)(size < LARGEST_TRANSFER ? size : LARGEST_TRANSFER);
}

static bool is_directory(const char *path) {
  DWORD attributes = GetFileAttributesA(path);
  return attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
}

Transfer descriptor_read(int fd, char *buffer, size_t size) {
  int count = _read(fd, buffer, portion(size));
  /* The C library may remember the end until the next seek, and the file may grow. */
  if (count == 0) _lseeki64(fd, 0, SEEK_CUR);
  return count < 0 ? -errno : count;
}

Transfer descriptor_write(int fd, const Slice *slices, int count) {
  (void)count;
  int written = _write(fd, slices->data, portion(slices->size));
  return written < 0 ? -errno : written;
}

int descriptor_close(int fd) { return _close(fd) == 0 ? 0 : errno; }

int file_open(const char *path, FileMode mode, int *fd) {
  static const int flags[] = {O_RDONLY, O_WRONLY | O_CREAT | O_TRUNC, O_WRONLY | O_CREAT | O_APPEND,
                              O_WRONLY | O_CREAT | O_EXCL, O_WRONLY};
  *fd = _open(path, flags[mode] | O_BINARY | O_NOINHERIT, S_IREAD | S_IWRITE);
  if (*fd >= 0) return 0;
  return errno == EACCES && is_directory(path) ? EISDIR : errno;
}

/* Nothing here can be polled. */

DescriptorType file_prepare_stream(int fd) {
  (void)fd;
  return TYPE_FILE;
}

Transfer fifo_read(int fd, char *buffer, size_t size) { return descriptor_read(fd, buffer, size); }

void file_wait_any(FileWait *first, Nanos deadline) { (void)first, (void)deadline; }

static int write_durably(int fd, Slice content) {
  int error = file_write_all(fd, content);
  return error || _commit(fd) == 0 ? error : errno;
}

/* The target of a link may not exist yet. */
int file_open_in_place(const char *path, int *fd, bool *shared) {
  *shared = false;
  int error = file_open(path, FILE_UPDATE, fd);
  return error == ENOENT ? file_open(path, FILE_WRITE, fd) : error;
}

/* Opening has not emptied the file, because Windows refuses that for a hidden one. */
int file_write_in_place(int fd, bool shared, Slice *rest) {
  (void)shared;
  struct stat found;
  if (fstat(fd, &found) != 0 || !S_ISREG(found.st_mode)) return file_write_all(fd, *rest);
  return _chsize(fd, 0) == 0 ? write_durably(fd, *rest) : errno;
}

static int open_beside(const char *path, char temporary[TEMPORARY_PATH_SIZE], int *fd) {
  static atomic_uint serial;
  int error;
  do {
    int length = snprintf(temporary, TEMPORARY_PATH_SIZE, "%s.evloop-%lu-%u", path,
                          GetCurrentProcessId(), serial++);
    error = length < TEMPORARY_PATH_SIZE ? file_open(temporary, FILE_CREATE, fd) : ENAMETOOLONG;
  } while (error == EEXIST);
  return error;
}

/* What is not on a disk, or cannot be inspected, leaves `found` all zeros. */
static int inspect(const char *path, bool follow, BY_HANDLE_FILE_INFORMATION *found,
                   bool *on_disk) {
  DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  DWORD flags = FILE_FLAG_BACKUP_SEMANTICS | (follow ? 0 : FILE_FLAG_OPEN_REPARSE_POINT);
  *found = (BY_HANDLE_FILE_INFORMATION){0};
  *on_disk = false;
  HANDLE file = CreateFileA(path, FILE_READ_ATTRIBUTES, sharing, NULL, OPEN_EXISTING, flags, NULL);
  if (file == INVALID_HANDLE_VALUE) return last_error();
  *on_disk = GetFileType(file) == FILE_TYPE_DISK;
  int error = *on_disk ? result_of(GetFileInformationByHandle(file, found)) : 0;
  CloseHandle(file);
  return error;
}

static bool have_same_owner(const char *one, const char *other) {
  DWORD first[64], second[64], size;
  PSID owners[2] = {NULL, NULL};
  BOOL defaulted;
  return GetFileSecurityA(one, OWNER_SECURITY_INFORMATION, first, sizeof first, &size) &&
         GetFileSecurityA(other, OWNER_SECURITY_INFORMATION, second, sizeof second, &size) &&
         GetSecurityDescriptorOwner(first, &owners[0], &defaulted) &&
         GetSecurityDescriptorOwner(second, &owners[1], &defaulted) && owners[0] && owners[1] &&
         EqualSid(owners[0], owners[1]);
}

/* ReplaceFile keeps the access list, the attributes and the named streams, but not the owner. It
 * can fail after it has taken the old file away, and then only the new one is left. */
static int take_place(const char *temporary, const char *path) {
  if (!have_same_owner(temporary, path)) return EIRREPLACEABLE;
  if (ReplaceFileA(path, temporary, NULL, 0, NULL, NULL)) return 0;
  int error = last_error();
  if (GetFileAttributesA(path) == INVALID_FILE_ATTRIBUTES) return file_rename(temporary, path);
  return error == ENOSPC ? error : EIRREPLACEABLE;
}

int file_replace(const char *path, Slice content, const atomic_bool *cancelled) {
  BY_HANDLE_FILE_INFORMATION old;
  bool on_disk, exists = inspect(path, false, &old, &on_disk) != ENOENT;
  DWORD special = FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_REPARSE_POINT | FILE_ATTRIBUTE_READONLY;
  if (exists && (old.nNumberOfLinks != 1 || old.dwFileAttributes & special)) return EIRREPLACEABLE;
  char temporary[TEMPORARY_PATH_SIZE];
  int fd, error = open_beside(path, temporary, &fd);
  if (error) return exists && error == EACCES ? EIRREPLACEABLE : error;
  error = file_close_after(fd, write_durably(fd, content));
  if (!error && *cancelled) error = ECANCELED;
  if (!error) error = exists ? take_place(temporary, path) : file_rename(temporary, path);
  if (error) DeleteFileA(temporary);
  return error;
}

static int64_t joined(DWORD high, DWORD low) { return (int64_t)((uint64_t)high << 32 | low); }

static FileStatus status_of(const BY_HANDLE_FILE_INFORMATION *found, bool follow) {
  bool directory = found->dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY;
  bool link = !follow && found->dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT;
  int64_t ticks =
      joined(found->ftLastWriteTime.dwHighDateTime, found->ftLastWriteTime.dwLowDateTime);
  return (FileStatus){.type = link        ? "link"
                              : directory ? "directory"
                                          : "file",
                      .size = joined(found->nFileSizeHigh, found->nFileSizeLow),
                      .inode = joined(found->nFileIndexHigh, found->nFileIndexLow),
                      .device = found->dwVolumeSerialNumber,
                      .modified = (double)(ticks - TICKS_AT_EPOCH) / TICKS_PER_SECOND,
                      .mode = (found->dwFileAttributes & FILE_ATTRIBUTE_READONLY ? 0444 : 0666) |
                              (directory ? 0111 : 0)};
}

int file_status(const char *path, bool follow, FileStatus *status) {
  BY_HANDLE_FILE_INFORMATION found;
  bool on_disk;
  int error = inspect(path, follow, &found, &on_disk);
  if (!error)
    *status = on_disk ? status_of(&found, follow) : (FileStatus){.type = "device", .mode = 0666};
  return error;
}

int directory_make(char *path, bool with_parents) {
  for (char *slash = path; with_parents && *slash && (slash = strpbrk(slash + 1, "/\\"));) {
    char separator = *slash;
    *slash = '\0';
    CreateDirectoryA(path, NULL);
    *slash = separator;
  }
  int error = result_of(CreateDirectoryA(path, NULL));
  return with_parents && is_directory(path) ? 0 : error;
}

int file_rename(const char *from, const char *to) {
  return result_of(MoveFileExA(from, to, MOVEFILE_REPLACE_EXISTING));
}

int file_remove(const char *path) {
  return result_of(is_directory(path) ? RemoveDirectoryA(path) : DeleteFileA(path));
}

#endif
