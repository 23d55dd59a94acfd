#include "io/net/socket_file.h"

#include "platform/files.h"
#include "platform/library.h"
#include "platform/list.h"

#include <stdlib.h>
#include <string.h>

struct SocketFile {
  Link link; /* in use until the file is removed */
  unsigned forks;
  FileStatus made;
  char path[];
};

/* Guarded by the library's lock. It is held while a file is removed, so the exit waits for that. */
static List files;
static bool registered;

/* By now the path may be another server's, or the working directory another one. */
static void remove_file(SocketFile *file) {
  list_remove(&files, &file->link);
  FileStatus now;
  if (file->forks == library_forks && file_status(file->path, false, &now) == 0 &&
      now.inode == file->made.inode && now.device == file->made.device)
    file_remove(file->path);
}

/* A listener that is made while later exit handlers run registers this again. */
static void remove_all(void) {
  library_lock();
  while (files) remove_file(CONTAINER_OF(files, SocketFile, link));
  registered = false;
  library_unlock();
}

SocketFile *socket_file_adopt(const char *path) {
  size_t size = strlen(path) + 1;
  SocketFile *file = malloc(sizeof *file + size);
  if (!file) {
    file_remove(path);
    return NULL;
  }
  *file = (SocketFile){.forks = library_forks};
  memcpy(file->path, path, size);
  file_status(path, false, &file->made);
  library_lock();
  if (!registered) registered = library_at_exit(remove_all);
  list_append(&files, &file->link);
  library_unlock();
  return file;
}

void socket_file_release(SocketFile *file) {
  if (!file) return;
  library_lock();
  if (link_in_use(&file->link)) remove_file(file);
  library_unlock();
  free(file);
}
