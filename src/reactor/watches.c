#include "reactor/watches.h"

#include "platform/array.h"

#include <errno.h>
#include <stdlib.h>

typedef struct WatchSlot {
  List watches;
  int readers, writers, foreign; /* how many of them want something, and are of each sort */
  uint8_t polled;                /* the interest that the poller has */
  uint16_t tag; /* tells this file's events from those of an earlier one with its number */
} WatchSlot;

static unsigned interest_of(const WatchSlot *slot) {
  return (slot->readers ? IO_READ : 0) | (slot->writers ? IO_WRITE : 0) |
         (slot->foreign ? IO_ONCE : 0);
}

static void count(WatchSlot *slot, const Watch *watch, int change) {
  if (watch->wanted & IO_READ) slot->readers += change;
  if (watch->wanted & IO_WRITE) slot->writers += change;
  if (watch->wanted && watch->foreign) slot->foreign += change;
}

static void set_wanted(Watches *watches, Watch *watch, unsigned wanted) {
  count(&watches->slots[watch->fd], watch, -1);
  watch->wanted = (uint8_t)wanted;
  count(&watches->slots[watch->fd], watch, 1);
}

static int tell_poller(Watches *watches, int fd, unsigned interest) {
  WatchSlot *slot = &watches->slots[fd];
  if (!slot->polled && !interest) return 0;
  int error = poller_set(watches->poller, fd, slot->tag, slot->polled, interest);
  if (error && interest) return error;
  watches->polled += (size_t)(interest != 0) - (slot->polled != 0);
  slot->polled = (uint8_t)interest;
  if (!interest) slot->tag++;
  return 0;
}

static void queue(Watches *watches, Watch *watch, unsigned events) {
  watch->found |= events;
  if (watch->foreign || events & IO_BROKEN) set_wanted(watches, watch, 0);
  if (!link_in_use(&watch->queued)) list_append(&watches->ready, &watch->queued);
}

/* The file behind the number is gone. */
static void break_slot(Watches *watches, int fd) {
  LIST_EACH(link, watches->slots[fd].watches) {
    Watch *watch = CONTAINER_OF(link, Watch, sharing);
    if (watch->wanted) queue(watches, watch, IO_BROKEN);
  }
  tell_poller(watches, fd, 0);
}

static void renew(Watches *watches, int fd) {
  if (tell_poller(watches, fd, interest_of(&watches->slots[fd]))) break_slot(watches, fd);
}

static bool attach(Watches *watches, Watch *watch) {
  size_t known = watches->capacity;
  if (!ARRAY_RESERVE(watches->slots, watches->capacity, (size_t)watch->fd + 1)) return false;
  while (known < watches->capacity) watches->slots[known++] = (WatchSlot){0};
  WatchSlot *slot = &watches->slots[watch->fd];
  if (slot->polled & IO_ONCE) renew(watches, watch->fd);
  list_append(&slot->watches, &watch->sharing);
  watches->foreign += watch->foreign;
  return true;
}

void watch_claim(Watches *watches, Watch *watch) { attach(watches, watch); }

bool watches_own(const Watches *watches, int fd) {
  if ((size_t)fd >= watches->capacity) return false;
  LIST_EACH(link, watches->slots[fd].watches) {
    if (!CONTAINER_OF(link, Watch, sharing)->foreign) return true;
  }
  return false;
}

int watch_set(Watches *watches, Watch *watch, unsigned wanted) {
  if (!link_in_use(&watch->sharing) && !attach(watches, watch)) return ENOMEM;
  WatchSlot *slot = &watches->slots[watch->fd];
  set_wanted(watches, watch, wanted);
  if (!watch->foreign && !(wanted & ~slot->polled)) return 0;
  int error = tell_poller(watches, watch->fd, interest_of(slot));
  if (error) set_wanted(watches, watch, 0);
  return error;
}

void watch_forget(Watches *watches, Watch *watch) {
  if (!link_in_use(&watch->sharing)) return;
  list_remove(&watches->slots[watch->fd].watches, &watch->sharing);
  list_discard(&watches->ready, &watch->queued);
  watches->foreign -= watch->foreign;
  set_wanted(watches, watch, 0);
  watch->found = 0;
}

void watch_stop(Watches *watches, Watch *watch) {
  if (!link_in_use(&watch->sharing)) return;
  watch_forget(watches, watch);
  const WatchSlot *slot = &watches->slots[watch->fd];
  if (interest_of(slot) != slot->polled) renew(watches, watch->fd);
}

static void dispatch(Watches *watches, PollEvent event) {
  WatchSlot *slot = &watches->slots[event.fd];
  if (event.tag != slot->tag) return;
  if (event.events & IO_BROKEN) {
    break_slot(watches, event.fd);
    return;
  }
  unsigned unwanted = event.events & slot->polled;
  LIST_EACH(link, slot->watches) {
    Watch *watch = CONTAINER_OF(link, Watch, sharing);
    unwanted &= ~(unsigned)watch->wanted;
    if (watch->wanted & event.events) queue(watches, watch, watch->wanted & event.events);
  }
  if (unwanted || slot->polled & IO_ONCE) renew(watches, event.fd);
}

void watches_dispatch(Watches *watches, const PollEvent *events, int count) {
  for (int i = 0; i < count; i++) dispatch(watches, events[i]);
}

Watch *watches_take_ready(Watches *watches, unsigned *events) {
  Link *link = list_pop(&watches->ready);
  if (!link) return NULL;
  Watch *watch = CONTAINER_OF(link, Watch, queued);
  *events = watch->found;
  if (*events & IO_BROKEN) watch->error = EBADF;
  watch->found = 0;
  return watch;
}

void watches_audit(Watches *watches) {
  for (size_t fd = 0; fd < watches->capacity; fd++)
    if (watches->slots[fd].polled & IO_ONCE) renew(watches, (int)fd);
}

void watches_move(Watches *watches, Poller *poller) {
  watches->poller = poller;
  watches->polled = 0;
  for (size_t fd = 0; fd < watches->capacity; fd++) {
    watches->slots[fd].polled = 0;
    renew(watches, (int)fd);
  }
}

void watches_free(Watches *watches) {
  free(watches->slots);
  *watches = (Watches){0};
}
