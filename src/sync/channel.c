/* Channels between tasks: a queue of messages, a wait queue of receivers, and the senders that
 * found no room. */
#include "scheduler/operation.h"

#include "binding/channels.h"

/* Its user value is the table of messages, with keys from `first` up to `end`. */
typedef struct Channel {
  WaitQueue receivers;
  List senders;
  lua_Integer first, end, capacity;
  bool closed;
  bool unpacks; /* each message is a list, as from table.pack, of the values that a receive gives */
} Channel;

/* A send that found no room. It is pinned while it is in the list. */
typedef struct Send {
  Promise promise;
  Link link;
  Channel *channel;
} Send;

enum { SEND_CHANNEL = 1, SEND_MESSAGE };

static const Class channel_class;

/* Each of these has the channel at `index`, which is absolute. */

static void append(lua_State *L, Channel *channel, int index) {
  lua_getiuservalue(L, index, 1);
  lua_insert(L, -2);
  lua_rawseti(L, -2, channel->end);
  channel->end++;
  lua_pop(L, 1);
}

/* Moves the first waiting sender's message to the queue. The send is still to be fulfilled. */
static Promise *admit(lua_State *L, Channel *channel, int index) {
  Promise *send = &CONTAINER_OF(channel->senders, Send, link)->promise;
  promise_push(L, send);
  lua_getiuservalue(L, -1, SEND_MESSAGE);
  append(L, channel, index);
  list_pop(&channel->senders);
  return send;
}

/* Pushes the oldest message, or nil. Returns a send that there is room for now, to be fulfilled. */
static Promise *push_oldest(lua_State *L, Channel *channel, int index) {
  bool makes_room = channel->senders && channel->end - channel->first <= channel->capacity;
  Promise *send = makes_room ? admit(L, channel, index) : NULL;
  lua_getiuservalue(L, index, 1);
  if (lua_rawgeti(L, -1, channel->first) == LUA_TNIL) return NULL;
  lua_pushnil(L);
  lua_rawseti(L, -3, channel->first++);
  /* Starting over keeps the messages in the table's array part. */
  if (channel->first == channel->end) channel->first = channel->end = 1;
  return send;
}

static bool serve(lua_State *L, Loop *loop, Request *request) {
  Channel *channel = CONTAINER_OF(request->queue, Channel, receivers);
  if (channel->first == channel->end && !channel->senders && !channel->closed) return false;
  Promise *send = push_oldest(L, channel, lua_gettop(L) - 1);
  if (channel->unpacks && lua_istable(L, -1))
    promise_fulfil_packed(L, loop, &request->promise);
  else
    promise_fulfil(L, loop, &request->promise, 1);
  if (send) promise_fulfil(L, loop, send, 0);
  return true;
}

static void send_on_settle(lua_State *L, Loop *loop, Promise *promise) {
  (void)loop;
  Send *send = (Send *)promise;
  list_discard(&send->channel->senders, &send->link);
  promise_push(L, promise);
  lua_pushnil(L);
  lua_setiuservalue(L, -2, SEND_MESSAGE);
  lua_pop(L, 1);
}

static void send_describe(lua_State *L, Loop *loop, Promise *promise) {
  (void)loop;
  lua_pushfstring(L, "on channel %p, which is full", (void *)((Send *)promise)->channel);
}

static bool has_room(const Channel *channel) {
  lua_Integer count = channel->end - channel->first;
  bool awaited = channel->receivers.wanted > (size_t)channel->receivers.returned;
  return !channel->senders && (count < channel->capacity || (count == 0 && awaited));
}

/* The channel and the message are the arguments. */
static void queue_sender(lua_State *L, Loop *loop, Channel *channel) {
  static const Kind kind = {.name = "send", .on_settle = send_on_settle, .describe = send_describe};
  Send *send = promise_new(L, loop, &kind, sizeof *send, SEND_MESSAGE);
  send->link = (Link){0};
  send->channel = channel;
  for (int i = SEND_CHANNEL; i <= SEND_MESSAGE; i++) {
    user_value_copy(L, -1, i, i);
  }
  promise_pin(L, loop, &send->promise, -1);
  list_append(&channel->senders, &send->link);
}

static Channel *check_send(lua_State *L, Loop *loop) {
  Channel *channel = object_check(L, loop, 1, &channel_class);
  check_channel_message(L, 2);
  return channel;
}

static int send(lua_State *L, Loop *loop) {
  Channel *channel = check_send(L, loop);
  if (channel->closed) {
    error_push_channel_closed(L);
    promise_wrap(L, loop, REJECTED);
  } else if (has_room(channel)) {
    append(L, channel, 1);
    promise_push_done(L, loop);
  } else {
    queue_sender(L, loop, channel);
  }
  wait_queue_serve(L, loop, &channel->receivers);
  return 1;
}

static int try_send(lua_State *L, Loop *loop) {
  Channel *channel = check_send(L, loop);
  loop_refuse_finaliser(L, loop, "try to send");
  bool sends = !channel->closed && has_room(channel);
  if (sends) append(L, channel, 1);
  wait_queue_serve(L, loop, &channel->receivers);
  lua_pushboolean(L, sends);
  return 1;
}

static int receive(lua_State *L, Loop *loop) {
  static const Kind kind = REQUEST_KIND("receive", 0);
  Channel *channel = object_check(L, loop, 1, &channel_class);
  request_new(L, loop, &kind, sizeof(Request), &channel->receivers);
  return 1;
}

/* Those who wait come first. */
static int try_receive(lua_State *L, Loop *loop) {
  Channel *channel = object_check(L, loop, 1, &channel_class);
  loop_refuse_finaliser(L, loop, "try to receive");
  wait_queue_serve(L, loop, &channel->receivers);
  if (channel->receivers.returned)
    return wait_queue_take_returned(L, &channel->receivers, 1, NULL) ? values_unpack(L) : 1;
  Promise *send = push_oldest(L, channel, 1);
  if (send) promise_fulfil(L, loop, send, 0);
  return 1;
}

static int length(lua_State *L, Loop *loop) {
  const Channel *channel = object_check(L, loop, 1, &channel_class);
  lua_pushinteger(L, channel->end - channel->first + channel->receivers.returned);
  return 1;
}

/* A sender that waits is told. The message of one that does not is delivered after all. */
static int close_channel(lua_State *L, Loop *loop) {
  Channel *channel = object_check(L, loop, 1, &channel_class);
  channel->closed = true;
  for (lua_settop(L, 1); channel->senders; lua_settop(L, 1)) {
    Promise *sender = &CONTAINER_OF(channel->senders, Send, link)->promise;
    if (promise_is_awaited(sender)) {
      error_push_channel_closed(L);
      promise_reject(L, loop, sender);
    } else {
      promise_fulfil(L, loop, admit(L, channel, 1), 0);
    }
  }
  wait_queue_serve(L, loop, &channel->receivers);
  return 0;
}

static const Function methods[] = {
    {"send", send, MUTATES},           {"try_send", try_send, READS},
    {"receive", receive, READS},       {"try_receive", try_receive, READS},
    {"close", close_channel, MUTATES}, {"__close", close_channel, MUTATES},
    {"__len", length, READS},          {0}};
static const Class channel_class = {
    .name = "channel", .methods = methods, .allows_hand_over = true};

static int new_channel(lua_State *L, Loop *loop) {
  static const WaitQueueKind kind = {.source = "channel", .serve = serve};
  lua_Integer capacity = opt_channel_capacity(L, 1);
  Channel *channel = object_new(L, loop, &channel_class, sizeof *channel, 1);
  *channel = (Channel){.receivers.kind = &kind, .first = 1, .end = 1, .capacity = capacity};
  lua_newtable(L);
  lua_setiuservalue(L, -2, 1);
  return 1;
}

/* For evloop's own Lua code, whose sources may give several values and must lose none to a race. */
static int new_unpacking_channel(lua_State *L, Loop *loop) {
  new_channel(L, loop);
  ((Channel *)lua_touserdata(L, -1))->unpacks = true;
  return 1;
}

INTERNAL const Function channel_functions[] = {
    {"channel", new_channel, READS}, {"unpacking_channel", new_unpacking_channel, READS}, {0}};
