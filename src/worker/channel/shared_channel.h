/* The queue behind a worker.channel belongs to no state. It lives while an endpoint *uses*
 * it, or a message that can still be received *holds* it. All of this is for any thread. */
#ifndef EVLOOP_WORKER_CHANNEL_SHARED_CHANNEL_H
#define EVLOOP_WORKER_CHANNEL_SHARED_CHANNEL_H

#include "worker/serialize/message.h"

BEGIN_INTERNAL

typedef struct SharedChannel {
  Mutex mutex; /* guards these, and the links of notifiers and sends; only users take it */
  List messages;
  lua_Integer count, capacity;
  uint64_t last_order;
  Heap returned; /* messages that were given back: they come before the others */
  List sends;    /* that wait for room */
  int receivers; /* endpoints that wait for a message */
  bool closed;
  bool has_carried; /* a message that holds a channel */
  List notifiers;   /* to post at the next change */

  /* The library's lock guards these, but not a change between two positive numbers of users. */
  atomic_size_t users;
  size_t references;
  Link link;                 /* among the candidates for a sweep */
  size_t outside_references; /* in a sweep: references that are not in one of those */
} SharedChannel;

/* The caller is its first user. Returns NULL if there is no memory. */
SharedChannel *shared_channel_new(lua_Integer capacity);

/* These need the mutex, and leave `count` as it is. The second returns NULL if there is none. */
void shared_channel_put_back(SharedChannel *channel, Message *message);
Message *shared_channel_pop(SharedChannel *channel);

/* The caller uses or holds it already. */
SharedChannel *shared_channel_use(SharedChannel *channel);

/* Returns 0, or a reminder if the search for channels that only hold each other has been put off.
 * Given back later, the newest reminder has that search made. */
uint64_t shared_channel_leave(SharedChannel *channel);
void shared_channels_remind(uint64_t reminder);

/* For all the channels of a message. The caller of the first uses them. */
void shared_channels_retain(const Message *message);
void shared_channels_release(Message *message);

/* endpoint.c. The first returns NULL if the value is not an endpoint. With no channel, the second
 * makes one of that capacity. */
SharedChannel *endpoint_channel(lua_State *L, Loop *loop, int index);
void endpoint_push(lua_State *L, Loop *loop, SharedChannel *channel, lua_Integer capacity);

END_INTERNAL

#endif
