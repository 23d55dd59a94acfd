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

/* The bounds of a stretch. In between, it is four times what was sent of the one before. */
#define MIN_STRETCH ((off_t)1 << 20)
#define MAX_STRETCH ((off_t)16 << 20)
#define MIN_PAGE_SIZE 4096

/* The system may drop pages at any time, so a stretch is not trusted for longer than this. */
#define STRETCH_LIFE (100 * MILLISECOND)

/* Less than the system reads ahead at one go. */
#define PROBE_STEP ((off_t)64 << 10)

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

/* Where the first byte from `start` on is that is not in memory, or else `end`. */
static off_t mapped_end(int file, off_t start, off_t end) {
  off_t page = sysconf(_SC_PAGESIZE), base = start - start % page, found = base;
  size_t length = (size_t)(end - base);
  void *map = mmap(NULL, length, PROT_NONE, MAP_SHARED, file, base);
  if (map == MAP_FAILED) return start;
  unsigned char pages[MAX_STRETCH / MIN_PAGE_SIZE + 1];
  if (mincore(map, length, pages) == 0)
    for (size_t i = 0; found < end && pages[i] & 1; i++) found += page;
  munmap(map, length);
  return found < start ? start : found < end ? found : end;
}

/* Reads a byte without waiting. Gives 1, or 0 past the end, or a negated errno value. */
static ssize_t probe(int file, off_t offset) {
#ifdef RWF_NOWAIT
  char byte;
  ssize_t count = preadv2(file, &(struct iovec){&byte, 1}, 1, offset, RWF_NOWAIT);
  return count < 0 ? -errno : count;
#else
  (void)file, (void)offset;
  return -EOPNOTSUPP;
#endif
}

/* Like mapped_end, but by samples, so it can miss a gap that is shorter than a step. */
static off_t probed_end(int file, off_t start, off_t end) {
  off_t found = start;
  for (off_t at = start; found < end && probe(file, at) == 1;) {
    found = at + 1;
    at = end - found > PROBE_STEP ? at + PROBE_STEP : end - 1;
  }
  return found;
}

static bool is_tmpfs_or_overlay(int file) {
  struct statfs system;
  return fstatfs(file, &system) == 0 && (system.f_type == TMPFS || system.f_type == OVERLAYFS);
}

/* Finds the stretch that begins at `start`. Returns false if there is no way to tell. */
static bool find_stretch(int file, off_t start, Stretch *stretch) {
  struct stat status;
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_size > INT64_MAX - 2 * FAR_PAST_END)
    return false;
  /* A network's file system may ask its server even about pages that are in memory. It refuses
   * reads that must not wait, but so do two local ones. */
  ssize_t probed = probe(file, start);
  bool can_probe = probed >= 0 || probed == -EAGAIN;
  if (!can_probe && !is_tmpfs_or_overlay(file)) return false;
  /* Of another user's file that it may not write, a process is told that all is in memory. */
  off_t far = status.st_size + FAR_PAST_END;
  bool can_map = mapped_end(file, far, far + 1) == far;
  if (!can_map && !can_probe) return false;

  off_t sent = stretch->end ? start - stretch->start : 0;
  off_t size = sent < MIN_STRETCH / 4   ? MIN_STRETCH
               : sent < MAX_STRETCH / 4 ? sent * 4
                                        : MAX_STRETCH;
  off_t end = status.st_size - start > size ? start + size : status.st_size;
  end = end <= start ? start
        : can_map    ? mapped_end(file, start, end)
                     : probed_end(file, start, end);
  *stretch = (Stretch){.start = start, .end = end, .good_until = clock_now() + STRETCH_LIFE};
  return true;
}

Moved zero_copy_from_file(int file, int socket, size_t most, Stretch *stretch) {
  off_t offset = lseek(file, 0, SEEK_CUR);
  /* The last of a stretch is not worth a call of its own. */
  bool is_known = offset >= stretch->start && stretch->end - offset >= MIN_STRETCH / 4 &&
                  clock_now() < stretch->good_until;
  if (offset < 0 || (!is_known && !find_stretch(file, offset, stretch)))
    return (Moved){.is_unavailable = true};
  size_t left = (size_t)(stretch->end - offset), size = left < most ? left : most;
  if (!size) return (Moved){0};
  sigset_t before;
  sigpipe_block(&before);
  ssize_t sent = sendfile(socket, file, NULL, size);
  Moved moved = {.size = sent > 0 ? (size_t)sent : 0,
                 .is_full = sent > 0 ? (size_t)sent < size : sent < 0 && errno == EAGAIN};
  moved.write_error = send_error(socket, sent, size);
  sigpipe_unblock(&before, moved.size < size);
  return moved;
}

/* The pipe in between lasts only for the call, so an idle connection holds none. */
Moved zero_copy_from_socket(int source, int socket, size_t most) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) return (Moved){0};
  fcntl(ends[1], F_SETPIPE_SZ, SPLICE_SIZE);
  Moved moved = {.rest_fd = ends[0]};
  sigset_t before;
  sigpipe_block(&before);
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
  sigpipe_unblock(&before, moved.rest > 0);
  close(ends[1]);
  if (!moved.rest) close(ends[0]);
  return moved;
}

#else

Moved zero_copy_from_file(int file, int socket, size_t most, Stretch *stretch) {
  (void)file, (void)socket, (void)most, (void)stretch;
  return (Moved){.is_unavailable = true};
}

Moved zero_copy_from_socket(int source, int socket, size_t most) {
  (void)source, (void)socket, (void)most;
  return (Moved){.is_unavailable = true};
}

#endif
