/* Every name is looked up in a directory that is open, so no link can come between the two. */
#include "platform/tree.h"

#if !IS_WINDOWS

#include "platform/array.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#if HAS_LINUX
#include <sys/syscall.h>
#endif

#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_NONBLOCK | O_CLOEXEC)

/* Gives ENOTDIR for a link, for which systems have different errors. */
static int open_child(int parent, const char *name, int *fd) {
  *fd = openat(parent, name, DIRECTORY_FLAGS | O_NOFOLLOW);
  if (*fd >= 0) return 0;
#ifdef EFTYPE
  if (errno == EFTYPE) return ENOTDIR;
#endif
  return errno == ELOOP || errno == EMLINK ? ENOTDIR : errno;
}

static bool is_dots(const char *name) {
  return name[0] == '.' && (!name[1] || (name[1] == '.' && !name[2]));
}

static EntryType entry_type(unsigned type) {
  if (type == DT_REG) return ENTRY_FILE;
  if (type == DT_DIR) return ENTRY_DIRECTORY;
  if (type == DT_LNK) return ENTRY_LINK;
  if (type == DT_SOCK) return ENTRY_SOCKET;
  return type == DT_FIFO ? ENTRY_FIFO : ENTRY_DEVICE;
}

/* Some file systems do not keep types in their directories. */
static int add_entry(int fd, const char *name, unsigned type, Bytes *entries) {
  if (is_dots(name)) return 0;
  if (type == DT_UNKNOWN) {
    struct stat found;
    if (fstatat(fd, name, &found, AT_SYMLINK_NOFOLLOW) != 0) return errno == ENOENT ? 0 : errno;
    type = IFTODT(found.st_mode);
  }
  char header = (char)entry_type(type);
  return bytes_add(entries, &header, 1) && bytes_add(entries, name, strlen(name) + 1) ? 0 : ENOMEM;
}

#if HAS_LINUX

typedef struct KernelEntry {
  uint64_t inode, offset;
  unsigned short size;
  unsigned char type;
  char name[];
} KernelEntry;

/* This saves five system calls of fdopendir's way, which is most of a small directory's cost. */
static int read_entries(int fd, Bytes *entries) {
  _Alignas(KernelEntry) char buffer[16384];
  for (;;) {
    long size = syscall(SYS_getdents64, fd, buffer, sizeof buffer);
    if (size <= 0) return size < 0 ? errno : 0;
    for (long at = 0; at < size;) {
      const KernelEntry *entry = (void *)(buffer + at);
      int error = add_entry(fd, entry->name, entry->type, entries);
      if (error) return error;
      at += entry->size;
    }
  }
}

#else

static int read_entries(int fd, Bytes *entries) {
  int copy, error = file_duplicate(fd, &copy);
  if (error) return error;
  DIR *directory = fdopendir(copy);
  if (!directory) return file_close_after(copy, errno);
  while (!error) {
    errno = 0;
    const struct dirent *entry = readdir(directory);
    error = entry ? add_entry(fd, entry->d_name, entry->d_type, entries) : errno;
    if (!entry) break;
  }
  closedir(directory);
  return error;
}

#endif

/* Walking */

static int *slot(Trail *trail, size_t depth) { return &trail->fds[depth % TRAIL_LENGTH]; }

static void trail_cut(Trail *trail, size_t depth) {
  while (trail->end > trail->first && trail->end > depth) close(*slot(trail, --trail->end));
  if (trail->end == trail->first) trail->first = trail->end = 0;
}

void trail_close(Trail *trail) { trail_cut(trail, 0); }

/* Opens the next directory down: the root, or else a name in the last one. */
static int trail_extend(Trail *trail, const char *name) {
  int fd, error;
  if (trail->end == 0)
    error = (fd = open(name, DIRECTORY_FLAGS)) < 0 ? errno : 0;
  else if ((error = open_child(*slot(trail, trail->end - 1), name, &fd)) == ENOTDIR)
    error = ENOENT;
  if (error) return error;
  if (trail->end - trail->first == TRAIL_LENGTH) close(*slot(trail, trail->first++));
  *slot(trail, trail->end++) = fd;
  return 0;
}

/* Returns where the last `count` names begin. */
static char *last_names(char *path, size_t count) {
  char *start = path + strlen(path);
  while (count > 0) count -= *--start == '/';
  return *start ? start + 1 : start;
}

int trail_list(Trail *trail, char *path, size_t depth, Bytes *entries) {
  trail_cut(trail, depth);
  char *name = trail->end ? last_names(path, depth + 1 - trail->end) : path;
  while (trail->end <= depth) {
    char *end = trail->end ? name + strcspn(name, "/") : last_names(path, depth), kept = *end;
    *end = '\0';
    int error = trail_extend(trail, name);
    *end = kept;
    if (error) return error;
    name = end + (kept == '/');
  }
  return read_entries(*slot(trail, depth), entries);
}

/* Removing. Only one directory is open, whatever the depth. The way back up is by "..", which must
 * lead to the directory that the way down came from. */

typedef struct Level {
  dev_t device;
  ino_t inode;
  size_t start, next; /* of its entries */
  size_t path_size;   /* of its path */
} Level;

typedef struct Removal {
  int fd; /* of the deepest level */
  Level *levels;
  size_t depth, capacity;
  Bytes entries; /* of all levels */
  Bytes *path;   /* of what is being removed */
} Removal;

static void cut_path(Bytes *path, size_t size) { path->data[path->size = size] = '\0'; }

static bool extend_path(Bytes *path, const char *text) {
  if (!bytes_add(path, text, strlen(text) + 1)) return false;
  path->size--;
  return true;
}

static void move_to(Removal *removal, int fd) {
  if (removal->fd >= 0) close(removal->fd);
  removal->fd = fd;
}

static int descend(Removal *removal, int fd) {
  move_to(removal, fd);
  struct stat found;
  if (fstat(fd, &found) != 0) return errno;
  if (!ARRAY_RESERVE(removal->levels, removal->capacity, removal->depth + 1)) return ENOMEM;
  size_t start = removal->entries.size;
  removal->levels[removal->depth++] =
      (Level){found.st_dev, found.st_ino, start, start, removal->path->size};
  int error = read_entries(fd, &removal->entries);
  return error == ENOENT ? 0 : error;
}

/* Removes a file or an empty directory, or else descends. The type is a hint, as it may be stale.
 */
static int remove_or_descend(Removal *removal, const char *name, bool is_directory) {
  if (unlinkat(removal->fd, name, is_directory ? AT_REMOVEDIR : 0) == 0) return 0;
  int fd, error = open_child(removal->fd, name, &fd);
  if (error == ENOTDIR) return unlinkat(removal->fd, name, 0) == 0 ? 0 : errno;
  return error ? error : descend(removal, fd);
}

/* Leaves a directory that has been emptied, and removes it. */
static int ascend(Removal *removal) {
  removal->entries.size = removal->levels[--removal->depth].start;
  if (removal->depth == 0) return rmdir(removal->path->data) == 0 ? 0 : errno;
  const Level *parent = &removal->levels[removal->depth - 1];
  int fd, error = open_child(removal->fd, "..", &fd);
  if (error) return error == ENOENT ? EBUSY : error;
  move_to(removal, fd);
  struct stat found;
  if (fstat(fd, &found) != 0) return errno;
  if (found.st_dev != parent->device || found.st_ino != parent->inode) return EBUSY;
  const char *name = removal->path->data + parent->path_size + 1;
  if (unlinkat(fd, name, AT_REMOVEDIR) == 0) return 0;
  return errno == ENOTDIR && unlinkat(fd, name, 0) == 0 ? 0 : errno;
}

static int remove_next(Removal *removal) {
  Level *level = &removal->levels[removal->depth - 1];
  cut_path(removal->path, level->path_size);
  if (level->next == removal->entries.size) return ascend(removal);
  const char *entry = removal->entries.data + level->next;
  level->next += strlen(entry) + 1;
  if (!extend_path(removal->path, "/") || !extend_path(removal->path, entry + 1)) return ENOMEM;
  return remove_or_descend(removal, entry + 1, *entry == ENTRY_DIRECTORY);
}

/* A slash or a dot after the name of a link would make the system follow it. */
static int trim_root(Bytes *path) {
  if (path->size == 0) return ENOENT;
  while (path->size > 1 && path->data[path->size - 1] == '/') cut_path(path, path->size - 1);
  const char *slash = strrchr(path->data, '/'), *name = slash ? slash + 1 : path->data;
  return !*name || is_dots(name) ? EINVAL : 0;
}

int tree_remove(const char *path, const atomic_bool *cancelled, Bytes *culprit) {
  Removal removal = {.fd = AT_FDCWD, .path = culprit};
  int error = extend_path(culprit, path) ? trim_root(culprit) : ENOMEM;
  if (!error) error = remove_or_descend(&removal, culprit->data, true);
  while (!error && removal.depth > 0) {
    error = *cancelled ? ECANCELED : remove_next(&removal);
    if (error == ENOENT) error = 0; /* somebody else has removed it */
  }
  move_to(&removal, -1);
  free(removal.levels);
  free(removal.entries.data);
  return error;
}

#endif
