/* worker.channel. Each state reaches a channel through objects of its own, *endpoints*, which are
 * told by a notifier when it has changed. */
#include "worker/channel/shared_channel.h"

#include "binding/channels.h"

#include <stdlib.h>

/* It is in the channel's list, or in an inbox, or at rest. */
typedef struct Notifier {
  Completion completion;
  Link link;
  Inbox *inbox;
  struct Endpoint *endpoint; /* NULL once that is collected; only for its loop */
  atomic_bool posted;
} Notifier;

typedef struct Endpoint {
  SharedChannel *channel;
  Notifier *notifier;
  WaitQueue receivers, senders;
  bool waits;        /* it counts among the channel's `receivers` */
  uint64_t reminder; /* from shared_channel_leave */
} Endpoint;

/* Only its own thread admits the message of a send that is awaited, so that a time-out and a
 * delivery never both happen. The channel's mutex guards `link` and `message`. */
typedef struct Send {
  Request request;
  Link link;
  Message *message; /* NULL once it is admitted */
  atomic_bool awaited;
} Send;

static const Class endpoint_class;

/* These need the mutex. */

static void notify_all(SharedChannel *channel) {
  for (Link *link; (link = list_pop(&channel->notifiers));) {
    Notifier *notifier = CONTAINER_OF(link, Notifier, link);
    notifier->posted = true;
    if (!inbox_post(notifier->inbox, &notifier->completion)) notifier->posted = false;
  }
}

static void subscribe(Endpoint *endpoint) {
  Notifier *notifier = endpoint->notifier;
  if (!notifier->posted && !link_in_use(&notifier->link))
    list_append(&endpoint->channel->notifiers, &notifier->link);
}

static void note_arrival(SharedChannel *channel, const Message *message) {
  channel->has_carried |= message->channel_count > 0;
  if (channel->count++ == 0) notify_all(channel);
}

static void admit(SharedChannel *channel, Message **message) {
  (*message)->order = ++channel->last_order;
  list_append(&channel->messages, &(*message)->link);
  note_arrival(channel, *message);
  *message = NULL;
}

static bool has_room(const SharedChannel *channel) {
  return !channel->closed &&
         (channel->count < channel->capacity || (channel->count == 0 && channel->receivers));
}

static void set_waiting(Endpoint *endpoint, bool waits) {
  SharedChannel *channel = endpoint->channel;
  channel->receivers += waits - endpoint->waits;
  if (waits && !endpoint->waits && channel->capacity == 0) notify_all(channel);
  endpoint->waits = waits;
}

static void free_notifier(Notifier *notifier) {
  inbox_release(notifier->inbox);
  free(notifier);
}

static void on_notified(Loop *loop, Completion *completion) {
  Notifier *notifier = CONTAINER_OF(completion, Notifier, completion);
  Endpoint *endpoint = notifier->endpoint;
  notifier->posted = false;
  if (!endpoint) free_notifier(notifier);
  if (!endpoint || !loop) return;
  /* With requests in both queues, each of them keeps the endpoint alive while the other is served.
   */
  bool receives = endpoint->receivers.wanted;
  if (receives) promise_push(loop_state(loop), &wait_queue_first(&endpoint->receivers)->promise);
  wait_queue_serve(loop_state(loop), loop, &endpoint->senders);
  if (receives) wait_queue_serve(loop_state(loop), loop, &endpoint->receivers);
  lua_pop(loop_state(loop), receives);
}

/* Receiving */

static Message *take_message(Endpoint *endpoint, bool *closed) {
  SharedChannel *channel = endpoint->channel;
  *closed = true;
  if (!channel) return NULL;
  mutex_lock(&channel->mutex);
  Message *message = shared_channel_pop(channel);
  *closed = channel->closed;
  set_waiting(endpoint, !message && !*closed);
  if (message && channel->count-- >= channel->capacity) notify_all(channel);
  if (endpoint->waits) subscribe(endpoint);
  mutex_unlock(&channel->mutex);
  return message;
}

/* With a capacity of 0, it is the asking that makes room for the endpoint's own senders. */
static Message *next_message(lua_State *L, Loop *loop, Endpoint *endpoint, bool *closed) {
  Message *message = take_message(endpoint, closed);
  if (message || !endpoint->senders.wanted) return message;
  wait_queue_serve(L, loop, &endpoint->senders);
  return take_message(endpoint, closed);
}

static void on_demand(Loop *loop, WaitQueue *receivers) {
  (void)loop;
  Endpoint *endpoint = CONTAINER_OF(receivers, Endpoint, receivers);
  if (receivers->wanted || !endpoint->waits) return;
  mutex_lock(&endpoint->channel->mutex);
  set_waiting(endpoint, false);
  mutex_unlock(&endpoint->channel->mutex);
}

static void put_back(SharedChannel *channel, Message *message) {
  if (!channel) {
    message_free(message);
    return;
  }
  mutex_lock(&channel->mutex);
  shared_channel_put_back(channel, message);
  note_arrival(channel, message);
  mutex_unlock(&channel->mutex);
}

static int unpack(lua_State *L, Loop *loop) {
  return message_unpack(L, loop, lua_touserdata(L, 1), 0, 0);
}

static void give_back(lua_State *L, Loop *loop, Request *request);

/* Unpacking may call `require`, which may end the wait. Objects that have left the message by then
 * have to be packed again. */
static bool receive_one(lua_State *L, Loop *loop, Request *request) {
  Endpoint *endpoint = CONTAINER_OF(request->queue, Endpoint, receivers);
  bool closed;
  Message *message = next_message(L, loop, endpoint, &closed);
  if (!message) {
    if (closed) lua_pushnil(L);
    return closed && promise_fulfil(L, loop, &request->promise, 1);
  }
  lua_pushlightuserdata(L, message);
  int status = loop_pcall(L, loop, unpack, 1, 1);
  if (!request->wanted && (status != LUA_OK || !message->parcel_count)) {
    put_back(endpoint->channel, message);
    return true;
  }
  request->order = message->order;
  message_free(message);
  if (request->wanted)
    promise_settle(L, loop, &request->promise, status == LUA_OK ? FULFILLED : REJECTED, 1);
  else
    give_back(L, loop, request);
  wait_queue_serve(L, loop, &endpoint->senders);
  return true;
}

static Message *pack(lua_State *L, Loop *loop) {
  return message_pack(L, loop,
                      (Packing){.first = 2, .count = 1, .noun = "the message", .moves = true});
}

static int pack_again(lua_State *L, Loop *loop) {
  const Request *request = lua_touserdata(L, 1);
  Message *message = pack(L, loop);
  message_commit(message);
  message->order = request->order;
  put_back(CONTAINER_OF(request->queue, Endpoint, receivers)->channel, message);
  return 0;
}

/* If the message cannot be packed again, a promise that nobody awaits has its loss reported. */
static void give_back(lua_State *L, Loop *loop, Request *request) {
  if (lua_isnil(L, -1)) return;
  lua_pushlightuserdata(L, request);
  lua_insert(L, -2);
  if (loop_pcall(L, loop, pack_again, 2, 0) == LUA_OK) return;
  lua_pushfstring(L, "a message is lost, as it could not go back to its channel: %s",
                  lua_tostring(L, -1));
  promise_wrap(L, loop, REJECTED);
}

static int receive(lua_State *L, Loop *loop) {
  static const Kind kind = REQUEST_KIND("receive", EXTERNAL);
  Endpoint *endpoint = object_check(L, loop, 1, &endpoint_class);
  request_new(L, loop, &kind, sizeof(Request), &endpoint->receivers);
  return 1;
}

/* Those who wait come first. */
static int try_receive(lua_State *L, Loop *loop) {
  Endpoint *endpoint = object_check(L, loop, 1, &endpoint_class);
  loop_refuse_finaliser(L, loop, "try to receive");
  wait_queue_serve(L, loop, &endpoint->receivers);
  bool closed;
  Message *message = next_message(L, loop, endpoint, &closed);
  on_demand(loop, &endpoint->receivers);
  lua_pushnil(L);
  if (!message) return 1;
  lua_pushlightuserdata(L, message);
  int status = loop_pcall(L, loop, unpack, 1, 1);
  message_free(message);
  wait_queue_serve(L, loop, &endpoint->senders);
  return status == LUA_OK ? 1 : lua_error(L);
}

/* Sending. A send is a request of room, which is wanted from the call. */

static bool send_one(lua_State *L, Loop *loop, Request *request) {
  Endpoint *endpoint = CONTAINER_OF(request->queue, Endpoint, senders);
  SharedChannel *channel = endpoint->channel;
  Send *send = (Send *)request;
  bool sent = false, waits = false;
  if (channel) {
    mutex_lock(&channel->mutex);
    if (send->message && has_room(channel)) admit(channel, &send->message);
    sent = !send->message;
    waits = !sent && !channel->closed;
    if (waits) subscribe(endpoint);
    if (sent) list_discard(&channel->sends, &send->link);
    mutex_unlock(&channel->mutex);
  }
  if (sent || waits) return sent && promise_fulfil(L, loop, &request->promise, 0);
  error_push_channel_closed(L);
  return promise_reject(L, loop, &request->promise);
}

static void drop_message(SharedChannel *channel, Send *send) {
  if (!channel) return;
  mutex_lock(&channel->mutex);
  list_discard(&channel->sends, &send->link);
  mutex_unlock(&channel->mutex);
  message_free(send->message);
}

static void send_on_settle(lua_State *L, Loop *loop, Promise *promise) {
  Send *send = (Send *)promise;
  if (promise_state(promise) == REJECTED)
    drop_message(CONTAINER_OF(send->request.queue, Endpoint, senders)->channel, send);
  request_on_leave(L, loop, promise);
}

static void send_on_wait(lua_State *L, Loop *loop, Promise *promise) {
  ((Send *)promise)->awaited = true;
  request_on_wait(L, loop, promise);
}

static void send_on_abandon(lua_State *L, Loop *loop, Promise *promise) {
  (void)L, (void)loop;
  ((Send *)promise)->awaited = false;
}

static Endpoint *check_send(lua_State *L, Loop *loop) {
  Endpoint *endpoint = object_check(L, loop, 1, &endpoint_class);
  check_channel_message(L, 2);
  return endpoint;
}

/* Admits the message if there is room and no earlier send of the endpoint waits for that. One that
 * is refused outright leaves its objects where they are. */
static bool offer(Endpoint *endpoint, Message **message, Link *waiting) {
  SharedChannel *channel = endpoint->channel;
  if (!channel) {
    message_free(*message);
    return false;
  }
  mutex_lock(&channel->mutex);
  bool admits = !endpoint->senders.wanted && has_room(channel);
  bool waits = !admits && waiting && !channel->closed;
  if (admits || waits) message_commit(*message);
  if (admits) admit(channel, message);
  if (waits) list_append(&channel->sends, waiting);
  mutex_unlock(&channel->mutex);
  if (!admits && !waiting) message_free(*message);
  return admits;
}

static int send(lua_State *L, Loop *loop) {
  static const Kind kind = {.name = "send",
                            .traits = UNDER_WAY,
                            .on_wait = send_on_wait,
                            .on_abandon = send_on_abandon,
                            .on_settle = send_on_settle,
                            .describe = request_describe};
  Endpoint *endpoint = check_send(L, loop);
  Send *sending = request_new(L, loop, &kind, sizeof *sending, &endpoint->senders);
  Promise *promise = &sending->request.promise;
  anchor_reserve(L, loop);
  *sending = (Send){sending->request, .message = pack(L, loop)};
  promise_pin(L, loop, promise, 3);
  if (offer(endpoint, &sending->message, &sending->link))
    promise_fulfil(L, loop, promise, 0);
  else
    request_on_wait(L, loop, promise);
  wait_queue_serve(L, loop, &endpoint->receivers);
  return 1;
}

static int try_send(lua_State *L, Loop *loop) {
  Endpoint *endpoint = check_send(L, loop);
  loop_refuse_finaliser(L, loop, "try to send");
  wait_queue_serve(L, loop, &endpoint->senders);
  Message *message = pack(L, loop);
  lua_pushboolean(L, offer(endpoint, &message, NULL));
  wait_queue_serve(L, loop, &endpoint->receivers);
  return 1;
}

static int length(lua_State *L, Loop *loop) {
  SharedChannel *channel = ((Endpoint *)object_check(L, loop, 1, &endpoint_class))->channel;
  if (channel) mutex_lock(&channel->mutex);
  lua_pushinteger(L, channel ? channel->count : 0);
  if (channel) mutex_unlock(&channel->mutex);
  return 1;
}

/* On any thread, a sender that waits is told. The message of one that does not is delivered. */
static int close_channel(lua_State *L, Loop *loop) {
  Endpoint *endpoint = object_check(L, loop, 1, &endpoint_class);
  SharedChannel *channel = endpoint->channel;
  if (!channel) return 0;
  mutex_lock(&channel->mutex);
  channel->closed = true;
  for (Link *link; (link = list_pop(&channel->sends));) {
    Send *pending = CONTAINER_OF(link, Send, link);
    if (!pending->awaited) admit(channel, &pending->message);
  }
  notify_all(channel);
  mutex_unlock(&channel->mutex);
  wait_queue_serve(L, loop, &endpoint->senders);
  wait_queue_serve(L, loop, &endpoint->receivers);
  return 0;
}

/* Endpoints */

static int collect(lua_State *L, Loop *loop) {
  Endpoint *endpoint = object_check(L, loop, 1, &endpoint_class);
  /* No mutex is safe to take until the child has renewed the loop. */
  if (loop_forked(loop)) {
    finalise_again(L);
    return 0;
  }
  if (endpoint->reminder) shared_channels_remind(endpoint->reminder);
  if (!endpoint->channel) return 0;
  LIST_EACH(link, endpoint->senders.requests)
  drop_message(endpoint->channel, CONTAINER_OF(link, Send, request.link));
  mutex_lock(&endpoint->channel->mutex);
  set_waiting(endpoint, false);
  list_discard(&endpoint->channel->notifiers, &endpoint->notifier->link);
  mutex_unlock(&endpoint->channel->mutex);
  endpoint->notifier->endpoint = NULL;
  if (!endpoint->notifier->posted) free_notifier(endpoint->notifier);
  endpoint->reminder = shared_channel_leave(endpoint->channel);
  endpoint->channel = NULL;
  if (endpoint->reminder) finalise_again(L);
  return 0;
}

static const Function methods[] = {{"send", send, MUTATES},
                                   {"try_send", try_send, READS},
                                   {"receive", receive, READS},
                                   {"try_receive", try_receive, READS},
                                   {"close", close_channel, MUTATES},
                                   {"__close", close_channel, MUTATES},
                                   {"__len", length, READS},
                                   {"__gc", collect, COLLECTS},
                                   {0}};
static const Class endpoint_class = {.name = "worker channel", .methods = methods};

SharedChannel *endpoint_channel(lua_State *L, Loop *loop, int index) {
  const Endpoint *endpoint = object_test(L, loop, index, &endpoint_class);
  return endpoint ? endpoint->channel : NULL;
}

void endpoint_push(lua_State *L, Loop *loop, SharedChannel *channel, lua_Integer capacity) {
  static const WaitQueueKind receiving = {.source = "worker channel",
                                          .serve = receive_one,
                                          .on_demand = on_demand,
                                          .give_back = give_back};
  static const WaitQueueKind sending = {.source = "worker channel", .serve = send_one};
  Endpoint *endpoint = object_new(L, loop, &endpoint_class, sizeof *endpoint, 0);
  endpoint->receivers.kind = &receiving;
  endpoint->senders.kind = &sending;
  Notifier *notifier = calloc(1, sizeof *notifier);
  if (notifier) channel = channel ? shared_channel_use(channel) : shared_channel_new(capacity);
  if (!notifier || !channel) {
    free(notifier);
    raise_no_memory(L);
  }
  notifier->completion.deliver = on_notified;
  notifier->inbox = inbox_retain(loop_reactor(loop)->inbox);
  notifier->endpoint = endpoint;
  endpoint->notifier = notifier;
  endpoint->channel = channel;
}

static int new_channel(lua_State *L, Loop *loop) {
  endpoint_push(L, loop, NULL, opt_channel_capacity(L, 1));
  return 1;
}

INTERNAL const Function endpoint_functions[] = {{"worker_channel", new_channel, READS}, {0}};
