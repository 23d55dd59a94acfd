/* The calls on files and directories that every system has alike. */
#include "platform/files.h"

#include "platform/array.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

/* The size is only a hint: the file may grow, and those under /proc claim to be empty. */
static int read_rest(int fd, size_t limit, Bytes *content) {
  struct stat status;
  if (fstat(fd, &status) != 0) return errno;
  size_t expected = S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
  for (size_t needed = expected ? expected + 1 : 4096;; needed = content->size + 1) {
    if (expected > limit || content->size > limit) return EFBIG;
    if (!buffer_reserve(&content->data, &content->capacity, needed)) return ENOMEM;
    Transfer count =
        descriptor_read(fd, content->data + content->size, content->capacity - content->size);
    if (count <= 0) return (int)-count;
    content->size += (size_t)count;
  }
}

int file_read_whole(const char *path, size_t limit, Bytes *content) {
  int fd, error = file_open(path, FILE_READ, &fd);
  if (error) return error;
  error = read_rest(fd, limit, content);
  descriptor_close(fd);
  return error;
}

Transfer file_read_cached(int fd, char *buffer, size_t size) {
  Transfer count = descriptor_try_read(fd, buffer, size);
  return count > 0 ? count : -EAGAIN; /* some kernels give 0 before the end */
}

int file_write_all(int fd, Slice content) {
  while (content.size > 0) {
    Transfer count = descriptor_write(fd, &content, 1);
    if (count < 0) return (int)-count;
    content = (Slice){content.data + count, content.size - (size_t)count};
  }
  return 0;
}

int file_close_after(int fd, int error) {
  int close_error = descriptor_close(fd);
  return error ? error : close_error;
}

bool file_is_special(const char *path) {
  FileStatus status;
  return file_status(path, true, &status) == 0 && strcmp(status.type, "file") != 0;
}

int file_overwrite(const char *path, Slice content) {
  int fd, error = file_open(path, FILE_UPDATE, &fd);
  return error ? error : file_close_after(fd, file_write_all(fd, content));
}

int directory_list(const char *path, Bytes *names) {
  DIR *directory = opendir(path);
  if (!directory) return errno;
  for (const struct dirent *entry; errno = 0, (entry = readdir(directory));) {
    if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
    size_t size = strlen(entry->d_name) + 1;
    if (!ARRAY_RESERVE(names->data, names->capacity, names->size + size)) break;
    memcpy(names->data + names->size, entry->d_name, size);
    names->size += size;
  }
  int error = errno;
  closedir(directory);
  return error;
}
