/* The functions beneath evloop.fs. Each that gives a promise is one call on the thread pool. */
#include "io/blocking_call.h"
#include "io/fs/file_order.h"
#include "io/fs/file_position.h"
#include "io/stream/stream.h"
#include "platform/tree.h"

#include <errno.h>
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

#define MAX_PERMISSIONS 07777

/* The options of `open` and `write_file`. */
typedef struct Writing {
  FileMode mode;
  int permissions;
} Writing;

/* They travel in a call's `setting`. */
static size_t pack_writing(Writing writing) {
  return (size_t)(writing.permissions + 1) << 8 | writing.mode;
}

static Writing writing_of(const BlockingCall *op) {
  return (Writing){(FileMode)(op->setting & 0xff), (int)(op->setting >> 8) - 1};
}

/* Checks the options at index 3. */
static int permissions_option(lua_State *L, const char *const *known) {
  refuse_options(L, 4);
  if (!lua_istable(L, 3)) {
    refuse_options(L, 3);
    return USUAL_PERMISSIONS;
  }
  check_option_names(L, 3, known);
  return (int)opt_integer_field(L, 3, "permissions", 0, MAX_PERMISSIONS, USUAL_PERMISSIONS);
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
  Writing writing = writing_of(op);
  bool append = writing.mode == FILE_APPEND;
  int error = op->fd >= 0 ? 0
              : append    ? EIRREPLACEABLE
                       : file_replace(op->subject, op->data, writing.permissions, &op->call.skip);
  if (error == EIRREPLACEABLE)
    error = op->call.skip
                ? ECANCELED
                : file_open_in_place(op->subject, append, writing.permissions, &op->fd, shared);
  if (op->fd >= 0) error = file_write_in_place(op->fd, append, *shared, &op->data);
  close_or_wait(op, error, IO_WRITE);
}

static int write_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {
      BLOCKING_KIND("write"), .changes_files = true,       .claims = 1,
      .borrows = true,        .result_size = sizeof(bool), .work = do_write};
  luaL_checkstring(L, 2);
  const char *path = check_text(L, 1);
  Writing writing = {FILE_WRITE,
                     permissions_option(L, (const char *const[]){"permissions", "append", NULL})};
  if (lua_istable(L, 3) && push_option(L, 3, "append", LUA_TBOOLEAN) && lua_toboolean(L, -1))
    writing.mode = FILE_APPEND;
  return blocking_start(L, loop, &kind, path, pack_writing(writing), (Slice){0});
}

static void do_open(BlockingCall *op) {
  Writing writing = writing_of(op);
  int error = file_open_with(op->subject, writing.mode, writing.permissions, &op->fd);
  if (!error) *(DescriptorType *)op->result = file_prepare_stream(op->fd);
  blocking_end_or_wait(op, error, IO_WRITE);
}

static int push_stream(lua_State *L, BlockingCall *op) {
  DescriptorType type = *(DescriptorType *)op->result;
  const Transport *transport = type == TYPE_PIPE       ? &fifo_transport
                               : type == TYPE_TERMINAL ? &terminal_transport
                                                       : &file_transport;
  FileMode mode = writing_of(op).mode;
  Stream *stream = stream_new(L, op->loop);
  stream->path = lua_pushstring(L, op->subject);
  lua_setiuservalue(L, -2, STREAM_LABEL);
  if (transport == &file_transport && mode != FILE_READ && !file_order_add(stream))
    raise_no_memory(L);
  stream_attach(op->loop, stream, transport, op->fd,
                mode == FILE_READ       ? IO_READ
                : mode < FILE_READ_PLUS ? IO_WRITE
                                        : IO_READ | IO_WRITE);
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
  /* In the order of FileMode, and then again as they are spelled for binary files. */
  static const char *const modes[] = {"r",  "w",  "a",  "x",   "r+",  "w+",  "a+", "rb",
                                      "wb", "ab", "xb", "r+b", "w+b", "a+b", NULL};
  const char *path = check_text(L, 1);
  FileMode mode = (FileMode)(luaL_checkoption(L, 2, "r", modes) % FILE_UPDATE);
  int permissions = permissions_option(L, (const char *const[]){"permissions", NULL});
  luaL_argcheck(L, mode != FILE_READ || permissions == USUAL_PERMISSIONS, 3,
                "option 'permissions' needs a mode that writes");
  return blocking_start(L, loop, mode == FILE_READ ? &reading : &writing, path,
                        pack_writing((Writing){mode, permissions}), (Slice){0});
}

static void do_stat(BlockingCall *op) {
  op->error = file_status(op->subject, op->setting, op->result);
}

void file_push_status(lua_State *L, const FileStatus *status) {
  lua_createtable(L, 0, 6);
  table_set_string(L, "type", status->type);
  lua_pushnumber(L, status->modified);
  lua_setfield(L, -2, "modified");
  lua_pushnumber(L, status->changed);
  lua_setfield(L, -2, "changed");
  table_set_integer(L, "size", status->size);
  table_set_integer(L, "mode", status->mode);
  table_set_integer(L, "inode", status->inode);
}

static int push_status(lua_State *L, BlockingCall *op) {
  file_push_status(L, op->result);
  return 1;
}

static int stat_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("stat"), .result_size = sizeof(FileStatus),
                                    .work = do_stat, .push = push_status};
  const char *path = check_text(L, 1);
  return blocking_start(L, loop, &kind, path, flag_option(L, "follow", true), (Slice){0});
}

/* The result is the sorted list, and `setting` its length. */
static void do_list(BlockingCall *op) {
  op->error = directory_list(op->subject, &op->bytes);
  if (!op->error) op->error = names_sort(&op->bytes, 0, op->result, &op->setting);
}

static int push_names(lua_State *L, BlockingCall *op) {
  if (op->pushed == 0) lua_createtable(L, (int)op->setting, 0);
  for (int i = 0; i < NAMES_PER_TURN && op->pushed < op->setting; i++) {
    lua_pushstring(L, (*(char ***)op->result)[op->pushed]);
    lua_rawseti(L, -2, (lua_Integer)++op->pushed);
  }
  return op->pushed < op->setting ? PUSH_UNFINISHED : 1;
}

static int list_directory(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("list"), .result_size = sizeof(char **),
                                    .work = do_list, .push = push_names};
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

static void do_remove(BlockingCall *op) {
  op->error =
      op->setting ? tree_remove(op->subject, &op->call.skip, &op->bytes) : file_remove(op->subject);
  if (op->bytes.size) op->culprit = op->bytes.data;
}

static int remove_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("remove"), .changes_files = true, .claims = 1,
                                    .work = do_remove};
  const char *path = check_text(L, 1);
  if (lua_type(L, 2) == LUA_TNUMBER) lua_settop(L, 1); /* see refuse_options */
  return blocking_start(L, loop, &kind, path, flag_option(L, "recursive", false), (Slice){0});
}

static void do_copy(BlockingCall *op) {
  op->error = file_copy(op->subject, op->data.data, &op->call.skip, &op->culprit);
}

/* It claims the source too, so as to copy what the calls before it have written. */
static int copy_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("copy"), .changes_files = true, .claims = 2,
                                    .work = do_copy};
  const char *from = check_text(L, 1), *to = check_text(L, 2);
  refuse_options(L, 3);
  return blocking_start(L, loop, &kind, from, 0, (Slice){to, strlen(to)});
}

static void do_chmod(BlockingCall *op) {
  op->error = file_set_permissions(op->subject, (int)op->setting);
}

static int chmod_file(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("chmod"), .changes_files = true, .claims = 1,
                                    .work = do_chmod};
  const char *path = check_text(L, 1);
  lua_Integer permissions = check_in_range(L, 2, "the permissions", 0, MAX_PERMISSIONS);
  refuse_options(L, 3);
  return blocking_start(L, loop, &kind, path, (size_t)permissions, (Slice){0});
}

static void do_symlink(BlockingCall *op) { op->error = link_make(op->data.data, op->subject); }

static int make_link(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("symlink"), .changes_files = true, .claims = 1,
                                    .work = do_symlink};
  const char *target = check_text(L, 1), *path = check_text(L, 2);
  refuse_options(L, 3);
  return blocking_start(L, loop, &kind, path, 0, (Slice){target, strlen(target)});
}

static void do_readlink(BlockingCall *op) { op->error = link_read(op->subject, &op->bytes); }

static int read_link(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("readlink"), .work = do_readlink,
                                    .push = push_content};
  refuse_options(L, 2);
  return blocking_start(L, loop, &kind, check_text(L, 1), 0, (Slice){0});
}

static void do_realpath(BlockingCall *op) { op->error = file_real_path(op->subject, &op->bytes); }

static int real_path(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("resolve"), .work = do_realpath,
                                    .push = push_content};
  refuse_options(L, 2);
  return blocking_start(L, loop, &kind, check_text(L, 1), 0, (Slice){0});
}

static void do_temp_dir(BlockingCall *op) {
  op->error = directory_make_temporary(op->subject, &op->bytes);
}

static int temp_dir(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND("make a directory in"), .work = do_temp_dir,
                                    .push = push_content};
  refuse_options(L, 1);
  return blocking_start(L, loop, &kind, temporary_root(), 0, (Slice){0});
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

/* What `fs.stat` would give, if that is known without the thread pool; or else nothing. */
static int cached_status(lua_State *L, Loop *loop) {
  (void)loop;
  FileStatus status;
  if (!file_status_cached(check_text(L, 1), &status)) return 0;
  file_push_status(L, &status);
  return 1;
}

INTERNAL const Function files_functions[] = {{"file_stamp", file_stamp, READS},
                                             {"cached_status", cached_status, READS},
                                             {"read_file", read_file, MUTATES},
                                             {"write_file", write_file, MUTATES},
                                             {"open_file", open_file, MUTATES},
                                             {"stat_file", stat_file, MUTATES},
                                             {"list_directory", list_directory, MUTATES},
                                             {"make_directory", make_directory, MUTATES},
                                             {"rename_file", rename_file, MUTATES},
                                             {"remove_file", remove_file, MUTATES},
                                             {"copy_file", copy_file, MUTATES},
                                             {"chmod_file", chmod_file, MUTATES},
                                             {"make_link", make_link, MUTATES},
                                             {"read_link", read_link, MUTATES},
                                             {"real_path", real_path, MUTATES},
                                             {"temp_dir", temp_dir, MUTATES},
                                             {0}};
