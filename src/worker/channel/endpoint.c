#include "worker/channel/endpoint.h"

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
  uint64_t reminder; /* from shared_channel_leave */
} Endpoint;

typedef struct Send {
  Request request;
  Message *message;
} Send;

static const Class endpoint_class;

/* These three need the mutex. */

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

static void admit(SharedChannel *channel, Message *message, bool front) {
  (front ? list_prepend : list_append)(&channel->messages, &message->link);
  channel->has_carried |= message->channel_count > 0;
  if (channel->count++ == 0) notify_all(channel);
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
  if (receives)
    promise_push(loop_state(loop),
                 &CONTAINER_OF(endpoint->receivers.requests, Request, link)->promise);
  wait_queue_serve(loop_state(loop), loop, &endpoint->senders);
  if (receives) wait_queue_serve(loop_state(loop), loop, &endpoint->receivers);
  lua_pop(loop_state(loop), receives);
}

/* Receiving */

static Message *take_message(Endpoint *endpoint, bool *closed) {
  SharedChannel *channel = endpoint->channel;
  mutex_lock(&channel->mutex);
  Link *link = list_pop(&channel->messages);
  *closed = channel->closed;
  if (link && channel->count-- >= channel->capacity) notify_all(channel);
  if (!link && !*closed) subscribe(endpoint);
  mutex_unlock(&channel->mutex);
  return link ? CONTAINER_OF(link, Message, link) : NULL;
}

static void put_back(SharedChannel *channel, Message *message) {
  mutex_lock(&channel->mutex);
  admit(channel, message, true);
  mutex_unlock(&channel->mutex);
}

static int unpack(lua_State *L) {
  return message_unpack(L, lua_touserdata(L, 1), lua_touserdata(L, 2), 0, 0);
}

static bool receive_one(lua_State *L, Loop *loop, Request *request) {
  Endpoint *endpoint = CONTAINER_OF(request->queue, Endpoint, receivers);
  bool closed = true;
  Message *message = endpoint->channel ? take_message(endpoint, &closed) : NULL;
  if (!message) {
    if (closed) lua_pushnil(L);
    return closed && promise_fulfil(L, loop, &request->promise, 1);
  }
  SharedChannel *channel = shared_channel_use(endpoint->channel);
  lua_pushcfunction(L, unpack);
  lua_pushlightuserdata(L, loop);
  lua_pushlightuserdata(L, message);
  int status = lua_pcall(L, 2, 1, 0);
  bool wanted = promise_pending(&request->promise) && request->wanted;
  if (wanted)
    message_free(message);
  else
    put_back(channel, message);
  shared_channel_leave(channel);
  if (wanted)
    promise_settle(L, loop, &request->promise, status == LUA_OK ? FULFILLED : REJECTED, 1);
  return true;
}

static int pack_again(lua_State *L) {
  const Endpoint *endpoint = lua_touserdata(L, 2);
  Message *message = message_pack(L, lua_touserdata(L, 1),
                                  (Packing){.first = 3, .count = 1, .noun = "the message"});
  if (endpoint->channel)
    put_back(endpoint->channel, message);
  else
    message_free(message);
  return 0;
}

/* What took the message will not deliver it. */
static void give_back(lua_State *L, Loop *loop, Request *request) {
  WaitQueue *queue = request->queue;
  int top = lua_gettop(L) - 1;
  if (!lua_isnil(L, -1) && lua_checkstack(L, 4)) {
    lua_pushcfunction(L, pack_again);
    lua_pushlightuserdata(L, loop);
    lua_pushlightuserdata(L, CONTAINER_OF(queue, Endpoint, receivers));
    lua_pushvalue(L, top + 1);
    lua_pcall(L, 3, 0, 0);
  }
  lua_settop(L, top);
}

static int receive(lua_State *L, Loop *loop) {
  static const Kind kind = REQUEST_KIND("receive", EXTERNAL);
  Endpoint *endpoint = object_check(L, loop, 1, &endpoint_class);
  request_new(L, loop, &kind, sizeof(Request), &endpoint->receivers);
  return 1;
}

/* Sending. A send is a request of room, which is wanted from the call. */

static bool send_one(lua_State *L, Loop *loop, Request *request) {
  Endpoint *endpoint = CONTAINER_OF(request->queue, Endpoint, senders);
  SharedChannel *channel = endpoint->channel;
  Send *send = (Send *)request;
  bool closed = true;
  if (channel) {
    mutex_lock(&channel->mutex);
    closed = channel->closed;
    if (!closed && channel->count < channel->capacity) {
      admit(channel, send->message, false);
      send->message = NULL;
    } else if (!closed) {
      subscribe(endpoint);
    }
    mutex_unlock(&channel->mutex);
  }
  if (!closed) return !send->message && promise_fulfil(L, loop, &request->promise, 0);
  error_push(L, "closed", "cannot send: the channel is closed");
  promise_settle(L, loop, &request->promise, REJECTED, 1);
  return true;
}

static void drop_message(Request *request) {
  message_free(((Send *)request)->message);
  ((Send *)request)->message = NULL;
}

static void send_settled(lua_State *L, Loop *loop, Promise *promise) {
  drop_message((Request *)promise);
  request_on_leave(L, loop, promise);
}

static int send(lua_State *L, Loop *loop) {
  static const Kind kind = {
      .name = "send", .traits = UNDER_WAY, .on_settle = send_settled, .describe = request_describe};
  Endpoint *endpoint = object_check(L, loop, 1, &endpoint_class);
  luaL_argcheck(L, !lua_isnoneornil(L, 2), 2, "cannot send nil: it stands for a closed channel");
  lua_settop(L, 2);
  Send *sending = request_new(L, loop, &kind, sizeof *sending, &endpoint->senders);
  sending->message = NULL;
  anchor_reserve(L, loop);
  sending->message =
      message_pack(L, loop, (Packing){.first = 2, .count = 1, .noun = "the message"});
  promise_pin(L, loop, &sending->request.promise, 3);
  request_on_wait(L, loop, &sending->request.promise);
  return 1;
}

static int close_channel(lua_State *L, Loop *loop) {
  Endpoint *endpoint = object_check(L, loop, 1, &endpoint_class);
  if (!endpoint->channel) return 0;
  mutex_lock(&endpoint->channel->mutex);
  endpoint->channel->closed = true;
  notify_all(endpoint->channel);
  mutex_unlock(&endpoint->channel->mutex);
  wait_queue_serve(L, loop, &endpoint->senders);
  wait_queue_serve(L, loop, &endpoint->receivers);
  return 0;
}

/* Endpoints */

static int collect(lua_State *L, Loop *loop) {
  Endpoint *endpoint = object_check(L, loop, 1, &endpoint_class);
  if (loop_forked(loop)) return 0;
  if (endpoint->reminder) shared_channels_remind(endpoint->reminder);
  if (!endpoint->channel) return 0;
  LIST_EACH(link, endpoint->senders.requests) drop_message(CONTAINER_OF(link, Request, link));
  mutex_lock(&endpoint->channel->mutex);
  list_discard(&endpoint->channel->notifiers, &endpoint->notifier->link);
  mutex_unlock(&endpoint->channel->mutex);
  endpoint->notifier->endpoint = NULL;
  if (!endpoint->notifier->posted) free_notifier(endpoint->notifier);
  endpoint->reminder = shared_channel_leave(endpoint->channel);
  endpoint->channel = NULL;
  /* This has it finalised once more, in the next collection. */
  if (endpoint->reminder && lua_getmetatable(L, 1)) lua_setmetatable(L, 1);
  return 0;
}

static const Function methods[] = {
    {"send", send, MUTATES}, {"receive", receive, MUTATES}, {"close", close_channel, MUTATES}, {0}};
static const Function metamethods[] = {
    {"__close", close_channel, MUTATES}, {"__gc", collect, COLLECTS}, {0}};
static const Class endpoint_class = {"worker channel", methods, metamethods};

SharedChannel *endpoint_channel(lua_State *L, Loop *loop, int index) {
  const Endpoint *endpoint = object_test(L, loop, index, &endpoint_class);
  return endpoint ? endpoint->channel : NULL;
}

/* With no channel, it makes one. */
static void push_endpoint(lua_State *L, Loop *loop, SharedChannel *channel, lua_Integer capacity) {
  static const WaitQueueKind receiving = {
      .source = "worker channel", .serve = receive_one, .give_back = give_back};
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

void endpoint_push(lua_State *L, Loop *loop, SharedChannel *channel) {
  push_endpoint(L, loop, channel, 0);
}

static int new_channel(lua_State *L, Loop *loop) {
  push_endpoint(L, loop, NULL,
                lua_isnoneornil(L, 1) ? LUA_MAXINTEGER
                                      : check_in_range(L, 1, "the capacity", 1, LUA_MAXINTEGER));
  return 1;
}

INTERNAL const Function endpoint_functions[] = {{"worker_channel", new_channel, READS}, {0}};
