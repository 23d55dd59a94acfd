#include "platform/poller.h"

#if !IS_WINDOWS

#include "platform/descriptor.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#if HAS_LINUX
#include <sys/eventfd.h>

int waker_open(Waker *waker) {
  waker->read_fd = waker->write_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  return waker->read_fd < 0 ? errno : 0;
}
#else
int waker_open(Waker *waker) {
  int fds[2];
  int error = pipe_open_unblocked(fds);
  if (error) return error;
  *waker = (Waker){fds[0], fds[1]};
  return 0;
}
#endif

void waker_close(Waker *waker) {
  if (waker->read_fd >= 0) close(waker->read_fd);
  if (waker->write_fd != waker->read_fd) close(waker->write_fd);
  *waker = WAKER_CLOSED;
}

void waker_signal(const Waker *waker) {
  uint64_t one = 1;
  /* It fails only when the descriptor is full, and so is readable already. */
  (void)!write(waker->write_fd, &one, sizeof one);
}

void waker_clear(const Waker *waker) {
  char signals[512];
  while (read(waker->read_fd, signals, sizeof signals) == sizeof signals) continue;
}

bool waker_wait(const Waker *waker) {
  struct pollfd entry = {.fd = waker->read_fd, .events = POLLIN};
  if (poll(&entry, 1, -1) < 0) return false;
  waker_clear(waker);
  return true;
}

#endif
