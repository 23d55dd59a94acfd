#include "platform/descriptor.h"

#if !IS_WINDOWS

#include "platform/poller/scan.h"
#include "platform/posix/sigpipe.h"
#include "platform/posix/vectors.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

int descriptor_of_file(FILE *file) { return fileno(file); }

bool descriptor_same_file(int one, int other) {
  struct stat a, b;
  return fstat(one, &a) == 0 && fstat(other, &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

unsigned descriptor_probe(int fd, unsigned interest, Nanos deadline) {
  if (fd < 0) return IO_BROKEN;
  ScanEntry entry = {.fd = fd, .events = scan_interest(interest)};
  int found;
  do found = scan_any(&entry, 1, deadline);
  while (found < 0 && errno == EINTR);
  return found > 0 ? scan_events(&entry) & (interest | IO_BROKEN) : 0;
}

Transfer descriptor_read(int fd, char *buffer, size_t size) {
  ssize_t count;
  do count = read(fd, buffer, size < MAX_TRANSFER ? size : MAX_TRANSFER);
  while (count < 0 && errno == EINTR);
  return count < 0 ? -errno : count;
}

typedef ssize_t Writer(int fd, const struct iovec *vectors, int count);

static Transfer write_without_sigpipe(Writer *writer, int fd, const Slice *slices, int count) {
  struct iovec vectors[MAX_SLICES];
  vectors_fill(vectors, slices, count);
  sigset_t before;
  sigpipe_block(&before);
  ssize_t written;
  do written = writer(fd, vectors, count);
  while (written < 0 && errno == EINTR);
  Transfer result = written < 0 ? -errno : written;
  sigpipe_unblock(&before, result != (Transfer)slices_size(slices, count) && result != -EAGAIN);
  return result;
}

#ifdef __APPLE__

/* macOS sends SIGPIPE to the process, so it is not enough for the writer to block it. The flag is
 * set only for the call, as other processes may share it. */
static ssize_t write_plainly(int fd, const struct iovec *vectors, int count) {
  bool signals = fcntl(fd, F_GETNOSIGPIPE) == 0;
  if (signals) fcntl(fd, F_SETNOSIGPIPE, 1);
  ssize_t written = writev(fd, vectors, count);
  int error = errno;
  if (signals) fcntl(fd, F_SETNOSIGPIPE, 0);
  errno = error;
  return written;
}

#else
#define write_plainly writev
#endif

Transfer descriptor_write(int fd, const Slice *slices, int count) {
  return write_without_sigpipe(write_plainly, fd, slices, count);
}

#if HAS_LINUX && defined(RWF_NOWAIT)

Transfer descriptor_try_read(int fd, char *buffer, size_t size) {
  ssize_t count = preadv2(fd, &(struct iovec){buffer, size}, 1, -1, RWF_NOWAIT);
  return count < 0 ? -errno : count;
}

static ssize_t write_without_waiting(int fd, const struct iovec *vectors, int count) {
  return pwritev2(fd, vectors, count, -1, RWF_NOWAIT);
}

#else

Transfer descriptor_try_read(int fd, char *buffer, size_t size) {
  (void)fd, (void)buffer, (void)size;
  return -ENOTSUP;
}

static ssize_t write_without_waiting(int fd, const struct iovec *vectors, int count) {
  (void)fd, (void)vectors, (void)count;
  errno = ENOTSUP;
  return -1;
}

#endif

/* In both of these, a try that fails is left to the way that every system has. */

Transfer shared_pipe_read(int fd, char *buffer, size_t size) {
  Transfer count = descriptor_try_read(fd, buffer, size);
  if (count >= 0 || count == -EAGAIN) return count;
  return descriptor_probe(fd, IO_READ, AT_ONCE) ? descriptor_read(fd, buffer, size) : -EAGAIN;
}

Transfer shared_pipe_write(int fd, const Slice *slices, int count) {
  Transfer written = write_without_sigpipe(write_without_waiting, fd, slices, count);
  if (written >= 0 || written == -EAGAIN) return written;
  /* A pipe that is writable takes this much without blocking. */
  Slice part = {slices->data, slices->size < PIPE_BUF ? slices->size : PIPE_BUF};
  return descriptor_probe(fd, IO_WRITE, AT_ONCE) ? descriptor_write(fd, &part, 1) : -EAGAIN;
}

int descriptor_close(int fd) { return close(fd) == 0 || errno == EINTR ? 0 : errno; }

int descriptor_unblock(int fd) {
#ifdef F_SETNOSIGPIPE
  fcntl(fd, F_SETNOSIGPIPE, 1); /* macOS gives the signal to any thread, not just to the writer */
#endif
  return fcntl(fd, F_SETFL, O_NONBLOCK) == 0 ? 0 : errno;
}

int pipe_open(int fds[2]) {
#if HAS_LINUX
  return pipe2(fds, O_CLOEXEC) == 0 ? 0 : errno;
#else
  if (pipe(fds) != 0) return errno;
  fcntl(fds[0], F_SETFD, FD_CLOEXEC);
  fcntl(fds[1], F_SETFD, FD_CLOEXEC);
  return 0;
#endif
}

int pipe_open_unblocked(int fds[2]) {
#if HAS_LINUX
  return pipe2(fds, O_CLOEXEC | O_NONBLOCK) == 0 ? 0 : errno;
#else
  int error = pipe_open(fds);
  if (error) return error;
  descriptor_unblock(fds[0]);
  descriptor_unblock(fds[1]);
  return 0;
#endif
}

/* The name of a pseudo-terminal's master is that of the device which makes new ones. */
static int reopen_terminal(int standard) {
  char path[PATH_MAX];
  if (ttyname_r(standard, path, sizeof path) != 0 || strstr(path, "/ptm")) return -1;
  return open(path, (standard == 0 ? O_RDONLY : O_WRONLY) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

int descriptor_open_standard(int standard, int *fd, DescriptorType *type) {
  struct stat status;
  if (fstat(standard, &status) != 0) return errno;
  bool terminal = isatty(standard);
  *type = TYPE_TERMINAL;
  if (terminal && (*fd = reopen_terminal(standard)) >= 0) return 0;
  /* After su, a terminal may be ours to use but not to open. It is then polled as a pipe is. */
  *type = terminal                   ? TYPE_SHARED_TERMINAL
          : S_ISFIFO(status.st_mode) ? TYPE_PIPE
          : S_ISSOCK(status.st_mode) ? TYPE_SOCKET
                                     : TYPE_FILE;
  *fd = fcntl(standard, F_DUPFD_CLOEXEC, 3);
  return *fd < 0 ? errno : 0;
}

#endif
