#include "background/stock/file_reader.h"
#include "background/background.h"

#include "background/safepoint.h"
#include "background/stock/stock.h"
#include "platform/descriptor.h"
#include "platform/poller.h"
#include "platform/stdio_input.h"

#include <errno.h>

/* Input that comes this soon is waited for without the cost of an InputWait. A signal in that time
 * has the effect of one that came just before the read. */
#define BRIEF_WAIT MILLISECOND

void file_reader_init(FileReader *reader, lua_State *L, Loop *loop, luaL_Stream *stream) {
  *reader = (FileReader){.L = L, .loop = loop, .stream = stream};
  if (loop) reader->hook = blocking_foreign_hook(loop);
  clearerr(stream->f);
}

static void poll_briefly(void *fd) {
  descriptor_probe(*(const int *)fd, IO_READ, clock_now() + BRIEF_WAIT);
}

/* Ctrl-C that came while this thread was not asleep is known by the hook that `lua` sets for it. */
static bool is_interrupted(FileReader *reader) {
  lua_Hook hook = blocking_foreign_hook(reader->loop);
  bool interrupted = reader->interrupted || (hook && hook != reader->hook);
  reader->hook = hook;
  reader->interrupted = false;
  return interrupted;
}

void file_reader_notice_hook(FileReader *reader, lua_Hook hook) {
  if (hook && hook != reader->hook && !loop_forked(reader->loop)) input_wait_cancel(&reader->wait);
}

static void sleep_until_input(void *argument) {
  FileReader *reader = argument;
  reader->interrupted = !input_wait_sleep(&reader->wait);
}

/* The file's closing function during a wait, so that any way of closing it ends the wait. */
static int close_awaited_file(lua_State *L) {
  FileReader *reader = background_of(stock_loop(L))->file_reader;
  if (!loop_forked(reader->loop)) input_wait_cancel(&reader->wait);
  return reader->close(L);
}

static bool wait_briefly(FileReader *reader) {
  int fd = descriptor_of_file(reader->stream->f);
  return stdio_prepare_to_wait(reader->stream->f) &&
         safe_points_wait(reader->L, reader->loop, poll_briefly, &fd);
}

static bool wait_for_input(FileReader *reader) {
  luaL_Stream *stream = reader->stream;
  if (!input_wait_begin(&reader->wait, descriptor_of_file(stream->f))) return false;
  background_of(reader->loop)->file_reader = reader;
  reader->close = stream->closef;
  stream->closef = close_awaited_file;
  bool waited = safe_points_wait(reader->L, reader->loop, sleep_until_input, reader);
  if (stream->closef) stream->closef = reader->close;
  background_of(reader->loop)->file_reader = NULL;
  input_wait_end(&reader->wait);
  return waited;
}

/* Returns how many of `size` bytes to ask stdio for now, or 0 if a signal has ended the read. */
static size_t await_input(FileReader *reader, size_t size) {
  for (bool first = true;; first = false) {
    if (!reader->stream->closef) luaL_error(reader->L, "attempt to use a closed file");
    if (!reader->loop) return size;
    size_t available = reader->interrupted ? 0 : stdio_available(reader->stream->f);
    if (available) return available < size ? available : size;
    if (is_interrupted(reader)) break;
    if (!(first ? wait_briefly : wait_for_input)(reader)) reader->loop = NULL;
  }
  reader->error = EINTR;
  return 0;
}

static void note_error(FileReader *reader) {
  if (ferror(reader->stream->f) && !feof(reader->stream->f)) reader->error = errno;
}

size_t file_reader_read(FileReader *reader, char *buffer, size_t size, bool line) {
  size_t total = 0;
  for (size_t wanted; total < size && (wanted = await_input(reader, size - total));) {
    FILE *file = reader->stream->f;
    size_t count = line ? stdio_read_line(file, buffer + total, wanted)
                        : fread(buffer + total, 1, wanted, file);
    total += count;
    if (line && count && buffer[total - 1] == '\n') break;
    if (count == wanted) continue;
    note_error(reader);
    break;
  }
  return total;
}

int file_reader_getc(FileReader *reader) {
  if (!await_input(reader, 1)) return EOF;
  int byte = getc(reader->stream->f);
  if (byte == EOF) note_error(reader);
  return byte;
}
