#include "platform/zero_copy.h"

#if HAS_LINUX

#include "platform/posix/sigpipe.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <unistd.h>

enum { TMPFS = 0x01021994, OVERLAYFS = 0x794c7630 };

#define MAX_PAGES 1024

/* No page of a file's is in memory this far past its end. */
#define FAR_PAST_END ((off_t)1 << 30)

/* What the destination does not take of this much has to be copied. */
#define SPLICE_SIZE (256 << 10)

/* Other errors only say that the shortcut is not to be had, or not now. */
static int connection_error(int error) {
  bool is_broken = error == EPIPE || error == ECONNRESET || error == ECONNABORTED ||
                   error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH;
  return is_broken ? error : 0;
}

/* The error of a send that gave `sent` for `size` bytes. Both calls send in parts, and forget the
 * error of a later part. The socket's readers would then take a reset for a clean end. */
static int send_error(int socket, ssize_t sent, size_t size) {
  if (sent < 0) return connection_error(errno);
  struct sockaddr_storage peer;
  if ((size_t)sent == size ||
      getpeername(socket, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0)
    return 0;
  int error = 0;
  getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
  return error ? error : ECONNRESET;
}

/* How many of the `size` bytes at `offset` come before the first that is not in memory. */
static size_t resident_size(int file, off_t offset, size_t size) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = (size_t)offset % page, found = 0;
  size_t length = skipped + size < MAX_PAGES * page ? skipped + size : MAX_PAGES * page;
  void *map = mmap(NULL, length, PROT_NONE, MAP_SHARED, file, offset - (off_t)skipped);
  if (map == MAP_FAILED) return 0;
  unsigned char pages[MAX_PAGES];
  if (mincore(map, length, pages) == 0)
    while (found < length && pages[found / page] & 1) found += page;
  munmap(map, length);
  return found ? (found < length ? found : length) - skipped : 0;
}

/* A network's file system may ask its server even about pages that are in memory. It refuses reads
 * that must not wait, but so do these two local ones. */
static bool is_local(int file) {
  struct statfs system;
#ifdef RWF_NOWAIT
  char byte;
  if (preadv2(file, &(struct iovec){&byte, 1}, 1, 0, RWF_NOWAIT) >= 0 || errno == EAGAIN)
    return true;
#endif
  return fstatfs(file, &system) == 0 && (system.f_type == TMPFS || system.f_type == OVERLAYFS);
}

Moved zero_copy_from_file(int file, int socket, size_t most) {
  struct stat status;
  off_t offset = lseek(file, 0, SEEK_CUR);
  /* Of another user's file that it may not write, a process is told that all is in memory. */
  if (offset < 0 || fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || !is_local(file) ||
      status.st_size > INT64_MAX - FAR_PAST_END ||
      resident_size(file, status.st_size + FAR_PAST_END, 1))
    return (Moved){.is_unavailable = true};
  if (offset >= status.st_size) return (Moved){0};
  uint64_t left = (uint64_t)(status.st_size - offset);
  size_t size = resident_size(file, offset, left < most ? (size_t)left : most);
  if (!size) return (Moved){0};
  sigset_t before;
  sigpipe_hold(&before);
  ssize_t sent = sendfile(socket, file, NULL, size);
  Moved moved = {.size = sent > 0 ? (size_t)sent : 0,
                 .write_error = send_error(socket, sent, size)};
  sigpipe_release(&before, moved.size < size);
  return moved;
}

/* The pipe in between lasts only for the call, so an idle connection holds none. */
Moved zero_copy_from_socket(int source, int socket, size_t most) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) return (Moved){0};
  fcntl(ends[1], F_SETPIPE_SZ, SPLICE_SIZE);
  Moved moved = {.rest_fd = ends[0]};
  sigset_t before;
  sigpipe_hold(&before);
  while (moved.size < most && !moved.rest) {
    size_t size = most - moved.size < SPLICE_SIZE ? most - moved.size : SPLICE_SIZE;
    ssize_t taken = splice(source, NULL, ends[1], NULL, size, SPLICE_F_NONBLOCK);
    if (taken < 0) moved.read_error = connection_error(errno);
    if (taken <= 0) break;
    ssize_t sent = splice(ends[0], NULL, socket, NULL, (size_t)taken, SPLICE_F_NONBLOCK);
    moved.write_error = send_error(socket, sent, (size_t)taken);
    if (sent < 0) sent = 0;
    moved.size += (size_t)sent;
    moved.rest = (size_t)(taken - sent);
  }
  sigpipe_release(&before, moved.rest > 0);
  close(ends[1]);
  if (!moved.rest) close(ends[0]);
  return moved;
}

#else

Moved zero_copy_from_file(int file, int socket, size_t most) {
  (void)file, (void)socket, (void)most;
  return (Moved){.is_unavailable = true};
}

Moved zero_copy_from_socket(int source, int socket, size_t most) {
  (void)source, (void)socket, (void)most;
  return (Moved){.is_unavailable = true};
}

#endif
