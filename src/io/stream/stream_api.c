/* The table of functions that evloop.h describes for streams. */
#include "io/stream/carrier.h"
#include "scheduler/driver.h"

/* The loop is found through the stream, which costs less than through the registry. Once
 * checked, a stream has a mark that no other userdata has, which spares later checks. */
static Stream *stream_at(lua_State *L, int index) {
  Stream *stream = lua_touserdata(L, index);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  uintptr_t mark = (uintptr_t)stream ^ (uintptr_t)&stream_class;
  if (stream && lua_rawlen(L, index) >= sizeof *stream && stream->api_mark == mark) return stream;
  bool is_stream = stream && lua_getmetatable(L, index);
  if (is_stream) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, &stream_class);
    is_stream = lua_rawequal(L, -1, -2);
    lua_pop(L, 2);
  }
  if (!is_stream) {
    luaL_typeerror(L, index, stream_class.name);
    UNREACHABLE();
  }
  stream->api_mark = mark;
  return stream;
}

/* It runs no Lua code, so what the caller has peeked at stays. */
static Stream *stream_to_change(lua_State *L, int index) {
  Stream *stream = stream_at(L, index);
  loop_refuse_finaliser(L, stream->loop, "use a stream from C");
  if (UNLIKELY(!loop_takes_calls(stream->loop))) loop_admit(L, stream->loop);
  return stream;
}

static evloop_Stream *check(lua_State *L, int argument) {
  Stream *stream = stream_at(L, argument);
  loop_refuse_finaliser(L, stream->loop, "use a stream from C");
  loop_admit(L, stream->loop);
  return (evloop_Stream *)stream;
}

static evloop_Bytes peek(evloop_Stream *handle) {
  const Stream *stream = (Stream *)handle;
  size_t size = stream->ending < CLOSING ? input_size(&stream->input) : 0;
  return (evloop_Bytes){input_bytes(&stream->input), size};
}

/* Each counts as an await, or a task with many small messages buffered would starve the others. */
static void consume(evloop_Stream *handle, size_t size) {
  Stream *stream = (Stream *)handle;
  stream_skip(stream->loop, stream, size);
  await_spend(stream->loop, 1);
}

static void wait_for_input(lua_State *L, int index, size_t size) {
  Stream *stream = stream_to_change(L, index);
  luaL_argcheck(L, stream->can_read, index, "the stream is only for writing");
  stream_push_wait(L, stream->loop, stream, lua_absindex(L, index), size);
}

static void feed(lua_State *L, int index, size_t size, int channel, evloop_Parser parse,
                 int state) {
  Stream *stream = stream_to_change(L, index);
  luaL_argcheck(L, stream->can_read, index, "the stream is only for writing");
  const Class *type = object_class(L, channel);
  luaL_argexpected(L, type && type->allows_hand_over, channel, "channel");
  stream_push_feed(L, stream->loop, stream, lua_absindex(L, index), size, lua_absindex(L, channel),
                   parse, lua_absindex(L, state));
}

static void write_pieces(lua_State *L, int index, const evloop_Bytes *pieces, int count, int tail) {
  Stream *stream = stream_to_change(L, index);
  luaL_argcheck(L, stream->can_write, index, "the stream is only for reading");
  if (tail) luaL_checkstring(L, tail);
  stream_write_pieces(L, stream->loop, stream, lua_absindex(L, index), pieces, count,
                      tail ? lua_absindex(L, tail) : 0);
}

/* Layers */

typedef struct LayerCall {
  evloop_Layer *layer;
  const char *label; /* NULL for `open_layer` */
  unsigned directions;
  bool is_owned;
} LayerCall;

/* Takes a stream and a LayerCall. */
static int attach_layer(lua_State *L) {
  LayerCall *call = lua_touserdata(L, 2);
  Loop *loop = ((Stream *)check(L, 1))->loop;
  lua_settop(L, 1);
  if (call->label) {
    lua_pushstring(L, call->label);
    layered_add(L, loop, call->layer, &call->is_owned);
  } else {
    stacked_open(L, loop, call->layer, call->directions);
    call->is_owned = true;
  }
  return 1;
}

static void attach_or_release(lua_State *L, int index, LayerCall call) {
  index = lua_absindex(L, index);
  if (!lua_checkstack(L, 3)) {
    call.layer->kind->release(call.layer);
    raise_no_memory(L);
  }
  lua_pushcfunction(L, attach_layer);
  lua_pushvalue(L, index);
  lua_pushlightuserdata(L, &call);
  int status = lua_pcall(L, 2, 1, 0);
  if (!call.is_owned) call.layer->kind->release(call.layer);
  if (status != LUA_OK) lua_error(L);
}

static void add_layer(lua_State *L, int index, evloop_Layer *layer, const char *label) {
  attach_or_release(L, index, (LayerCall){.layer = layer, .label = label ? label : "cannot open"});
}

static void open_layer(lua_State *L, int index, evloop_Layer *layer, unsigned directions) {
  attach_or_release(L, index, (LayerCall){.layer = layer, .directions = directions});
}

static evloop_Layer *layer_of(lua_State *L, int index, const evloop_LayerKind *kind) {
  const Stream *stream = stream_at(L, index);
  if (stream->opening || (stream->transport != &layered_transport && !stream_is_stacked(stream)))
    return NULL;
  evloop_Layer *layer = ((Carrier *)stream->state)->layer;
  return layer && layer->kind == kind ? layer : NULL;
}

static evloop_Transfer receive(evloop_Layer *layer, char *buffer, size_t size) {
  return layer->carrier->receive(layer->carrier, buffer, size);
}

static evloop_Transfer send_pieces(evloop_Layer *layer, const evloop_Bytes *pieces, int count) {
  return layer->carrier->send(layer->carrier, pieces, count);
}

/* Connections */

static Nanos to_duration(lua_State *L, double ms) {
  lua_pushnumber(L, ms);
  Nanos duration = check_duration(L, -1);
  lua_pop(L, 1);
  return duration;
}

static Stream *check_connection(lua_State *L, int index) {
  Stream *stream = (Stream *)check(L, index);
  luaL_argcheck(L, stream_is_connection(stream), index, "the stream is not a two-way socket");
  return stream;
}

static void set_timeout(lua_State *L, int index, double ms) {
  Stream *stream = check_connection(L, index);
  stream_set_timeout(L, stream->loop, stream, to_duration(L, ms));
}

static int set_idle(lua_State *L, int index, double ms) {
  Stream *stream = check_connection(L, index);
  return stream_set_idle(stream->loop, stream, to_duration(L, ms));
}

static int reuse(lua_State *L, int index, int careful) {
  Stream *stream = check_connection(L, index);
  return stream_reuse(stream->loop, stream, careful);
}

static void set_idle_after(lua_State *L, int index, double ms) {
  Stream *stream = (Stream *)check(L, index);
  luaL_argcheck(L,
                stream_is_stacked(stream) && stream->can_read &&
                    stream_is_connection(stacked_lower(stream)),
                index, "the stream does not read from a two-way socket beneath");
  stacked_own_lower(stream, to_duration(L, ms));
}

void stream_api_publish(lua_State *L) {
  static const evloop_StreamApi api = {.version = EVLOOP_STREAM_API_VERSION,
                                       .check = check,
                                       .peek = peek,
                                       .consume = consume,
                                       .wait = wait_for_input,
                                       .write = write_pieces,
                                       .add_layer = add_layer,
                                       .open_layer = open_layer,
                                       .layer_of = layer_of,
                                       .receive = receive,
                                       .send = send_pieces,
                                       .look = stacked_look,
                                       .skip = stacked_skip,
                                       .set_timeout = set_timeout,
                                       .set_idle = set_idle,
                                       .reuse = reuse,
                                       .set_idle_after = set_idle_after,
                                       .feed = feed};
  lua_pushlightuserdata(L, (void *)&api);
  lua_setfield(L, LUA_REGISTRYINDEX, EVLOOP_STREAM_API_KEY);
}
