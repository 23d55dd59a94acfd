/* The select back end on Windows, where it takes only sockets. */
#include "platform/poller.h"

#if IS_WINDOWS

#include "platform/descriptor.h"
#include "platform/poller/scan.h"

#include <stdlib.h>

/* Ctrl-C runs its handler on another thread, and does not end a select. */
#define LONGEST_SLEEP_MS 250

const char poller_name[] = "select";

bool scan_accepts(int fd, size_t count) {
  (void)fd;
  return count < FD_SETSIZE;
}

/* A set is an array, which FD_SET and FD_ISSET would look through for every socket. */

static void add(fd_set *set, int fd) { set->fd_array[set->fd_count++] = (SOCKET)fd; }

static int compare(const void *a, const void *b) {
  SOCKET left = *(const SOCKET *)a, right = *(const SOCKET *)b;
  return (left > right) - (left < right);
}

static void sort(fd_set *set) { qsort(set->fd_array, set->fd_count, sizeof(SOCKET), compare); }

static bool contains(const fd_set *sorted, int fd) {
  return bsearch(&(SOCKET){fd}, sorted->fd_array, sorted->fd_count, sizeof(SOCKET), compare);
}

/* select only says that something is not an open socket. */
static int find_closed(ScanEntry *entries, size_t count) {
  int found = 0;
  for (size_t i = 0; i < count; i++) {
    int type, size = sizeof type;
    bool closed = getsockopt(entries[i].fd, SOL_SOCKET, SO_TYPE, (char *)&type, &size) != 0;
    entries[i].revents = closed ? POLLNVAL : 0;
    found += closed;
  }
  return found;
}

int scan(ScanEntry *entries, size_t count, Nanos deadline) {
  fd_set readable, writable, failed; /* a connect that fails shows only in the last */
  readable.fd_count = writable.fd_count = failed.fd_count = 0;
  for (size_t i = 0; i < count; i++) {
    if (entries[i].events & POLLIN) add(&readable, entries[i].fd);
    if (entries[i].events & POLLOUT) add(&writable, entries[i].fd);
    if (entries[i].events & POLLOUT) add(&failed, entries[i].fd);
  }
  int ms = clock_left_ms(deadline);
  struct timeval left = {.tv_usec =
                             1000 * (ms < 0 || ms > LONGEST_SLEEP_MS ? LONGEST_SLEEP_MS : ms)};
  int found = select(0, &readable, &writable, &failed, &left);
  if (found < 0) return find_closed(entries, count);
  if (found == 0) return 0;
  sort(&readable), sort(&writable), sort(&failed);
  for (size_t i = 0; i < count; i++)
    entries[i].revents = (short)((contains(&readable, entries[i].fd) ? POLLIN : 0) |
                                 (contains(&writable, entries[i].fd) ? POLLOUT : 0) |
                                 (contains(&failed, entries[i].fd) ? POLLERR : 0));
  return found;
}

unsigned descriptor_probe(int fd, unsigned interest, Nanos deadline) {
  if (fd < 0) return IO_BROKEN;
  ScanEntry entry = {.fd = fd, .events = scan_interest(interest)};
  int found;
  do found = scan(&entry, 1, deadline);
  while (found == 0 && clock_left(deadline) > 0);
  return found > 0 ? scan_events(&entry) & (interest | IO_BROKEN) : 0;
}

#endif
