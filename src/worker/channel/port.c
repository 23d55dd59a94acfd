#include "worker/channel/port.h"

#include <stdlib.h>

/* It is in the conduit's list, or in the mail, or at rest. */
typedef struct Bell {
  Completion completion;
  Link link;
  Inbox *inbox;
  struct Port *port; /* NULL once that is collected; only for its loop */
  atomic_bool rung;
} Bell;

typedef struct Port {
  Conduit *conduit;
  Bell *bell;
  WaitQueue receivers, senders;
  uint64_t reminder; /* from conduit_leave */
} Port;

typedef struct Send {
  Request request;
  Message *message;
} Send;

static const Class port_class;

/* These three need the mutex. */

static void ring_bells(Conduit *conduit) {
  for (Link *link; (link = list_pop(&conduit->bells));) {
    Bell *bell = CONTAINER_OF(link, Bell, link);
    bell->rung = true;
    if (!inbox_post(bell->inbox, &bell->completion)) bell->rung = false;
  }
}

static void hang_bell(Port *port) {
  Bell *bell = port->bell;
  if (!bell->rung && !link_in_use(&bell->link)) list_append(&port->conduit->bells, &bell->link);
}

static void admit(Conduit *conduit, Message *message, bool front) {
  (front ? list_prepend : list_append)(&conduit->messages, &message->link);
  conduit->has_carried |= message->channel_count > 0;
  if (conduit->count++ == 0) ring_bells(conduit);
}

static void free_bell(Bell *bell) {
  inbox_release(bell->inbox);
  free(bell);
}

static void on_bell(Loop *loop, Completion *completion) {
  Bell *bell = CONTAINER_OF(completion, Bell, completion);
  Port *port = bell->port;
  bell->rung = false;
  if (!port) free_bell(bell);
  if (!port || !loop) return;
  /* With requests in both lines, each of them keeps the port alive while the other is served. */
  bool receives = port->receivers.wanted;
  if (receives)
    promise_push(loop_state(loop), &CONTAINER_OF(port->receivers.requests, Request, link)->promise);
  wait_queue_serve(loop_state(loop), loop, &port->senders);
  if (receives) wait_queue_serve(loop_state(loop), loop, &port->receivers);
  lua_pop(loop_state(loop), receives);
}

/* Receiving */

static Message *take_message(Port *port, bool *closed) {
  Conduit *conduit = port->conduit;
  mutex_lock(&conduit->mutex);
  Link *link = list_pop(&conduit->messages);
  *closed = conduit->closed;
  if (link && conduit->count-- >= conduit->capacity) ring_bells(conduit);
  if (!link && !*closed) hang_bell(port);
  mutex_unlock(&conduit->mutex);
  return link ? CONTAINER_OF(link, Message, link) : NULL;
}

static void put_back(Conduit *conduit, Message *message) {
  mutex_lock(&conduit->mutex);
  admit(conduit, message, true);
  mutex_unlock(&conduit->mutex);
}

static int unpack(lua_State *L) {
  return message_unpack(L, lua_touserdata(L, 1), lua_touserdata(L, 2), 0, 0);
}

static bool receive_one(lua_State *L, Loop *loop, Request *request) {
  Port *port = CONTAINER_OF(request->queue, Port, receivers);
  bool closed = true;
  Message *message = port->conduit ? take_message(port, &closed) : NULL;
  if (!message) {
    if (closed) lua_pushnil(L);
    return closed && promise_fulfil(L, loop, &request->promise, 1);
  }
  Conduit *conduit = conduit_use(port->conduit);
  lua_pushcfunction(L, unpack);
  lua_pushlightuserdata(L, loop);
  lua_pushlightuserdata(L, message);
  int status = lua_pcall(L, 2, 1, 0);
  bool wanted = promise_pending(&request->promise) && request->wanted;
  if (wanted)
    message_free(message);
  else
    put_back(conduit, message);
  conduit_leave(conduit);
  if (wanted)
    promise_settle(L, loop, &request->promise, status == LUA_OK ? FULFILLED : REJECTED, 1);
  return true;
}

static int pack_again(lua_State *L) {
  const Port *port = lua_touserdata(L, 2);
  Message *message = message_pack(L, lua_touserdata(L, 1),
                                  (Packing){.first = 3, .count = 1, .noun = "the message"});
  if (port->conduit)
    put_back(port->conduit, message);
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
    lua_pushlightuserdata(L, CONTAINER_OF(queue, Port, receivers));
    lua_pushvalue(L, top + 1);
    lua_pcall(L, 3, 0, 0);
  }
  lua_settop(L, top);
}

static int receive(lua_State *L, Loop *loop) {
  static const Kind kind = REQUEST_KIND("receive", EXTERNAL);
  Port *port = object_check(L, loop, 1, &port_class);
  request_new(L, loop, &kind, sizeof(Request), &port->receivers);
  return 1;
}

/* Sending. A send is a request of room, which is wanted from the call. */

static bool send_one(lua_State *L, Loop *loop, Request *request) {
  Port *port = CONTAINER_OF(request->queue, Port, senders);
  Conduit *conduit = port->conduit;
  Send *send = (Send *)request;
  bool closed = true;
  if (conduit) {
    mutex_lock(&conduit->mutex);
    closed = conduit->closed;
    if (!closed && conduit->count < conduit->capacity) {
      admit(conduit, send->message, false);
      send->message = NULL;
    } else if (!closed) {
      hang_bell(port);
    }
    mutex_unlock(&conduit->mutex);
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
  Port *port = object_check(L, loop, 1, &port_class);
  luaL_argcheck(L, !lua_isnoneornil(L, 2), 2, "cannot send nil: it stands for a closed channel");
  lua_settop(L, 2);
  Send *sending = request_new(L, loop, &kind, sizeof *sending, &port->senders);
  sending->message = NULL;
  anchor_reserve(L, loop);
  sending->message =
      message_pack(L, loop, (Packing){.first = 2, .count = 1, .noun = "the message"});
  promise_pin(L, loop, &sending->request.promise, 3);
  request_on_wait(L, loop, &sending->request.promise);
  return 1;
}

static int close_channel(lua_State *L, Loop *loop) {
  Port *port = object_check(L, loop, 1, &port_class);
  if (!port->conduit) return 0;
  mutex_lock(&port->conduit->mutex);
  port->conduit->closed = true;
  ring_bells(port->conduit);
  mutex_unlock(&port->conduit->mutex);
  wait_queue_serve(L, loop, &port->senders);
  wait_queue_serve(L, loop, &port->receivers);
  return 0;
}

/* Ports */

static int collect(lua_State *L, Loop *loop) {
  Port *port = object_check(L, loop, 1, &port_class);
  if (loop_forked(loop)) return 0;
  if (port->reminder) conduits_remind(port->reminder);
  if (!port->conduit) return 0;
  LIST_EACH(link, port->senders.requests) drop_message(CONTAINER_OF(link, Request, link));
  mutex_lock(&port->conduit->mutex);
  list_discard(&port->conduit->bells, &port->bell->link);
  mutex_unlock(&port->conduit->mutex);
  port->bell->port = NULL;
  if (!port->bell->rung) free_bell(port->bell);
  port->reminder = conduit_leave(port->conduit);
  port->conduit = NULL;
  /* This has it finalised once more, in the next collection. */
  if (port->reminder && lua_getmetatable(L, 1)) lua_setmetatable(L, 1);
  return 0;
}

static const Function methods[] = {
    {"send", send, MUTATES}, {"receive", receive, MUTATES}, {"close", close_channel, MUTATES}, {0}};
static const Function metamethods[] = {
    {"__close", close_channel, MUTATES}, {"__gc", collect, COLLECTS}, {0}};
static const Class port_class = {"worker channel", methods, metamethods};

Conduit *port_conduit(lua_State *L, Loop *loop, int index) {
  const Port *port = object_test(L, loop, index, &port_class);
  return port ? port->conduit : NULL;
}

/* With no conduit, it makes one. */
static void push_port(lua_State *L, Loop *loop, Conduit *conduit, lua_Integer capacity) {
  static const WaitQueueKind receiving = {
      .source = "worker channel", .serve = receive_one, .give_back = give_back};
  static const WaitQueueKind sending = {.source = "worker channel", .serve = send_one};
  Port *port = object_new(L, loop, &port_class, sizeof *port, 0);
  port->receivers.kind = &receiving;
  port->senders.kind = &sending;
  Bell *bell = calloc(1, sizeof *bell);
  if (bell) conduit = conduit ? conduit_use(conduit) : conduit_new(capacity);
  if (!bell || !conduit) {
    free(bell);
    raise_no_memory(L);
  }
  bell->completion.deliver = on_bell;
  bell->inbox = inbox_retain(loop_reactor(loop)->inbox);
  bell->port = port;
  port->bell = bell;
  port->conduit = conduit;
}

void port_push(lua_State *L, Loop *loop, Conduit *conduit) { push_port(L, loop, conduit, 0); }

static int new_channel(lua_State *L, Loop *loop) {
  push_port(L, loop, NULL,
            lua_isnoneornil(L, 1) ? LUA_MAXINTEGER
                                  : check_in_range(L, 1, "the capacity", 1, LUA_MAXINTEGER));
  return 1;
}

INTERNAL const Function port_functions[] = {{"worker_channel", new_channel, READS}, {0}};
