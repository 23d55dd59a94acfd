/* poll and select both look through a whole list of descriptors on each call. list.c keeps
 * that list; the back end supplies the look. */
#ifndef EVLOOP_PLATFORM_POLLER_SCAN_H
#define EVLOOP_PLATFORM_POLLER_SCAN_H

#include "platform/poller.h"

#if IS_WINDOWS
#include "platform/windows/system.h"
typedef struct ScanEntry {
  int fd;
  short events, revents;
} ScanEntry;
#else
#include <poll.h>
typedef struct pollfd ScanEntry;
#endif

BEGIN_INTERNAL

static inline short scan_interest(unsigned interest) {
  return (short)((interest & IO_READ ? POLLIN : 0) | (interest & IO_WRITE ? POLLOUT : 0));
}

static inline uint16_t scan_events(const ScanEntry *entry) {
  int found = entry->revents, failed = POLLERR | POLLHUP;
  return (found & (POLLIN | failed) ? IO_READ : 0) | (found & (POLLOUT | failed) ? IO_WRITE : 0) |
         (found & POLLNVAL ? IO_BROKEN : 0);
}

/* Whether a list of `count` entries can take this descriptor too. */
bool scan_accepts(int fd, size_t count);

/* As poll(), with a deadline, for any number of descriptors of any kind. Not on Windows. */
int scan_any(ScanEntry *entries, size_t count, Nanos deadline);

/* The same by the back end's own call, for descriptors that it accepts. */
int scan(ScanEntry *entries, size_t count, Nanos deadline);

END_INTERNAL

#endif
