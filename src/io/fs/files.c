/* The functions beneath evloop.fs. Each but `file_stamp` is one call on the thread pool. */
#include "io/blocking_call.h"
#include "io/fs/file_order.h"
#include "io/stream/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define READ_LIMIT ((lua_Integer)1 << 30)
#define NAMES_PER_TURN 2048

/* For the argument after a function's last. A number passes, such as the count from `gsub`. */
static void refuse_options(lua_State *L, int argument) {
  if (lua_istable(L, argument))
    check_option_names(L, argument, (const char *const[]){NULL});
  else if (!lua_isnoneornil(L, argument) && lua_type(L, argument) != LUA_TNUMBER)
    luaL_argerror(L, argument,
                  lua_pushfstring(L, "unknown option '%s'", luaL_tolstring(L, argument, NULL)));
}

static bool flag_option(lua_State *L, const char *name, bool fallback) {
  refuse_options(L, 3);
  if (lua_isnoneornil(L, 2)) return fallback;
  check_option_names(L, 2, (const char *const[]){name, NULL});
  return push_option(L, 2, name, LUA_TBOOLEAN) ? lua_toboolean(L, -1) : fallback;
}

/* Unless the work must wait, this closes its descriptor, as closing can take long too. */
static void close_or_wait(BlockingCall *op, int error, unsigned events) {
  if (error != EAGAIN && op->fd >= 0) {
    error = file_close_after(op->fd, error);
    op->fd = -1;
  }
  blocking_end_or_wait(op, error, events);
}

static void do_read(BlockingCall *op) {
  int error = op->fd < 0 ? file_open(op->subject, FILE_READ, &op->fd) : 0;
  if (!error) error = file_read_rest(op->fd, op->setting, &op->bytes);
  if (error == EFBIG) op->bytes.size = SIZE_MAX;
  close_or_wait(op, error == EFBIG ? 0 : error, IO_READ);
}

static int push_content(lua_State *L, BlockingCall *op) {
  if (op->bytes.size == SIZE_MAX) {
    error_push(L, "limit", "cannot read %s: it is larger than the limit of %I bytes", op->subject,
               (lua_Integer)op->setting);
    error_set_path(L, op->subject);
    return lua_error(L);
  }
  lua_pushlstring(L, op->bytes.data, op->bytes.size);
  return 1;
}

static int read_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("read"), .work = do_read, .push = push_content};
  refuse_options(L, 3);
  lua_Integer limit =
      lua_isnoneornil(L, 2) ? READ_LIMIT : check_in_range(L, 2, "the limit", 0, LUA_MAXINTEGER);
  return blocking_start(L, loop, &kind, check_text(L, 1),
                        (uint64_t)limit < SIZE_MAX / 2 ? (size_t)limit : SIZE_MAX / 2, (Slice){0});
}

/* The result says whether the descriptor is shared. */
static void do_write(BlockingCall *op) {
  bool *shared = op->result;
  int error = op->fd < 0 ? file_replace(op->subject, op->data, &op->call.skip) : 0;
  if (error == EIRREPLACEABLE)
    error = op->call.skip ? ECANCELED : file_open_in_place(op->subject, &op->fd, shared);
  if (op->fd >= 0) error = file_write_in_place(op->fd, *shared, &op->data);
  close_or_wait(op, error, IO_WRITE);
}

static int write_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {
      BLOCKING_KIND("write"), .changes_files = true,       .claims = 1,
      .borrows = true,        .result_size = sizeof(bool), .work = do_write};
  luaL_checkstring(L, 2);
  refuse_options(L, 3);
  return blocking_start(L, loop, &kind, check_text(L, 1), 0, (Slice){0});
}

static void do_open(BlockingCall *op) {
  int error = file_open(op->subject, (FileMode)op->setting, &op->fd);
  if (!error) *(DescriptorType *)op->result = file_prepare_stream(op->fd);
  blocking_end_or_wait(op, error, IO_WRITE);
}

static int push_stream(lua_State *L, BlockingCall *op) {
  DescriptorType type = *(DescriptorType *)op->result;
  const Transport *transport = type == TYPE_PIPE       ? &fifo_transport
                               : type == TYPE_TERMINAL ? &terminal_transport
                                                       : &file_transport;
  Stream *stream = stream_new(L, op->loop);
  stream->path = lua_pushstring(L, op->subject);
  lua_setiuservalue(L, -2, STREAM_LABEL);
  if (transport == &file_transport && op->setting != FILE_READ && !file_order_add(stream))
    raise_no_memory(L);
  stream_attach(op->loop, stream, transport, op->fd, op->setting == FILE_READ ? IO_READ : IO_WRITE);
  op->fd = -1;
  return 1;
}

#define OPEN_KIND(paths)                                                                           \
  {                                                                                                \
    BLOCKING_KIND("open"), .claims = (paths), .result_size = sizeof(DescriptorType),               \
                           .work = do_open, .push = push_stream                                    \
  }

static int open_file(lua_State *L, Loop *loop) {
  static const BlockingKind reading = OPEN_KIND(0), writing = OPEN_KIND(1);
  static const char *const modes[] = {"r", "w", "a", "x", "rb", "wb", "ab", "xb", NULL};
  const char *path = check_text(L, 1);
  size_t mode = (size_t)luaL_checkoption(L, 2, "r", modes) % 4;
  refuse_options(L, 3);
  return blocking_start(L, loop, mode == FILE_READ ? &reading : &writing, path, mode, (Slice){0});
}

static void do_stat(BlockingCall *op) {
  op->error = file_status(op->subject, op->setting, op->result);
}

static int push_status(lua_State *L, BlockingCall *op) {
  const FileStatus *status = op->result;
  lua_createtable(L, 0, 5);
  table_set_string(L, "type", status->type);
  lua_pushnumber(L, status->modified);
  lua_setfield(L, -2, "modified");
  table_set_integer(L, "size", status->size);
  table_set_integer(L, "mode", status->mode);
  table_set_integer(L, "inode", status->inode);
  return 1;
}

static int stat_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("stat"), .result_size = sizeof(FileStatus),
                                    .work = do_stat, .push = push_status};
  const char *path = check_text(L, 1);
  return blocking_start(L, loop, &kind, path, flag_option(L, "follow", true), (Slice){0});
}

static int compare_names(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Leaves `bytes` with the names, and after them a sorted list of `setting` pointers. */
static void do_list(BlockingCall *op) {
  Bytes *names = &op->bytes;
  op->error = directory_list(op->subject, names);
  for (size_t i = 0; i < names->size; i++) op->setting += names->data[i] == '\0';
  if (op->error || !op->setting) return;
  names->size = (names->size / sizeof(char *) + 1) * sizeof(char *);
  char *name = realloc(names->data, names->size + op->setting * sizeof(char *));
  if (!name) {
    op->error = ENOMEM;
    return;
  }
  names->data = name;
  names->capacity = names->size + op->setting * sizeof(char *);
  char **list = (char **)(void *)(name + names->size);
  for (size_t i = 0; i < op->setting; i++, name += strlen(name) + 1) list[i] = name;
  qsort(list, op->setting, sizeof *list, compare_names);
}

static int push_names(lua_State *L, BlockingCall *op) {
  if (op->pushed == 0) lua_createtable(L, (int)op->setting, 0);
  for (int i = 0; i < NAMES_PER_TURN && op->pushed < op->setting; i++) {
    lua_pushstring(L, ((char **)(void *)(op->bytes.data + op->bytes.size))[op->pushed]);
    lua_rawseti(L, -2, (lua_Integer)++op->pushed);
  }
  return op->pushed < op->setting ? PUSH_UNFINISHED : 1;
}

static int list_directory(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("list"), .work = do_list, .push = push_names};
  refuse_options(L, 2);
  return blocking_start(L, loop, &kind, check_text(L, 1), 0, (Slice){0});
}

static void do_mkdir(BlockingCall *op) {
  op->error = directory_make((char *)op->data.data, op->setting);
}

/* The work cuts its copy of the path up, while the loop may be showing the other. */
static int make_directory(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("mkdir"), .changes_files = true, .claims = 1,
                                    .work = do_mkdir};
  const char *path = check_text(L, 1);
  return blocking_start(L, loop, &kind, path, flag_option(L, "parents", false),
                        (Slice){path, strlen(path)});
}

static void do_rename(BlockingCall *op) { op->error = file_rename(op->subject, op->data.data); }

static int rename_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("rename"), .changes_files = true, .claims = 2,
                                    .work = do_rename};
  refuse_options(L, 3);
  const char *to = check_text(L, 2);
  return blocking_start(L, loop, &kind, check_text(L, 1), 0, (Slice){to, strlen(to)});
}

static void do_remove(BlockingCall *op) { op->error = file_remove(op->subject); }

static int remove_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("remove"), .changes_files = true, .claims = 1,
                                    .work = do_remove};
  refuse_options(L, 2);
  return blocking_start(L, loop, &kind, check_text(L, 1), 0, (Slice){0});
}

/* A string that changes when the file does; none if there is no file. It skips the thread pool. */
static int file_stamp(lua_State *L, Loop *loop) {
  (void)loop;
  FileStatus status;
  if (file_status(check_text(L, 1), true, &status) != 0) return 0;
  int64_t parts[] = {status.device, status.inode, status.size, (int64_t)(status.modified * 1e6)};
  lua_pushlstring(L, (const char *)parts, sizeof parts);
  return 1;
}

INTERNAL const Function files_functions[] = {
    {"file_stamp", file_stamp, READS},           {"read_file", read_file, MUTATES},
    {"write_file", write_file, MUTATES},         {"open_file", open_file, MUTATES},
    {"stat_file", stat_file, MUTATES},           {"list_directory", list_directory, MUTATES},
    {"make_directory", make_directory, MUTATES}, {"rename_file", rename_file, MUTATES},
    {"remove_file", remove_file, MUTATES},       {0}};
