/* The functions beneath evloop.fs. Each but `file_stamp` is one call on the thread pool. */
#include "io/blocking_call.h"
#include "io/stream/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define READ_LIMIT ((lua_Integer)1 << 30)

static bool flag_option(lua_State *L, const char *name, bool fallback) {
  if (lua_isnoneornil(L, 2)) return fallback;
  check_option_names(L, 2, (const char *const[]){name, NULL});
  return push_option(L, 2, name, LUA_TBOOLEAN) ? lua_toboolean(L, -1) : fallback;
}

static void do_read(BlockingCall *op) {
  int error = file_read_whole(op->subject, op->setting, &op->bytes);
  if (error == EFBIG)
    op->bytes.size = SIZE_MAX;
  else
    op->error = error;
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
  lua_Integer limit =
      lua_isnoneornil(L, 2) ? READ_LIMIT : check_in_range(L, 2, "the limit", 0, LUA_MAXINTEGER);
  return blocking_start(L, loop, &kind, check_text(L, 1),
                        (uint64_t)limit < SIZE_MAX / 2 ? (size_t)limit : SIZE_MAX / 2, (Slice){0});
}

static bool state_is_open(void *op) {
  Inbox *inbox = ((BlockingCall *)op)->inbox;
  bool open = inbox_lock_open(inbox);
  if (open) inbox_unlock(inbox);
  return open;
}

/* A write to a pipe may outlast the state and cannot be taken back, so it gets a copy. */
static int overwrite_with_copy(BlockingCall *op) {
  op->bytes.data = malloc(op->data.size + 1);
  if (!op->bytes.data) return ENOMEM;
  if (!inbox_lock_open(op->inbox)) return ETIMEDOUT;
  memcpy(op->bytes.data, op->data.data, op->data.size);
  inbox_unlock(op->inbox);
  return file_overwrite(op->subject, (Slice){op->bytes.data, op->data.size});
}

static void do_write(BlockingCall *op) {
  op->error = file_is_special(op->subject) ? overwrite_with_copy(op)
                                           : file_replace(op->subject, op->data, state_is_open, op);
}

static int write_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("write"), .changes_files = true, .borrows = true,
                                    .work = do_write};
  luaL_checkstring(L, 2);
  return blocking_start(L, loop, &kind, check_text(L, 1), 0, (Slice){0});
}

static void do_open(BlockingCall *op) {
  op->error = file_open(op->subject, (FileMode)op->setting, &op->fd);
}

static int push_stream(lua_State *L, BlockingCall *op) {
  Stream *stream = stream_new(L, op->loop);
  stream->path = lua_pushstring(L, op->subject);
  lua_setiuservalue(L, -2, STREAM_LABEL);
  stream_attach(op->loop, stream, &file_transport, op->fd,
                op->setting == FILE_READ ? IO_READ : IO_WRITE);
  op->fd = -1;
  return 1;
}

static int open_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("open"), .work = do_open, .push = push_stream};
  static const char *const modes[] = {"r", "w", "a", "x", "rb", "wb", "ab", "xb", NULL};
  return blocking_start(L, loop, &kind, check_text(L, 1),
                        (size_t)luaL_checkoption(L, 2, "r", modes) % 4, (Slice){0});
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
  char **list = (char **)(void *)(name + names->size);
  for (size_t i = 0; i < op->setting; i++, name += strlen(name) + 1) list[i] = name;
  qsort(list, op->setting, sizeof *list, compare_names);
}

static int push_names(lua_State *L, BlockingCall *op) {
  lua_createtable(L, (int)op->setting, 0);
  for (size_t i = 0; i < op->setting; i++) {
    lua_pushstring(L, ((char **)(void *)(op->bytes.data + op->bytes.size))[i]);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

static int list_directory(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("list"), .work = do_list, .push = push_names};
  return blocking_start(L, loop, &kind, check_text(L, 1), 0, (Slice){0});
}

static void do_mkdir(BlockingCall *op) {
  op->error = directory_make((char *)op->data.data, op->setting);
}

/* The work cuts its copy of the path up, while the loop may be showing the other. */
static int make_directory(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("mkdir"), .changes_files = true,
                                    .work = do_mkdir};
  const char *path = check_text(L, 1);
  return blocking_start(L, loop, &kind, path, flag_option(L, "parents", false),
                        (Slice){path, strlen(path)});
}

static void do_rename(BlockingCall *op) { op->error = file_rename(op->subject, op->data.data); }

static int rename_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("rename"), .changes_files = true,
                                    .work = do_rename};
  const char *to = check_text(L, 2);
  return blocking_start(L, loop, &kind, check_text(L, 1), 0, (Slice){to, strlen(to)});
}

static void do_remove(BlockingCall *op) { op->error = file_remove(op->subject); }

static int remove_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("remove"), .changes_files = true,
                                    .work = do_remove};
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
