#include "platform/stdio_input.h"

#if !IS_WINDOWS

#include "platform/poller/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <termios.h>
#include <unistd.h>

/* Each C library has its own way to tell the state of a FILE. */
#if defined(__linux__)

#include <stdio_ext.h>

static bool is_readable(FILE *file) { return __freadable(file); }
static bool has_output(FILE *file) { return __fpending(file) > 0; }

#ifdef __GLIBC__

enum { GLIBC_UNBUFFERED = 0x2, GLIBC_IN_BACKUP = 0x100 };

static size_t buffered(FILE *file) {
  ptrdiff_t behind_ungetc =
      file->_flags & GLIBC_IN_BACKUP ? file->_IO_save_end - file->_IO_save_base : 0;
  return (size_t)(file->_IO_read_end - file->_IO_read_ptr + behind_ungetc);
}

/* A terminal becomes line-buffered when its first use gives it a buffer. */
static bool is_line_buffered(FILE *file) {
  return __flbf(file) || (!__fbufsize(file) && isatty(fileno(file)));
}

static bool flushes_stdout(FILE *file) {
  return __flbf(stdout) && (file->_flags & GLIBC_UNBUFFERED || is_line_buffered(file));
}

#else

static size_t buffered(FILE *file) { return __freadahead(file); }
static bool flushes_stdout(FILE *file) { return (void)file, false; }

#endif

#elif defined(__APPLE__) || defined(__FreeBSD__) || defined(__NetBSD__)

static bool is_readable(FILE *file) { return file->_flags & (__SRD | __SRW); }
static bool has_output(FILE *file) { return file->_flags & __SWR; }
static size_t buffered(FILE *file) { return file->_r > 0 ? (size_t)file->_r : 0; }

static bool flushes_stdout(FILE *file) {
  return stdout->_flags & __SLBF &&
         (file->_flags & (__SLBF | __SNBF) || (!file->_bf._base && isatty(fileno(file))));
}

#else

static bool is_readable(FILE *file) { return (void)file, false; }
static bool has_output(FILE *file) { return (void)file, false; }
static size_t buffered(FILE *file) { return (void)file, SIZE_MAX; }
static bool flushes_stdout(FILE *file) { return (void)file, false; }

#endif

bool stdio_can_block(FILE *file) {
  int fd = fileno(file);
  struct stat status;
  if (fd < 0 || fstat(fd, &status) != 0) return false;
  return S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) ||
         (S_ISCHR(status.st_mode) && isatty(fd));
}

size_t stdio_available(FILE *file) {
  size_t count = buffered(file);
  if (count) return count;
  if (feof(file)) return 1;
  struct pollfd entry = {.fd = fileno(file), .events = POLLIN};
  int queued = 0;
  if (ioctl(entry.fd, FIONREAD, &queued) == 0 && queued > 0) return (size_t)queued;
  return scan_any(&entry, 1, AT_ONCE) > 0;
}

/* A terminal's read may have a time limit, and it stops a process that is in the background. */
static bool terminal_waits(int fd) {
  struct termios mode;
  if (tcgetattr(fd, &mode) != 0) return true;
  pid_t foreground = tcgetpgrp(fd);
  return (mode.c_lflag & ICANON || mode.c_cc[VMIN] > 0) &&
         (foreground <= 0 || foreground == getpgrp());
}

static bool socket_waits(int fd) {
  struct timeval limit;
  socklen_t size = sizeof limit;
  return getsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, &size) != 0 ||
         (!limit.tv_sec && !limit.tv_usec);
}

bool stdio_prepare_to_wait(FILE *file) {
  int fd = fileno(file), flags = fcntl(fd, F_GETFL);
  if (!is_readable(file) || flags & O_NONBLOCK || (flags & O_ACCMODE) == O_WRONLY) return false;
  if (!terminal_waits(fd) || !socket_waits(fd)) return false;
  if (flushes_stdout(file)) fflush(stdout);
  return !has_output(file) || fflush(file) == 0;
}

size_t stdio_read_line(FILE *file, char *buffer, size_t size) {
  size_t count = 0;
  flockfile(file);
  for (int byte = 0; count < size && byte != '\n' && (byte = getc_unlocked(file)) != EOF;)
    buffer[count++] = (char)byte;
  funlockfile(file);
  return count;
}

/* Some C libraries drop the input of a pipe when it is flushed, and some never seek back. */
int stdio_empty_buffer(FILE *file) {
  bool has_input = buffered(file) > 0 && buffered(file) != SIZE_MAX;
  if (has_input && lseek(fileno(file), 0, SEEK_CUR) < 0) return EBUSY;
  if (fflush(file) != 0 && errno != EBADF) return errno;
  return has_input && buffered(file) > 0 ? EBUSY : 0;
}

void stdio_close_on_exec(FILE *file) { fcntl(fileno(file), F_SETFD, FD_CLOEXEC); }

#else

#pragma GCC diagnostic ignored "-Wunused-parameter"

bool stdio_can_block(FILE *file) { return false; }
size_t stdio_available(FILE *file) { return SIZE_MAX; }
bool stdio_prepare_to_wait(FILE *file) { return false; }
size_t stdio_read_line(FILE *file, char *buffer, size_t size) { return 0; }
void stdio_close_on_exec(FILE *file) {}
int stdio_empty_buffer(FILE *file) { return 0; }

#endif

#if HAS_LOOP_THREAD

static void *poll_input(void *argument) {
  const InputWait *wait = argument;
  struct pollfd entries[] = {{.fd = wait->fd, .events = POLLIN},
                             {.fd = wait->poller, .events = POLLIN}};
  while (scan_any(entries, COUNT_OF(entries), NEVER) < 0 && errno == EINTR) continue;
  shutdown(wait->poller, SHUT_WR);
  return NULL;
}

static void close_pair(const InputWait *wait) {
  close(wait->sleeper);
  close(wait->poller);
}

bool input_wait_begin(InputWait *wait, int fd) {
  int pair[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) != 0) return false;
  fcntl(pair[0], F_SETFD, FD_CLOEXEC);
  fcntl(pair[1], F_SETFD, FD_CLOEXEC);
  *wait = (InputWait){.fd = fd, .sleeper = pair[0], .poller = pair[1]};
  if (thread_start(&wait->thread, poll_input, wait, NULL) == 0) return true;
  close_pair(wait);
  return false;
}

bool input_wait_sleep(InputWait *wait) {
  char byte;
  return read(wait->sleeper, &byte, 1) >= 0 || errno != EINTR;
}

void input_wait_cancel(InputWait *wait) {
  if (wait->cancelled) return;
  wait->cancelled = true;
  shutdown(wait->sleeper, SHUT_WR);
  thread_join(wait->thread);
}

void input_wait_end(InputWait *wait) {
  input_wait_cancel(wait);
  close_pair(wait);
}

#else

#pragma GCC diagnostic ignored "-Wunused-parameter"

bool input_wait_begin(InputWait *wait, int fd) { return false; }
bool input_wait_sleep(InputWait *wait) { return true; }
void input_wait_cancel(InputWait *wait) {}
void input_wait_end(InputWait *wait) {}
void line_editor_attach(KeyWaiter *waiter, void *owner, const _Atomic uintptr_t *thread) {}
void line_editor_detach(const void *owner) {}

#endif
