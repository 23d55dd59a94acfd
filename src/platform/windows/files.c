/* Files, on the C library's descriptors, which have nothing to do with sockets. Paths are in the
 * same code page as those of Lua's io library. */
#include "platform/files.h"

#if IS_WINDOWS

#include "platform/library.h"
#include "platform/windows/system.h"

#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define LARGEST_TRANSFER ((size_t)1 << 30)
#define TEMPORARY_PATH_SIZE 1024
#define SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)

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

/* All that Windows keeps of them is whether the file may be written to. */
int file_set_permissions(const char *path, int permissions) {
  return _chmod(path, S_IREAD | (permissions & S_IWRITE)) == 0 ? 0 : errno;
}

/* `_open` would keep other threads from replacing or removing the file for as long as it is open.
 */
int file_open_with(const char *path, FileMode mode, int permissions, int *fd) {
  static const struct {
    DWORD access, creation;
    int flags;
  } modes[] = {[FILE_READ] = {GENERIC_READ, OPEN_EXISTING, O_RDONLY},
               [FILE_WRITE] = {GENERIC_WRITE, CREATE_ALWAYS, 0},
               [FILE_APPEND] = {GENERIC_WRITE, OPEN_ALWAYS, O_APPEND},
               [FILE_EXCLUSIVE] = {GENERIC_WRITE, CREATE_NEW, 0},
               [FILE_READ_PLUS] = {GENERIC_READ | GENERIC_WRITE, OPEN_EXISTING, 0},
               [FILE_WRITE_PLUS] = {GENERIC_READ | GENERIC_WRITE, CREATE_ALWAYS, 0},
               [FILE_APPEND_PLUS] = {GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS, O_APPEND},
               [FILE_UPDATE] = {GENERIC_WRITE, OPEN_EXISTING, 0}};
  *fd = -1;
  HANDLE file = CreateFileA(path, modes[mode].access, SHARE_ALL, NULL, modes[mode].creation,
                            FILE_ATTRIBUTE_NORMAL, NULL);
  if (file == INVALID_HANDLE_VALUE) {
    int error = last_error();
    return error == EACCES && is_directory(path) ? EISDIR : error;
  }
  *fd = _open_osfhandle((intptr_t)file, modes[mode].flags | O_NOINHERIT);
  if (*fd < 0) {
    CloseHandle(file);
    return EMFILE;
  }
  int error = permissions & S_IWRITE ? 0 : file_set_permissions(path, permissions);
  if (!error) return 0;
  _close(*fd);
  *fd = -1;
  return error;
}

int file_duplicate(int fd, int *copy) {
  *copy = _dup(fd);
  return *copy < 0 ? errno : 0;
}

int file_sync(int fd) { return _commit(fd) == 0 ? 0 : errno; }

/* Nothing here can be polled. */

DescriptorType file_prepare_stream(int fd) {
  (void)fd;
  return TYPE_FILE;
}

Transfer fifo_read(int fd, char *buffer, size_t size) { return descriptor_read(fd, buffer, size); }

void file_wait_any(FileWait *first, Nanos deadline) { (void)first, (void)deadline; }

static int write_durably(int fd, Slice content) {
  int error = file_write_all(fd, content);
  return error ? error : file_sync(fd);
}

/* The target of a link may not exist yet. */
int file_open_in_place(const char *path, bool append, int permissions, int *fd, bool *shared) {
  *shared = false;
  int error = file_open_with(path, append ? FILE_APPEND : FILE_UPDATE, permissions, fd);
  return error == ENOENT ? file_open_with(path, FILE_WRITE, permissions, fd) : error;
}

/* Opening has not emptied the file, because Windows refuses that for a hidden one. */
int file_write_in_place(int fd, bool append, bool shared, Slice *rest) {
  (void)shared;
  struct stat found;
  if (fstat(fd, &found) != 0 || !S_ISREG(found.st_mode)) return file_write_all(fd, *rest);
  return append || _chsize(fd, 0) == 0 ? write_durably(fd, *rest) : errno;
}

static int open_beside(const char *path, char temporary[TEMPORARY_PATH_SIZE], int *fd) {
  static atomic_uint serial;
  int error;
  do {
    int length = snprintf(temporary, TEMPORARY_PATH_SIZE, "%s.evloop-%lu-%u", path,
                          GetCurrentProcessId(), serial++);
    error = length < TEMPORARY_PATH_SIZE ? file_open(temporary, FILE_EXCLUSIVE, fd) : ENAMETOOLONG;
  } while (error == EEXIST);
  return error;
}

/* What is not on a disk, or cannot be inspected, leaves `found` all zeros. */
static int inspect(const char *path, bool follow, BY_HANDLE_FILE_INFORMATION *found,
                   bool *on_disk) {
  DWORD flags = FILE_FLAG_BACKUP_SEMANTICS | (follow ? 0 : FILE_FLAG_OPEN_REPARSE_POINT);
  *found = (BY_HANDLE_FILE_INFORMATION){0};
  *on_disk = false;
  HANDLE file =
      CreateFileA(path, FILE_READ_ATTRIBUTES, SHARE_ALL, NULL, OPEN_EXISTING, flags, NULL);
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

int file_replace(const char *path, Slice content, int permissions, const atomic_bool *cancelled) {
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
  return error || permissions & S_IWRITE ? error : file_set_permissions(path, permissions);
}

static int64_t joined(DWORD high, DWORD low) { return (int64_t)((uint64_t)high << 32 | low); }

#define DEVICE_STATUS ((FileStatus){.type = "device", .mode = 0666})

static FileStatus status_of(const BY_HANDLE_FILE_INFORMATION *found, bool follow) {
  bool directory = found->dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY;
  bool link = !follow && found->dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT;
  int64_t ticks =
      joined(found->ftLastWriteTime.dwHighDateTime, found->ftLastWriteTime.dwLowDateTime);
  double modified = (double)(ticks - TICKS_AT_EPOCH) / TICKS_PER_SECOND;
  return (FileStatus){.type = link        ? "link"
                              : directory ? "directory"
                                          : "file",
                      .size = joined(found->nFileSizeHigh, found->nFileSizeLow),
                      .inode = joined(found->nFileIndexHigh, found->nFileIndexLow),
                      .device = found->dwVolumeSerialNumber,
                      .modified = modified,
                      .changed = modified,
                      .mode = (found->dwFileAttributes & FILE_ATTRIBUTE_READONLY ? 0444 : 0666) |
                              (directory ? 0111 : 0)};
}

int file_status(const char *path, bool follow, FileStatus *status) {
  BY_HANDLE_FILE_INFORMATION found;
  bool on_disk;
  int error = inspect(path, follow, &found, &on_disk);
  if (!error) *status = on_disk ? status_of(&found, follow) : DEVICE_STATUS;
  return error;
}

bool file_status_cached(const char *path, FileStatus *status) {
  (void)path, (void)status;
  return false;
}

int file_status_of(int fd, FileStatus *status) {
  HANDLE file = (HANDLE)_get_osfhandle(fd);
  BY_HANDLE_FILE_INFORMATION found;
  bool on_disk = GetFileType(file) == FILE_TYPE_DISK;
  int error = on_disk ? result_of(GetFileInformationByHandle(file, &found)) : 0;
  if (!error) *status = on_disk ? status_of(&found, true) : DEVICE_STATUS;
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

const char *temporary_root(void) {
  static char root[MAX_PATH + 1];
  library_lock();
  bool known = *root || GetTempPathA(sizeof root, root);
  library_unlock();
  return known ? root : ".\\";
}

int directory_make_temporary(const char *root, Bytes *path) {
  static atomic_uint serial;
  char name[TEMPORARY_PATH_SIZE];
  int error;
  do {
    snprintf(name, sizeof name, "%sevloop-%lu-%u", root, GetCurrentProcessId(), serial++);
    error = result_of(CreateDirectoryA(name, NULL));
  } while (error == EEXIST);
  return error ? error : bytes_add(path, name, strlen(name)) ? 0 : ENOMEM;
}

int file_copy(const char *from, const char *to, const atomic_bool *cancelled,
              const char **culprit) {
  (void)cancelled;
  FileStatus source = {0}, old = {0};
  *culprit = from;
  int error = file_status(from, true, &source);
  if (error || is_directory(from)) return error ? error : EISDIR;
  *culprit = to;
  if (file_status(to, true, &old) == 0 && old.device == source.device && old.inode == source.inode)
    return EINVAL;
  return is_directory(to) ? EISDIR : result_of(CopyFileA(from, to, FALSE));
}

int file_real_path(const char *path, Bytes *real) {
  DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  HANDLE file =
      CreateFileA(path, 0, sharing, NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
  if (file == INVALID_HANDLE_VALUE) return last_error();
  char found[TEMPORARY_PATH_SIZE];
  DWORD length = GetFinalPathNameByHandleA(file, found, sizeof found, 0);
  int error = length >= sizeof found ? ENAMETOOLONG : result_of(length > 0);
  CloseHandle(file);
  if (error) return error;
  /* A path on a drive does without the four characters that turn Windows' parsing off. */
  size_t skipped = length > 5 && found[5] == ':' ? 4 : 0;
  return bytes_add(real, found + skipped, length - skipped) ? 0 : ENOMEM;
}

int link_make(const char *target, const char *path) {
  (void)target, (void)path;
  return ENOSYS;
}

int link_read(const char *path, Bytes *target) {
  (void)path, (void)target;
  return ENOSYS;
}

int file_rename(const char *from, const char *to) {
  return result_of(MoveFileExA(from, to, MOVEFILE_REPLACE_EXISTING));
}

int file_remove(const char *path) {
  return result_of(is_directory(path) ? RemoveDirectoryA(path) : DeleteFileA(path));
}

#endif
