/* The poll back end. */
#include "platform/poller.h"

#ifdef EVLOOP_POLLER_POLL

#include "platform/poller/scan.h"

const char poller_name[] = "poll";

bool scan_accepts(int fd, size_t count) {
  (void)fd, (void)count;
  return true;
}

int scan(ScanEntry *entries, size_t count, Nanos deadline) {
  return poll(entries, (nfds_t)count, clock_left_ms(deadline));
}

#endif
