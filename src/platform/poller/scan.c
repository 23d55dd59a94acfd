/* The poll and select back ends. */
#include "platform/poller/scan.h"

#ifdef EVLOOP_POLLER_POLL

const char poller_name[] = "poll";

bool scan_accepts(int fd, size_t count) {
  (void)fd, (void)count;
  return true;
}

int scan(ScanEntry *entries, size_t count, Nanos deadline) {
  return poll(entries, (nfds_t)count, clock_left_ms(deadline));
}

#elif defined(EVLOOP_POLLER_SELECT) && !IS_WINDOWS

#include <errno.h>
#include <fcntl.h>
#include <sys/select.h>

/* POSIX lets select refuse a time-out of more than 31 days. */
#define LONGEST_SLEEP (86400 * SECOND)

const char poller_name[] = "select";

bool scan_accepts(int fd, size_t count) {
  (void)count;
  return fd < FD_SETSIZE;
}

/* select only says that some descriptor is closed. */
static int find_closed(ScanEntry *entries, size_t count) {
  int found = 0;
  for (size_t i = 0; i < count; i++) {
    entries[i].revents = fcntl(entries[i].fd, F_GETFD) < 0 ? POLLNVAL : 0;
    found += entries[i].revents != 0;
  }
  return found;
}

int scan(ScanEntry *entries, size_t count, Nanos deadline) {
  fd_set readable, writable;
  FD_ZERO(&readable);
  FD_ZERO(&writable);
  int highest = -1;
  for (size_t i = 0; i < count; i++) {
    if (entries[i].events & POLLIN) FD_SET(entries[i].fd, &readable);
    if (entries[i].events & POLLOUT) FD_SET(entries[i].fd, &writable);
    if (entries[i].fd > highest) highest = entries[i].fd;
  }
  struct timespec left = clock_timespec(earlier(clock_left(deadline), LONGEST_SLEEP));
  int found = pselect(highest + 1, &readable, &writable, NULL, &left, NULL);
  if (found < 0) return errno == EBADF ? find_closed(entries, count) : found;
  for (size_t i = 0; i < count; i++)
    entries[i].revents = (short)((FD_ISSET(entries[i].fd, &readable) ? POLLIN : 0) |
                                 (FD_ISSET(entries[i].fd, &writable) ? POLLOUT : 0));
  return found;
}

#endif
