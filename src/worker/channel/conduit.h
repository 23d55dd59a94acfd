/* The queue behind a worker.channel, a *conduit*, belongs to no state. It lives while a port *uses*
 * it, or a message that can still be received *holds* it. All of this is for any thread. */
#ifndef EVLOOP_WORKER_CHANNEL_CONDUIT_H
#define EVLOOP_WORKER_CHANNEL_CONDUIT_H

#include "worker/serialize/message.h"

BEGIN_INTERNAL

typedef struct Conduit {
  Mutex mutex; /* guards these, and the bells' links; only users take it */
  List messages;
  lua_Integer count, capacity;
  bool closed;
  bool has_carried; /* a message that holds a conduit */
  List bells;       /* to ring at the next change */

  /* The library's lock guards these, but not a change between two positive numbers of users. */
  atomic_size_t users;
  size_t references;
  Link link;          /* among those that are adrift */
  size_t unexplained; /* in a sweep: references that are not in one of those */
} Conduit;

/* The caller is its first user. Returns NULL if there is no memory. */
Conduit *conduit_new(lua_Integer capacity);

/* The caller uses or holds it already. */
Conduit *conduit_use(Conduit *conduit);

/* Returns 0, or a reminder if the search for conduits that only hold each other has been put off.
 * Given back later, the newest reminder has that search made. */
uint64_t conduit_leave(Conduit *conduit);
void conduits_remind(uint64_t reminder);

/* For all the channels of a message. The caller of the first uses them. */
void conduits_hold(const Message *message);
void conduits_release(Message *message);

END_INTERNAL

#endif
