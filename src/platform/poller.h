/* The poller says which descriptors are ready, for as long as they are. One back end is built:
 * epoll, poll or select. Its owner makes every call but poller_wake and poller_observe. */
#ifndef EVLOOP_PLATFORM_POLLER_H
#define EVLOOP_PLATFORM_POLLER_H

#include "platform/clock.h"

BEGIN_INTERNAL

enum {
  IO_READ = 1,
  IO_WRITE = 2,
  IO_BROKEN = 4, /* in an event: the descriptor is no longer open */
  IO_ONCE = 8,   /* in an interest: it may fall silent after one event, until it is set again */
};

typedef struct PollEvent {
  int fd;
  uint16_t tag;
  uint16_t events; /* an error or a hang-up counts as both IO_READ and IO_WRITE */
} PollEvent;

/* A descriptor that any thread, or a signal handler, can make readable. */
typedef struct Waker {
  int read_fd, write_fd;
} Waker;

#define WAKER_CLOSED ((Waker){-1, -1})

/* Returns 0 or an errno value. */
int waker_open(Waker *waker);
void waker_close(Waker *waker);
void waker_signal(const Waker *waker);
void waker_clear(const Waker *waker);

/* Sleeps until the waker is signalled, and clears it. False if a signal handler ran instead. */
bool waker_wait(const Waker *waker);

typedef struct Poller Poller;

extern const char poller_name[];

/* Returns 0 or an errno value. */
int poller_open(Poller **result);

/* Changes nothing that a parent process shares, so a forked child may call it. */
void poller_close(Poller *poller);

/* Replaces the interest in a descriptor. Its events carry the tag. Returns 0 or an errno value:
 * ENOENT if the number now means another file, EPERM if the file is always ready, EPOLLER_LIMIT if
 * the back end cannot take a number so high. */
int poller_set(Poller *poller, int fd, uint16_t tag, unsigned before, unsigned after);

/* Sleeps until an event, a wake-up, a signal or the deadline. Returns the number of events, which
 * stay valid until the next call, or a negated errno value. */
int poller_wait(Poller *poller, Nanos deadline, const PollEvent **events);

/* A descriptor that is readable whenever a wait would end at once, or -1 if there is none. */
int poller_descriptor(const Poller *poller);

/* Makes that descriptor readable at the deadline, in place of any earlier one. */
void poller_set_alarm(Poller *poller, Nanos deadline);

/* Ends the current or next wait. For any thread. */
void poller_wake(Poller *poller);

/* For one other thread: sleeps as poller_wait does but takes no event from the owner. Returns
 * false if only `observer_waker` or the deadline ended the sleep. */
bool poller_observe(Poller *poller, const Waker *observer_waker, Nanos deadline);

END_INTERNAL

#endif
