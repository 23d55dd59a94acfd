#include "sync/channel.h"

#include "binding/options.h"
#include "scheduler/core/promise_api.h"
#include "scheduler/core/wait_queue.h"
#include "scheduler/diagnostics/error.h"
#include "scheduler/lifecycle/class.h"

/* Its user value is the table of messages, with keys from `first` up to `end`. */
typedef struct Channel {
  WaitQueue receivers;
  List senders;
  lua_Integer first, end, capacity;
  bool closed;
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

static void push_oldest(lua_State *L, Channel *channel, int index) {
  lua_getiuservalue(L, index, 1);
  lua_rawgeti(L, -1, channel->first);
  lua_pushnil(L);
  lua_rawseti(L, -3, channel->first++);
  /* Starting over keeps the messages in the table's array part. */
  if (channel->first == channel->end) channel->first = channel->end = 1;
}

/* Moves a waiting sender's message to the queue, and pushes the send, still to be fulfilled. */
static Send *admit(lua_State *L, Channel *channel, int index, Link *sender) {
  Send *send = CONTAINER_OF(sender, Send, link);
  promise_push(L, &send->promise);
  lua_getiuservalue(L, -1, SEND_MESSAGE);
  append(L, channel, index);
  list_remove(&channel->senders, sender);
  return send;
}

static bool take(lua_State *L, Loop *loop, Request *request) {
  Channel *channel = CONTAINER_OF(request->queue, Channel, receivers);
  int index = lua_gettop(L) - 1;
  bool makes_room = channel->senders && channel->end - channel->first <= channel->capacity;
  Send *send = makes_room ? admit(L, channel, index, channel->senders) : NULL;
  if (channel->first == channel->end) {
    if (channel->closed) lua_pushnil(L);
    return channel->closed && promise_fulfil(L, loop, &request->promise, 1);
  }
  push_oldest(L, channel, index);
  promise_fulfil(L, loop, &request->promise, 1);
  if (send) promise_fulfil(L, loop, &send->promise, 0);
  return true;
}

static void put_back(lua_State *L, Loop *loop, WaitQueue *queue) {
  (void)loop;
  Channel *channel = CONTAINER_OF(queue, Channel, receivers);
  lua_getiuservalue(L, -2, 1);
  lua_insert(L, -2);
  bool message = !lua_isnil(L, -1);
  lua_rawseti(L, -2, channel->first - 1);
  channel->first -= message;
  lua_pop(L, 1);
}

static void send_settled(lua_State *L, Loop *loop, Promise *promise) {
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
  return !channel->senders &&
         (count < channel->capacity || (count == 0 && channel->receivers.wanted));
}

static void push_closed_error(lua_State *L, Loop *loop) {
  error_push(L, loop, "closed", "cannot send: the channel is closed");
}

/* The channel and the message are the arguments. Fails if a finaliser closes the channel. */
static bool queue_sender(lua_State *L, Loop *loop, Channel *channel) {
  static const Kind kind = {.name = "send", .on_settle = send_settled, .describe = send_describe};
  Send *send = promise_new(L, loop, &kind, sizeof *send, SEND_MESSAGE);
  if (channel->closed) return false;
  send->link = (Link){0};
  send->channel = channel;
  for (int i = SEND_CHANNEL; i <= SEND_MESSAGE; i++) {
    lua_pushvalue(L, i);
    lua_setiuservalue(L, -2, i);
  }
  promise_pin(L, loop, &send->promise, -1);
  list_append(&channel->senders, &send->link);
  /* A finaliser may have made room. */
  if (channel->senders == &send->link && channel->end - channel->first < channel->capacity) {
    admit(L, channel, 1, &send->link);
    promise_fulfil(L, loop, &send->promise, 0);
  }
  return true;
}

static int send(lua_State *L) {
  Loop *loop = loop_enter(L);
  Channel *channel = object_check(L, loop, 1, &channel_class);
  luaL_argcheck(L, !lua_isnoneornil(L, 2), 2, "cannot send nil: it stands for a closed channel");
  lua_settop(L, 2);
  if (!channel->closed && has_room(channel)) {
    append(L, channel, 1);
    slot_push(L, loop, SLOT_DONE);
  } else if (channel->closed || !queue_sender(L, loop, channel)) {
    push_closed_error(L, loop);
    promise_wrap(L, loop, REJECTED);
  }
  wait_queue_serve(L, loop, &channel->receivers);
  return 1;
}

static int receive(lua_State *L) {
  static const Kind kind = REQUEST_KIND("receive", 0);
  Loop *loop = loop_enter(L);
  Channel *channel = object_check(L, loop, 1, &channel_class);
  request_new(L, loop, &kind, sizeof(Request), &channel->receivers);
  return 1;
}

/* A sender that waits is told. The message of one that does not is delivered after all. */
static int close_channel(lua_State *L) {
  Loop *loop = loop_enter(L);
  Channel *channel = object_check(L, loop, 1, &channel_class);
  lua_settop(L, 1);
  if (channel->senders) push_closed_error(L, loop);
  channel->closed = true;
  while (channel->senders) {
    Promise *sender = &CONTAINER_OF(channel->senders, Send, link)->promise;
    if (sender->waiters) {
      lua_pushvalue(L, 2);
      promise_reject(L, loop, sender);
    } else {
      admit(L, channel, 1, channel->senders);
      promise_fulfil(L, loop, sender, 0);
      lua_pop(L, 1);
    }
  }
  wait_queue_serve(L, loop, &channel->receivers);
  return 0;
}

static const luaL_Reg methods[] = {
    {"send", send}, {"receive", receive}, {"close", close_channel}, {NULL, NULL}};
static const luaL_Reg metamethods[] = {{"__close", close_channel}, {NULL, NULL}};
static const Class channel_class = {"channel", methods, metamethods};

static int new_channel(lua_State *L) {
  static const WaitQueueKind rule = {.source = "channel", .take = take, .put_back = put_back};
  Loop *loop = loop_enter(L);
  lua_Integer capacity = lua_isnoneornil(L, 1)
                             ? LUA_MAXINTEGER
                             : check_in_range(L, 1, "the capacity", 0, LUA_MAXINTEGER);
  Channel *channel = object_new(L, loop, &channel_class, sizeof *channel, 1);
  *channel = (Channel){.receivers.rule = &rule, .first = 1, .end = 1, .capacity = capacity};
  lua_newtable(L);
  lua_setiuservalue(L, -2, 1);
  return 1;
}

const luaL_Reg channel_functions[] = {{"channel", new_channel}, {NULL, NULL}};
