#include "platform/input_wait.h"

#if HAS_THREADS

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

static void *poll_input(void *argument) {
  const InputWait *wait = argument;
  struct pollfd entries[] = {{.fd = wait->fd, .events = POLLIN},
                             {.fd = wait->poller, .events = POLLIN}};
  while (poll(entries, COUNT_OF(entries), -1) < 0 && errno == EINTR) continue;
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

#endif
