/* io.read, io.lines and the methods `read` and `lines`. A file that cannot block is left to the
 * stock functions. For the others, the formats are read here as the io library reads them. */
#include "background/background.h"
#include "background/stock/stock.h"
#include "platform/descriptor.h"
#include "platform/stdio_input.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <lualib.h>
#include <string.h>

enum { IO_READ_ENTRY, IO_LINES_ENTRY, FILE_READ_ENTRY, FILE_LINES_ENTRY };

/* Where the io library keeps the default input file. */
#define INPUT_KEY "_IO_input"

/* The io library's limit. */
#define MAX_NUMERAL 200

/* From a file to whether a read of it can block. */
static const RegistryKey blocking_files_key = {"k"};

#define CHUNK_SIZE ((size_t)LUAL_BUFFERSIZE)

/* Waiting is done outside stdio, whose lock on the FILE would stop a task's io.popen or fflush. */

/* It lasts for one call from Lua, which keeps the file on its stack. */
typedef struct FileReader {
  lua_State *L;
  Loop *loop; /* NULL once tasks cannot run in this call */
  luaL_Stream *stream;
  int error; /* the errno value of the last read that failed, or 0 */

  lua_Hook hook; /* the main coroutine's, as last seen; Ctrl-C changes it */
  bool interrupted;
  lua_CFunction close; /* the file's own, while it has ours */
  InputWait wait;
} FileReader;

/* Input that comes this soon is waited for without the cost of an InputWait. A signal in that time
 * has the effect of one that came just before the read. */
#define BRIEF_WAIT MILLISECOND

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

/* These two read less than they are asked for only at the end of input or after an error. They
 * raise if a task has closed the file. With `line`, the first also stops after a newline. */
static size_t file_reader_read(FileReader *reader, char *buffer, size_t size, bool line) {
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

static int file_reader_getc(FileReader *reader) {
  if (!await_input(reader, 1)) return EOF;
  int byte = getc(reader->stream->f);
  if (byte == EOF) note_error(reader);
  return byte;
}

/* Formats. Each pushes one value, and returns whether it has read one. */

typedef struct Numeral {
  FileReader *reader;
  int next; /* the byte after `text` */
  size_t length;
  bool too_long;
  char text[MAX_NUMERAL + 1];
} Numeral;

static bool take_one_of(Numeral *numeral, const char *bytes) {
  if (numeral->next <= 0 || !strchr(bytes, numeral->next)) return false;
  numeral->too_long = numeral->length == MAX_NUMERAL;
  if (numeral->too_long) return false;
  numeral->text[numeral->length++] = (char)numeral->next;
  numeral->next = file_reader_getc(numeral->reader);
  return true;
}

static bool take_digits(Numeral *numeral, bool hexadecimal) {
  size_t before = numeral->length;
  while (take_one_of(numeral, hexadecimal ? "0123456789abcdefABCDEF" : "0123456789")) continue;
  return numeral->length > before;
}

static bool read_number(lua_State *L, FileReader *reader) {
  Numeral numeral = {.reader = reader};
  do numeral.next = file_reader_getc(reader);
  while (isspace(numeral.next));
  take_one_of(&numeral, "+-");
  bool zero = take_one_of(&numeral, "0");
  bool hexadecimal = zero && take_one_of(&numeral, "xX");
  bool has_digits = take_digits(&numeral, hexadecimal) || (zero && !hexadecimal);
  if (take_one_of(&numeral, (char[]){'.', lua_getlocaledecpoint(), '\0'}))
    has_digits |= take_digits(&numeral, hexadecimal);
  if (has_digits && take_one_of(&numeral, hexadecimal ? "pP" : "eE")) {
    take_one_of(&numeral, "+-");
    take_digits(&numeral, false);
  }
  ungetc(numeral.next, reader->stream->f);
  if (!numeral.too_long && lua_stringtonumber(L, numeral.text)) return true;
  lua_pushnil(L);
  return false;
}

static bool read_line(lua_State *L, FileReader *reader, bool keeps_newline) {
  luaL_Buffer line;
  luaL_buffinit(L, &line);
  size_t count;
  bool has_newline;
  do {
    char *chunk = luaL_prepbuffsize(&line, CHUNK_SIZE);
    count = file_reader_read(reader, chunk, CHUNK_SIZE, true);
    has_newline = count > 0 && chunk[count - 1] == '\n';
    luaL_addsize(&line, count - (has_newline && !keeps_newline));
  } while (count == CHUNK_SIZE && !has_newline);
  bool found = has_newline || luaL_bufflen(&line) > 0;
  luaL_pushresult(&line);
  return found;
}

static bool read_all(lua_State *L, FileReader *reader) {
  luaL_Buffer all;
  luaL_buffinit(L, &all);
  for (size_t count = CHUNK_SIZE; count == CHUNK_SIZE; luaL_addsize(&all, count))
    count = file_reader_read(reader, luaL_prepbuffsize(&all, CHUNK_SIZE), CHUNK_SIZE, false);
  luaL_pushresult(&all);
  return true;
}

static bool read_bytes(lua_State *L, FileReader *reader, size_t size) {
  luaL_Buffer bytes;
  size_t count = file_reader_read(reader, luaL_buffinitsize(L, &bytes, size), size, false);
  luaL_pushresultsize(&bytes, count);
  return count > 0;
}

static bool read_nothing(lua_State *L, FileReader *reader) {
  int next = file_reader_getc(reader);
  ungetc(next, reader->stream->f);
  lua_pushliteral(L, "");
  return next != EOF;
}

static bool read_format(lua_State *L, FileReader *reader, int argument) {
  if (lua_type(L, argument) == LUA_TNUMBER) {
    size_t size = (size_t)luaL_checkinteger(L, argument);
    return size ? read_bytes(L, reader, size) : read_nothing(L, reader);
  }
  const char *format = luaL_checkstring(L, argument);
  char letter = format[format[0] == '*'];
  if (letter == 'l' || letter == 'L') return read_line(L, reader, letter == 'L');
  if (letter == 'n') return read_number(L, reader);
  luaL_argcheck(L, letter == 'a', argument, "invalid format");
  return read_all(L, reader);
}

/* The stack holds one value other than the formats, which begin at `first`. */
static int read_formats(lua_State *L, Loop *loop, luaL_Stream *stream, int first) {
  int formats = lua_gettop(L) - 1, count = 0;
  FileReader reader = {.L = L, .loop = loop, .stream = stream};
  if (loop) reader.hook = blocking_foreign_hook(loop);
  clearerr(stream->f);
  bool found = true;
  if (formats == 0) {
    found = read_line(L, &reader, false);
    count = 1;
  } else {
    luaL_checkstack(L, formats + LUA_MINSTACK, "too many arguments");
    while (found && count < formats) found = read_format(L, &reader, first + count++);
  }
  if (reader.error) {
    errno = reader.error;
    return luaL_fileresult(L, false, NULL);
  }
  if (!found) {
    lua_pop(L, 1);
    luaL_pushfail(L);
  }
  return count;
}

/* Reading */

/* The value at an absolute index, if it is an open file that can block. The answer is remembered,
 * because a system call would take longer than reading a line does. */
static luaL_Stream *blocking_file(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TUSERDATA) return NULL;
  registry_push_table(L, &blocking_files_key);
  lua_pushvalue(L, index);
  bool known = lua_rawget(L, -2) != LUA_TNIL, blocks = lua_toboolean(L, -1);
  lua_pop(L, 2);
  if (known && !blocks) return NULL;
  luaL_Stream *stream = luaL_testudata(L, index, LUA_FILEHANDLE);
  if (!stream || !stream->closef) return NULL;
  if (known) return stream;
  blocks = stdio_can_block(stream->f);
  lua_pushvalue(L, index);
  lua_pushboolean(L, blocks);
  registry_store(L, &blocking_files_key);
  return blocks ? stream : NULL;
}

static int io_read(lua_State *L) {
  Loop *loop = stock_loop_for_wait(L);
  lua_getfield(L, LUA_REGISTRYINDEX, INPUT_KEY);
  luaL_Stream *stream = loop ? blocking_file(L, lua_gettop(L)) : NULL;
  if (stream) return read_formats(L, loop, stream, 1);
  lua_pop(L, 1);
  return read_replacements[IO_READ_ENTRY].stock(L);
}

static int file_read(lua_State *L) {
  Loop *loop = stock_loop_for_wait(L);
  luaL_Stream *stream = loop ? blocking_file(L, 1) : NULL;
  return stream ? read_formats(L, loop, stream, 2) : read_replacements[FILE_READ_ENTRY].stock(L);
}

/* Iterating */

/* The upvalues of the stock iterator, and so of this one. The formats follow them. */
enum { ITERATED_FILE = 1, FORMAT_COUNT, CLOSES_AT_END };

static int next_line(lua_State *L) {
  luaL_Stream *stream = lua_touserdata(L, lua_upvalueindex(ITERATED_FILE));
  if (!stream->closef) return luaL_error(L, "file is already closed");
  int formats = (int)lua_tointeger(L, lua_upvalueindex(FORMAT_COUNT));
  lua_settop(L, 1);
  luaL_checkstack(L, formats + 1, "too many arguments");
  for (int i = 1; i <= formats; i++) lua_pushvalue(L, lua_upvalueindex(CLOSES_AT_END + i));
  int count = read_formats(L, stock_loop_for_wait(L), stream, 2);
  if (lua_toboolean(L, -count)) return count;
  if (count > 1) return luaL_error(L, "%s", lua_tostring(L, 1 - count));
  lua_CFunction close_file = stream->closef;
  if (close_file && lua_toboolean(L, lua_upvalueindex(CLOSES_AT_END))) {
    lua_settop(L, 0);
    lua_pushvalue(L, lua_upvalueindex(ITERATED_FILE));
    stream->closef = NULL;
    close_file(L);
  }
  return 0;
}

/* Calls the stock function, and exchanges the iterator among its results if the file can block. */
static int lines(lua_State *L, int entry) {
  int count = read_replacements[entry].stock(L);
  int iterator = lua_absindex(L, -count), top = lua_gettop(L);
  const Loop *loop = stock_loop_for_wait(L);
  if (loop && lua_getupvalue(L, iterator, ITERATED_FILE) && blocking_file(L, top + 1)) {
    int upvalues = 1;
    do luaL_checkstack(L, 1, NULL);
    while (lua_getupvalue(L, iterator, upvalues + 1) && ++upvalues);
    lua_pushcclosure(L, next_line, upvalues);
    lua_replace(L, iterator);
  }
  lua_settop(L, top);
  return count;
}

static int io_lines(lua_State *L) { return lines(L, IO_LINES_ENTRY); }
static int file_lines(lua_State *L) { return lines(L, FILE_LINES_ENTRY); }

Replacement read_replacements[] = {
    [IO_READ_ENTRY] = {LUA_IOLIBNAME, "read", .function = io_read},
    [IO_LINES_ENTRY] = {LUA_IOLIBNAME, "lines", .function = io_lines},
    [FILE_READ_ENTRY] = {FILE_METHODS, "read", .function = file_read},
    [FILE_LINES_ENTRY] = {FILE_METHODS, "lines", .function = file_lines},
    {0}};
