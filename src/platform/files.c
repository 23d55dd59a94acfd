/* The calls on files and directories that every system has alike. */
#include "platform/files.h"

#include "platform/array.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FNV_BASIS 14695981039346656037U
#define FNV_PRIME 1099511628211U

bool bytes_add(Bytes *bytes, const void *data, size_t size) {
  if (!ARRAY_RESERVE(bytes->data, bytes->capacity, bytes->size + size + 1)) return false;
  memcpy(bytes->data + bytes->size, data, size);
  bytes->size += size;
  return true;
}

static bool is_separator(char c) { return c == '/' || (IS_WINDOWS && c == '\\'); }

static bool is_absolute(const char *path) {
  return is_separator(*path) || (IS_WINDOWS && *path && path[1] == ':');
}

/* Windows takes no notice of case in a name. */
static unsigned char folded(char c) {
  return (unsigned char)(IS_WINDOWS && c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

/* It goes from the last name to the first, so that ".." can strike out the one before it. */
static uint64_t hash_names(uint64_t hash, const char *path, size_t *struck) {
  for (size_t end = strlen(path), start; end > 0; end = start ? start - 1 : 0) {
    for (start = end; start > 0 && !is_separator(path[start - 1]);) start--;
    size_t length = end - start;
    if (length <= 2 && strncmp(path + start, "..", length) == 0) {
      *struck += length == 2;
    } else if (*struck) {
      --*struck;
    } else {
      for (size_t i = start; i < end; i++) hash = (hash ^ folded(path[i])) * FNV_PRIME;
      hash = (hash ^ '/') * FNV_PRIME;
    }
  }
  return hash;
}

uint64_t path_hash(const char *path) {
  char directory[PATH_MAX];
  size_t struck = 0;
  uint64_t hash = hash_names(FNV_BASIS, path, &struck);
  if (!is_absolute(path) && getcwd(directory, sizeof directory))
    hash = hash_names(hash, directory, &struck);
  return hash | 1;
}

/* The size is only a hint: the file may grow, and those under /proc claim to be empty. */
int file_read_rest(int fd, size_t limit, Bytes *content) {
  struct stat status;
  if (fstat(fd, &status) != 0) return errno;
  if (S_ISREG(status.st_mode) && (uint64_t)status.st_size > limit) return EFBIG;
  size_t expected = S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
  for (size_t needed = expected ? expected + 1 : content->size + 4096;;
       needed = content->size + 1) {
    if (content->size > limit) return EFBIG;
    if (!buffer_reserve(&content->data, &content->capacity, needed)) return ENOMEM;
    Transfer count = (S_ISFIFO(status.st_mode) ? fifo_read : descriptor_read)(
        fd, content->data + content->size, content->capacity - content->size);
    if (count <= 0) return (int)-count;
    content->size += (size_t)count;
    if (content->size == expected) return 0; /* there was room for more, so this is the end */
  }
}

Transfer file_read_cached(int fd, char *buffer, size_t size) {
  Transfer count = descriptor_try_read(fd, buffer, size);
  return count > 0 ? count : -EAGAIN; /* some kernels give 0 before the end */
}

int64_t file_size(int fd) {
  struct stat status;
  return fstat(fd, &status) == 0 ? status.st_size : 0;
}

int file_open(const char *path, FileMode mode, int *fd) {
  return file_open_with(path, mode, USUAL_PERMISSIONS, fd);
}

int64_t file_seek(int fd, int64_t offset, int whence) {
  int64_t position = lseek(fd, offset, whence);
  return position < 0 ? -errno : position;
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

int directory_list(const char *path, Bytes *names) {
  DIR *directory = opendir(path);
  if (!directory) return errno;
  for (const struct dirent *entry; errno = 0, (entry = readdir(directory));) {
    if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
    if (!bytes_add(names, entry->d_name, strlen(entry->d_name) + 1)) break;
  }
  int error = errno;
  closedir(directory);
  return error;
}

static int compare_names(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int names_sort(Bytes *names, size_t header, char ***list, size_t *count) {
  size_t total = 0, start = (names->size / sizeof(char *) + 1) * sizeof(char *);
  for (size_t i = 0; i < names->size; i++) total += names->data[i] == '\0';
  if (!ARRAY_RESERVE(names->data, names->capacity, start + total * sizeof(char *))) return ENOMEM;
  char **sorted = (char **)(void *)(names->data + start), *name = names->data;
  for (size_t i = 0; i < total; i++, name += strlen(name) + 1) sorted[i] = name + header;
  qsort(sorted, total, sizeof *sorted, compare_names);
  *list = sorted;
  *count = total;
  return 0;
}
