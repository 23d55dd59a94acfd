/* The poll and select back ends. */
#include "platform/poller/scan.h"

#if !IS_WINDOWS

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/select.h>

/* POSIX lets select refuse a time-out of more than 31 days. */
#define LONGEST_SLEEP (SECOND * 86400 * 31)

static bool is_closed(int fd) { return fd >= 0 && fcntl(fd, F_GETFD) < 0; }

/* select only says that some descriptor is closed. */
static int find_closed(ScanEntry *entries, size_t count) {
  int found = 0;
  for (size_t i = 0; i < count; i++) {
    entries[i].revents = is_closed(entries[i].fd) ? POLLNVAL : 0;
    found += entries[i].revents != 0;
  }
  return found;
}

/* The system takes an array of sets as one long set. */
static void add_to(fd_set *sets, int fd) { FD_SET(fd % FD_SETSIZE, &sets[fd / FD_SETSIZE]); }

static bool is_in(fd_set *sets, int fd) {
  return fd >= 0 && FD_ISSET(fd % FD_SETSIZE, &sets[fd / FD_SETSIZE]);
}

static int select_with(ScanEntry *entries, size_t count, Nanos deadline, int highest,
                       fd_set *readable, fd_set *writable) {
  for (size_t i = 0; i < count; i++) {
    if (entries[i].fd < 0) continue;
    if (entries[i].events & POLLIN) add_to(readable, entries[i].fd);
    if (entries[i].events & POLLOUT) add_to(writable, entries[i].fd);
  }
  struct timespec left = clock_timespec(earlier(clock_left(deadline), LONGEST_SLEEP));
  if (pselect(highest + 1, readable, writable, NULL, deadline == NEVER ? NULL : &left, NULL) < 0)
    return errno == EBADF ? find_closed(entries, count) : -1;
  int found = 0;
  for (size_t i = 0; i < count; i++) {
    entries[i].revents = (short)((is_in(readable, entries[i].fd) ? POLLIN : 0) |
                                 (is_in(writable, entries[i].fd) ? POLLOUT : 0));
    found += entries[i].revents != 0;
  }
  return found;
}

static int scan_by_select(ScanEntry *entries, size_t count, Nanos deadline) {
  int highest = -1;
  for (size_t i = 0; i < count; i++)
    if (entries[i].fd > highest) highest = entries[i].fd;
  /* select ignores the numbers past the end of the process's table. */
  if (is_closed(highest)) return find_closed(entries, count);
  size_t length = highest < FD_SETSIZE ? 1 : (size_t)highest / FD_SETSIZE + 1;
  fd_set few[2] = {0}, *sets = length == 1 ? few : calloc(2 * length, sizeof *sets);
  if (!sets) return -1;
  int found = select_with(entries, count, deadline, highest, sets, sets + length), error = errno;
  if (sets != few) free(sets);
  errno = error;
  return found;
}

int scan_any(ScanEntry *entries, size_t count, Nanos deadline) {
  return HAS_FULL_POLL ? poll(entries, (nfds_t)count, clock_left_ms(deadline))
                       : scan_by_select(entries, count, deadline);
}

#ifdef EVLOOP_POLLER_POLL

const char poller_name[] = "poll";

bool scan_accepts(int fd, size_t count) {
  (void)fd, (void)count;
  return true;
}

int scan(ScanEntry *entries, size_t count, Nanos deadline) {
  return scan_any(entries, count, deadline);
}

#elif defined(EVLOOP_POLLER_SELECT)

const char poller_name[] = "select";

/* POSIX promises no more. */
bool scan_accepts(int fd, size_t count) {
  (void)count;
  return fd < FD_SETSIZE;
}

int scan(ScanEntry *entries, size_t count, Nanos deadline) {
  return scan_by_select(entries, count, deadline);
}

#endif

#endif
