/* Waiting until a descriptor is readable, with the response to signals that `read` has.
 *
 * Every handled signal ends a `poll`, but a `read` goes on if the handler has SA_RESTART, and
 * `poll` does not tell which signal it was. So a short-lived thread polls, and the waiting thread
 * sleeps in a `read` of a socket that the other shuts down. */
#ifndef EVLOOP_PLATFORM_INPUT_WAIT_H
#define EVLOOP_PLATFORM_INPUT_WAIT_H

#include "platform/thread.h"

BEGIN_INTERNAL

typedef struct InputWait {
  int fd;
  int sleeper, poller; /* the ends of a socket pair */
  Thread thread;
  bool cancelled;
} InputWait;

/* Returns false if the system is out of descriptors or threads. */
bool input_wait_begin(InputWait *wait, int fd);

/* Returns false if a signal has interrupted it. */
bool input_wait_sleep(InputWait *wait);

/* Ends the sleep and lets go of the descriptor. Any thread may call these two, but one at a time.
 */
void input_wait_cancel(InputWait *wait);

void input_wait_end(InputWait *wait);

END_INTERNAL

#endif
