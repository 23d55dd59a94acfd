#include "io/process/given.h"

#include "io/fs/file_position.h"
#include "platform/files.h"
#include "platform/spawn.h"
#include "platform/stdio_input.h"

#include <errno.h>

static const char *const names[] = {"stdin", "stdout", "stderr"};

static const char unread[] = "it has bytes that were read ahead, and that the child would miss";

static bool goes_right_way(const Stream *stream, const luaL_Stream *file, int standard) {
  if (stream) return standard == 0 ? stream->can_read : stream->can_write;
  return !file->closef || spawn_can_use(descriptor_of_file(file->f), standard);
}

const char *given_misuse(lua_State *L, Loop *loop, int argument, int standard) {
  const Stream *stream = object_test(L, loop, argument, &stream_class);
  const luaL_Stream *file = luaL_testudata(L, argument, LUA_FILEHANDLE);
  const char *problem = NULL;
  if (!stream && !file)
    problem = "must be a string, a stream or a Lua file";
  else if (!goes_right_way(stream, file, standard))
    problem = standard == 0 ? "is only for writing" : "is only for reading";
  return problem ? lua_pushfstring(L, "option '%s' %s", names[standard], problem) : NULL;
}

static void refuse(lua_State *L, int standard, const char *code, const char *problem) {
  error_push(L, code, "cannot give that %s to a child: %s", names[standard], problem);
  lua_error(L);
}

static Given prepare_file(lua_State *L, const luaL_Stream *file, int standard) {
  if (!file->closef) refuse(L, standard, "closed", "it is closed");
  int error = stdio_empty_buffer(file->f);
  if (error == EBUSY) refuse(L, standard, "EBUSY", unread);
  if (error)
    raise_errno(L, error, lua_pushfstring(L, "cannot flush the child's %s", names[standard]));
  return (Given){.fd = descriptor_of_file(file->f)};
}

/* Moves a file's descriptor to the stream's position, or says why it cannot. The `state` of a
 * device that has no position is what a read on the thread pool has brought. */
static const char *rewind_file(Stream *stream) {
  if (file_is_busy(stream) || file_is_seeking(stream)) return "a read or seek of it is under way";
  file_unread(stream);
  return stream->state && file_seek(stream->watch.fd, 0, SEEK_CUR) < 0 ? unread : NULL;
}

static Given prepare_stream(lua_State *L, Loop *loop, Stream *stream, int standard) {
  loop_refuse_finaliser(L, loop, "give a stream to a child");
  if (stream->anchor && !stream->opening) stream_flush_queue_now(L, loop, stream);
  const char *problem = stream_handover_problem(stream);
  if (!problem && stream->transport == &file_transport) problem = rewind_file(stream);
  if (!problem && input_size(&stream->input) > 0) problem = unread;
  if (problem) refuse(L, standard, stream->ending >= CLOSING ? "closed" : "EBUSY", problem);
  if (stream->is_standard) return (Given){.fd = stream->standard_fd};
  return (Given){.fd = stream->watch.fd, .moved = stream->transport->is_file ? NULL : stream};
}

Given given_prepare(lua_State *L, Loop *loop, int argument, int standard) {
  const char *misuse = given_misuse(L, loop, argument, standard);
  luaL_argcheck(L, !misuse, argument, misuse);
  Stream *stream = object_test(L, loop, argument, &stream_class);
  return stream ? prepare_stream(L, loop, stream, standard)
                : prepare_file(L, lua_touserdata(L, argument), standard);
}

void given_begin(const Given given[3]) {
  for (int i = 0; i < 3; i++)
    if (given[i].moved) spawn_set_blocking(given[i].fd, true);
}

void given_end(Loop *loop, const Given given[3], bool started) {
  for (int i = 0; i < 3; i++) {
    if (!given[i].moved) continue;
    if (started)
      stream_release(loop, given[i].moved);
    else
      spawn_set_blocking(given[i].fd, false);
  }
}
