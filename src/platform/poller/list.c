/* The descriptor list behind the poll and select back ends. */
#include "platform/poller.h"

#ifndef EVLOOP_POLLER_EPOLL

#include "platform/array.h"
#include "platform/errors.h"
#include "platform/poller/scan.h"
#include "platform/thread.h"

#include <stdlib.h>

typedef struct Place {
  uint32_t index;
  uint16_t tag;
} Place;

struct Poller {
  Waker waker;
  Place *places; /* by descriptor */
  PollEvent *events;
  size_t place_capacity, event_capacity;

  /* Guards the entries' `fd` and `events`, their count, `observer` and `scans`. */
  Mutex mutex;
  ScanEntry *entries; /* the waker is the first */
  size_t count, capacity;
  const Waker *observer; /* set while a thread sleeps on `copy`, until it is recalled */
  unsigned scans;        /* counts the beginnings and ends of such sleeps */
  Condition scan_ended;

  ScanEntry *copy; /* the observing thread's own */
  size_t copy_capacity;
};

static int add_entry(Poller *poller, int fd) {
  if (!scan_accepts(fd, poller->count)) return EPOLLER_LIMIT;
  if (!ARRAY_RESERVE(poller->entries, poller->capacity, poller->count + 1) ||
      !ARRAY_RESERVE(poller->events, poller->event_capacity, poller->count + 1) ||
      !ARRAY_RESERVE(poller->places, poller->place_capacity, (size_t)fd + 1))
    return ENOMEM;
  poller->places[fd].index = (uint32_t)poller->count;
  poller->entries[poller->count++] = (ScanEntry){.fd = fd, .events = POLLIN};
  return 0;
}

static void remove_entry(Poller *poller, int fd) {
  uint32_t index = poller->places[fd].index;
  poller->entries[index] = poller->entries[--poller->count];
  poller->places[poller->entries[index].fd].index = index;
}

int poller_open(Poller **result) {
  Poller *poller = calloc(1, sizeof *poller);
  if (!poller) return ENOMEM;
  poller->waker = WAKER_CLOSED;
  mutex_init(&poller->mutex);
  condition_init(&poller->scan_ended);
  int error = waker_open(&poller->waker);
  if (!error) error = add_entry(poller, poller->waker.read_fd);
  if (error)
    poller_close(poller);
  else
    *result = poller;
  return error;
}

void poller_close(Poller *poller) {
  waker_close(&poller->waker);
  condition_destroy(&poller->scan_ended);
  mutex_destroy(&poller->mutex);
  free(poller->places);
  free(poller->events);
  free(poller->entries);
  free(poller->copy);
  free(poller);
}

/* A sleeping poll keeps its files open, even those that are closed meanwhile. */
static void wait_out_scan(Poller *poller) {
  for (unsigned scans = poller->scans; scans % 2 == 1 && poller->scans == scans;)
    condition_wait(&poller->scan_ended, &poller->mutex, NEVER);
}

int poller_set(Poller *poller, int fd, uint16_t tag, unsigned before, unsigned after) {
  mutex_lock(&poller->mutex);
  int error = before ? 0 : add_entry(poller, fd);
  if (!error && after) {
    poller->places[fd].tag = tag;
    poller->entries[poller->places[fd].index].events = scan_interest(after);
  } else if (!error) {
    remove_entry(poller, fd);
  }
  if (poller->observer) waker_signal(poller->observer);
  poller->observer = NULL;
  if (!after) wait_out_scan(poller);
  mutex_unlock(&poller->mutex);
  return error;
}

int poller_wait(Poller *poller, Nanos deadline, const PollEvent **events) {
  *events = poller->events;
  int found = scan(poller->entries, poller->count, deadline);
  if (found <= 0) return found < 0 && errno != EINTR ? -errno : 0;
  if (poller->entries[0].revents) waker_clear(&poller->waker);
  int count = 0;
  for (size_t i = 1; i < poller->count; i++) {
    const ScanEntry *entry = &poller->entries[i];
    if (entry->revents)
      poller->events[count++] =
          (PollEvent){entry->fd, poller->places[entry->fd].tag, scan_events(entry)};
  }
  return count;
}

int poller_descriptor(const Poller *poller) {
  (void)poller;
  return -1;
}

void poller_set_alarm(Poller *poller, Nanos deadline) { (void)poller, (void)deadline; }

void poller_wake(Poller *poller) { waker_signal(&poller->waker); }

/* Returns the length of the copy, which ends with `observer_waker`; 0 if it cannot be made. */
static size_t begin_observing(Poller *poller, const Waker *observer_waker) {
  size_t count = 0;
  mutex_lock(&poller->mutex);
  if (scan_accepts(observer_waker->read_fd, poller->count) &&
      ARRAY_RESERVE(poller->copy, poller->copy_capacity, poller->count + 1)) {
    for (; count < poller->count; count++)
      poller->copy[count] =
          (ScanEntry){.fd = poller->entries[count].fd, .events = poller->entries[count].events};
    poller->copy[count++] = (ScanEntry){.fd = observer_waker->read_fd, .events = POLLIN};
    poller->observer = observer_waker;
    poller->scans++;
  }
  mutex_unlock(&poller->mutex);
  return count;
}

bool poller_observe(Poller *poller, const Waker *observer_waker, Nanos deadline) {
  size_t count = begin_observing(poller, observer_waker);
  if (count == 0) return true;
  int found = scan(poller->copy, count, deadline);
  mutex_lock(&poller->mutex);
  poller->observer = NULL;
  poller->scans++;
  condition_wake_one(&poller->scan_ended);
  mutex_unlock(&poller->mutex);
  if (found <= 0 || !poller->copy[count - 1].revents) return found != 0;
  waker_clear(observer_waker);
  return found > 1;
}

#endif
