/* Descriptor waits. A watch says what its owner wants of one descriptor, and several may share it.
 * The poller is told of more interest at once, but of less only when an event comes that nobody
 * wants, so a stream that waits over and over makes no system call for it.
 *
 * A *foreign* descriptor belongs to somebody who may close it at any time. Its watch fires once,
 * and the poller always knows the exact interest. */
#ifndef EVLOOP_REACTOR_WATCHES_H
#define EVLOOP_REACTOR_WATCHES_H

#include "platform/list.h"
#include "platform/poller.h"

BEGIN_INTERNAL

struct Loop;

typedef struct Watch {
  int fd;
  bool foreign;
  void (*fire)(struct Loop *loop, struct Watch *watch, unsigned events);

  int error; /* not 0 once the poller has refused the descriptor, or found it closed */
  uint8_t wanted, found;
  Link sharing; /* among the descriptor's watches */
  Link queued;  /* among those with something `found` */
} Watch;

typedef struct Watches {
  Poller *poller;
  struct WatchSlot *slots; /* by descriptor */
  size_t capacity;
  size_t polled;  /* descriptors that the poller knows */
  size_t foreign; /* foreign watches in use */
  List ready;
  int error; /* of the last wait on the poller, until somebody takes it */
} Watches;

/* Makes a new watch known without any interest, if there is memory. `watches_own` then holds for
 * its descriptor until watch_stop. */
void watch_claim(Watches *watches, Watch *watch);
bool watches_own(const Watches *watches, int fd);

/* Sets the interest: IO_READ, IO_WRITE, both or 0. Returns 0 or poller_set's error. */
int watch_set(Watches *watches, Watch *watch, unsigned wanted);

/* Ends all interest. Call it before closing the descriptor. */
void watch_stop(Watches *watches, Watch *watch);

/* The same, but the poller is not told. */
void watch_forget(Watches *watches, Watch *watch);

/* Queues the watches that these events are for. */
void watches_dispatch(Watches *watches, const PollEvent *events, int count);

/* Waits on the poller first. It is inline because every return after a system call is slow. */
static inline void watches_poll(Watches *watches, Nanos deadline) {
  const PollEvent *events;
  int count = poller_wait(watches->poller, deadline, &events);
  if (count > 0) watches_dispatch(watches, events, count);
  if (UNLIKELY(count < 0)) watches->error = -count;
}

/* Takes the next queued watch, with its events. */
Watch *watches_take_ready(Watches *watches, unsigned *events);

/* Queues IO_BROKEN for foreign descriptors that have been closed, which epoll passes over in
 * silence. It costs a system call for each. */
void watches_audit(Watches *watches);

/* Goes on with a poller that knows no descriptor yet. */
void watches_move(Watches *watches, Poller *poller);

void watches_free(Watches *watches);

END_INTERNAL

#endif
