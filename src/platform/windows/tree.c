/* Windows looks names up by their whole paths. */
#include "platform/tree.h"

#if IS_WINDOWS

#include "platform/windows/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static EntryType type_of(DWORD attributes) {
  if (attributes & FILE_ATTRIBUTE_REPARSE_POINT) return ENTRY_LINK;
  return attributes & FILE_ATTRIBUTE_DIRECTORY ? ENTRY_DIRECTORY : ENTRY_FILE;
}

static bool is_dots(const char *name) { return strcmp(name, ".") == 0 || strcmp(name, "..") == 0; }

static bool join(char joined[MAX_PATH], const char *path, const char *name) {
  return snprintf(joined, MAX_PATH, "%s/%s", path, name) < MAX_PATH;
}

static int read_entries(const char *path, Bytes *entries) {
  char pattern[MAX_PATH];
  if (!join(pattern, path, "*")) return ENAMETOOLONG;
  WIN32_FIND_DATAA found;
  HANDLE search = FindFirstFileA(pattern, &found);
  if (search == INVALID_HANDLE_VALUE) return last_error();
  bool ok = true;
  do {
    char type = (char)type_of(found.dwFileAttributes);
    const char *name = found.cFileName;
    if (!is_dots(name))
      ok = bytes_add(entries, &type, 1) && bytes_add(entries, name, strlen(name) + 1);
  } while (ok && FindNextFileA(search, &found));
  int error = !ok ? ENOMEM : GetLastError() == ERROR_NO_MORE_FILES ? 0 : last_error();
  FindClose(search);
  return error;
}

int trail_list(Trail *trail, char *path, size_t depth, Bytes *entries) {
  (void)trail;
  DWORD attributes = GetFileAttributesA(path);
  if (attributes == INVALID_FILE_ATTRIBUTES) return last_error();
  if (depth > 0 && type_of(attributes) != ENTRY_DIRECTORY) return ENOENT;
  return attributes & FILE_ATTRIBUTE_DIRECTORY ? read_entries(path, entries) : ENOTDIR;
}

void trail_close(Trail *trail) { (void)trail; }

static int remove_entry(const char *path, const atomic_bool *cancelled, Bytes *culprit);

static int remove_children(const char *path, const atomic_bool *cancelled, Bytes *culprit) {
  Bytes entries = {0};
  int error = read_entries(path, &entries);
  for (size_t at = 0; !error && at < entries.size; at += strlen(entries.data + at) + 1) {
    char child[MAX_PATH];
    error = join(child, path, entries.data + at + 1) ? remove_entry(child, cancelled, culprit)
                                                     : ENAMETOOLONG;
    if (error == ENOENT) error = 0;
  }
  free(entries.data);
  return error;
}

/* While it is held open so, nobody can rename the directory or make a link of it. */
static int empty_directory(const char *path, const atomic_bool *cancelled, Bytes *culprit) {
  DWORD flags = FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT;
  HANDLE held = CreateFileA(path, GENERIC_READ, FILE_SHARE_READ, NULL, OPEN_EXISTING, flags, NULL);
  if (held == INVALID_HANDLE_VALUE) return last_error();
  int error = type_of(GetFileAttributesA(path)) == ENTRY_DIRECTORY
                  ? remove_children(path, cancelled, culprit)
                  : 0;
  CloseHandle(held);
  return error;
}

/* MAX_PATH bounds the depth of the recursion. */
static int remove_entry(const char *path, const atomic_bool *cancelled, Bytes *culprit) {
  if (*cancelled) return ECANCELED;
  int error = type_of(GetFileAttributesA(path)) == ENTRY_DIRECTORY
                  ? empty_directory(path, cancelled, culprit)
                  : 0;
  if (!error) error = file_remove(path);
  if (error && error != ENOENT && !culprit->size) bytes_add(culprit, path, strlen(path) + 1);
  return error;
}

int tree_remove(const char *path, const atomic_bool *cancelled, Bytes *culprit) {
  char root[MAX_PATH];
  size_t end = strlen(path), start;
  if (end == 0) return ENOENT;
  while (end > 0 && strchr("/\\", path[end - 1])) end--;
  if (snprintf(root, sizeof root, "%.*s", (int)end, path) >= MAX_PATH) return ENAMETOOLONG;
  for (start = end; start > 0 && !strchr("/\\:", root[start - 1]);) start--;
  return start == end || is_dots(root + start) ? EINVAL : remove_entry(root, cancelled, culprit);
}

#endif
