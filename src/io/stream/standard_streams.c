/* Standard input, output and error, as streams. */
#include "io/stream/stream.h"

static int open_standard(lua_State *L, Loop *loop) {
  static const Transport *const transports[] = {[TYPE_FILE] = &file_transport,
                                                [TYPE_PIPE] = &shared_pipe_transport,
                                                [TYPE_SOCKET] = &unix_transport,
                                                [TYPE_TERMINAL] = &terminal_transport};
  int fd, standard = (int)check_in_range(L, 1, "the descriptor", 0, 2);
  Stream *stream = stream_new(L, loop);
  DescriptorType type;
  int error = descriptor_open_standard(standard, &fd, &type);
  if (error) return raise_errno(L, error, "cannot open a standard stream");
  stream_attach(loop, stream, transports[type], fd, standard == 0 ? IO_READ : IO_WRITE);
  stream->handle.permanent = true;
  return 1;
}

INTERNAL const Function standard_streams_functions[] = {{"open_standard", open_standard, READS},
                                                        {0}};
