/* A descriptor that any thread, or a signal handler, can make readable. */
#ifndef EVLOOP_PLATFORM_WAKER_H
#define EVLOOP_PLATFORM_WAKER_H

#include "platform/config.h"

BEGIN_INTERNAL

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

END_INTERNAL

#endif
