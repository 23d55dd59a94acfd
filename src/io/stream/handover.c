/* Whether a stream's descriptor can go to a child or to another thread, with no byte lost. */
#include "io/stream/stream.h"

const char *stream_handover_problem(const Stream *stream) {
  if (stream->ending >= CLOSING) return "it is closed";
  if (stream_is_stacked(stream)) return "it has no descriptor of its own";
  if (stream->uppers) return "a stream on top of it is open";
  if (stream->transport->explain) return "it uses TLS, whose state cannot go with it";
  if (stream->ending != STAYS_OPEN) return "it has been shut down";
  if (stream->read_error || stream->write_error || stream->connection_error) return "it has failed";
  if (stream->opening) return "it is still connecting";
  if (stream->readers.requests) return "a read of it is under way";
  if (stream->pipings) return "a pipe_to leads to it";
  if (output_size(&stream->output) > 0) return "it has unsent bytes: await its flush() first";
  return NULL;
}
