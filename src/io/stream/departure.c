/* Clients come and go, so to `serve` the departure of a handler's own peer is no failure. The same
 * error from any other stream is one, so errors are told apart by the stream that made them. */
#include "io/stream/stream.h"

#include "platform/socket.h"

#include <errno.h>

/* From an error object to the address of its stream. */
static const RegistryKey departures = {"k"};

bool stream_is_departure(Stream *stream, int error) {
  if (!stream->served || stream->blames_peer) return stream->served;
  if (error != ETRANSPORT) return error == EPIPE || socket_is_cut_off(-error);
  const char *code;
  stream->transport->explain(stream, &code);
  return strcmp(code, "eof") == 0;
}

void stream_note_departure(lua_State *L, Stream *stream) {
  if (!stream->served) return;
  lua_pushvalue(L, -1);
  lua_pushlightuserdata(L, stream_bottom(stream));
  registry_store(L, &departures);
}

/* Takes a stream, and whether every error of its reads is to count as a departure. */
static int mark_served(lua_State *L, Loop *loop) {
  Stream *stream = stream_check(L, loop);
  stream->served = true;
  stream->blames_peer = lua_toboolean(L, 2);
  return 0;
}

/* Takes a stream, or nil for any that is served, and an error. */
static int is_departure(lua_State *L, Loop *loop) {
  const Stream *stream = lua_isnil(L, 1) ? NULL : stream_check(L, loop);
  lua_settop(L, 2);
  registry_lookup_at(L, 2, &departures);
  lua_pushboolean(L, stream ? lua_touserdata(L, -1) == stream : !lua_isnil(L, -1));
  return 1;
}

/* Takes a stream, which the caller keeps alive. Returns a promise that settles once that has been
 * closed or aborted, or cannot be written to. It reads nothing. */
static int when_closed(lua_State *L, Loop *loop) {
  drain_push(L, loop, stream_check(L, loop), 1, DRAIN_SCOPE, 0);
  return 1;
}

INTERNAL const Function departure_functions[] = {{"mark_served", mark_served, MUTATES},
                                                 {"is_departure", is_departure, READS},
                                                 {"when_closed", when_closed, MUTATES},
                                                 {0}};
