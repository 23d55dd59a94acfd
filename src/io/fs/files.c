/* The functions beneath evloop.fs. Each but `file_stamp` is one call on the pool. */
#include "platform/files.h"
#include "io/pooled.h"
#include "io/stream/transports.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define READ_LIMIT ((lua_Integer)1 << 30)

typedef struct FileWork {
  Pooled pooled;
  size_t setting; /* a limit, a mode or a flag */
  size_t size;    /* of `memory` */
  FileStatus status;
} FileWork;

/* The first argument is the path. */
static int submit(lua_State *L, Loop *loop, const PooledKind *kind, size_t setting, Slice data) {
  FileWork *work = pooled_new(L, loop, kind, sizeof *work, check_text(L, 1), data);
  work->setting = setting;
  pooled_submit(L, loop, &work->pooled);
  return 1;
}

static bool flag_option(lua_State *L, const char *name, bool fallback) {
  if (lua_isnoneornil(L, 2)) return fallback;
  check_option_names(L, 2, (const char *const[]){name, NULL});
  return opt_boolean_field(L, 2, name, fallback);
}

static void keep_bytes(FileWork *work, Bytes bytes) {
  work->pooled.memory = bytes.data;
  work->size = bytes.size;
}

static void do_read(Pooled *pooled) {
  FileWork *work = (FileWork *)pooled;
  Bytes content = {0};
  int error = file_read_whole(pooled->subject, work->setting, &content);
  keep_bytes(work, content);
  if (error == EFBIG)
    work->size = SIZE_MAX;
  else
    pooled->error = error;
}

static int push_content(lua_State *L, Loop *loop, Pooled *pooled) {
  (void)loop;
  const FileWork *work = (FileWork *)pooled;
  if (work->size == SIZE_MAX) {
    error_push(L, "limit", "cannot read %s: it is larger than the limit of %I bytes",
               pooled->subject, (lua_Integer)work->setting);
    return POOLED_FAILED;
  }
  lua_pushlstring(L, pooled->memory, work->size);
  return 1;
}

static int read_file(lua_State *L, Loop *loop) {
  static const PooledKind kind = {POOLED_KIND("read"), .work = do_read, .push = push_content};
  lua_Integer limit =
      lua_isnoneornil(L, 2) ? READ_LIMIT : check_in_range(L, 2, "the limit", 0, LUA_MAXINTEGER);
  return submit(L, loop, &kind, (uint64_t)limit < SIZE_MAX / 2 ? (size_t)limit : SIZE_MAX / 2,
                (Slice){0});
}

static bool loan_stands(void *pooled) {
  Inbox *inbox = ((Pooled *)pooled)->inbox;
  bool open = inbox_lock_open(inbox);
  if (open) inbox_unlock(inbox);
  return open;
}

/* A write to a pipe may outlast the state and cannot be taken back, so it gets a copy. */
static int overwrite_with_copy(Pooled *pooled) {
  pooled->memory = malloc(pooled->loan.size + 1);
  if (!pooled->memory) return ENOMEM;
  if (!inbox_lock_open(pooled->inbox)) return ETIMEDOUT;
  memcpy(pooled->memory, pooled->loan.data, pooled->loan.size);
  inbox_unlock(pooled->inbox);
  return file_overwrite(pooled->subject, (Slice){pooled->memory, pooled->loan.size});
}

static void do_write(Pooled *pooled) {
  pooled->error = file_is_special(pooled->subject)
                      ? overwrite_with_copy(pooled)
                      : file_replace(pooled->subject, pooled->loan, loan_stands, pooled);
}

static int write_file(lua_State *L, Loop *loop) {
  static const PooledKind kind = {POOLED_KIND("write"), .changes_files = true, .work = do_write};
  luaL_checkstring(L, 2);
  Pooled *pooled = pooled_new(L, loop, &kind, sizeof *pooled, check_text(L, 1), (Slice){0});
  pooled_lend(L, loop, pooled, 2);
  pooled_submit(L, loop, pooled);
  return 1;
}

static void do_open(Pooled *pooled) {
  pooled->error = file_open(pooled->subject, (FileMode)((FileWork *)pooled)->setting, &pooled->fd);
}

static int push_stream(lua_State *L, Loop *loop, Pooled *pooled) {
  bool reads = ((FileWork *)pooled)->setting == FILE_READ;
  stream_attach(loop, stream_new(L, loop), &file_transport, pooled->fd, reads ? IO_READ : IO_WRITE);
  pooled->fd = -1;
  return 1;
}

static int open_file(lua_State *L, Loop *loop) {
  static const PooledKind kind = {POOLED_KIND("open"), .work = do_open, .push = push_stream};
  static const char *const modes[] = {"r", "w", "a", "x", "rb", "wb", "ab", "xb", NULL};
  return submit(L, loop, &kind, (size_t)luaL_checkoption(L, 2, "r", modes) % 4, (Slice){0});
}

static void do_stat(Pooled *pooled) {
  FileWork *work = (FileWork *)pooled;
  pooled->error = file_status(pooled->subject, work->setting, &work->status);
}

static void set_integer(lua_State *L, const char *name, lua_Integer value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, name);
}

static int push_status(lua_State *L, Loop *loop, Pooled *pooled) {
  (void)loop;
  const FileStatus *status = &((FileWork *)pooled)->status;
  lua_createtable(L, 0, 5);
  lua_pushstring(L, status->type);
  lua_setfield(L, -2, "type");
  lua_pushnumber(L, status->modified);
  lua_setfield(L, -2, "modified");
  set_integer(L, "size", status->size);
  set_integer(L, "mode", status->mode);
  set_integer(L, "inode", status->inode);
  return 1;
}

static int stat_file(lua_State *L, Loop *loop) {
  static const PooledKind kind = {POOLED_KIND("stat"), .work = do_stat, .push = push_status};
  return submit(L, loop, &kind, flag_option(L, "follow", true), (Slice){0});
}

static int compare_names(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Leaves `memory` with the names, and after them a sorted list of `setting` pointers. */
static void do_list(Pooled *pooled) {
  FileWork *work = (FileWork *)pooled;
  Bytes names = {0};
  pooled->error = directory_list(pooled->subject, &names);
  keep_bytes(work, names);
  for (size_t i = 0; i < names.size; i++) work->setting += names.data[i] == '\0';
  if (pooled->error || !work->setting) return;
  work->size = (names.size / sizeof(char *) + 1) * sizeof(char *);
  char *name = realloc(names.data, work->size + work->setting * sizeof(char *));
  if (!name) {
    pooled->error = ENOMEM;
    return;
  }
  pooled->memory = name;
  char **list = (char **)(void *)(name + work->size);
  for (size_t i = 0; i < work->setting; i++, name += strlen(name) + 1) list[i] = name;
  qsort(list, work->setting, sizeof *list, compare_names);
}

static int push_names(lua_State *L, Loop *loop, Pooled *pooled) {
  (void)loop;
  const FileWork *work = (FileWork *)pooled;
  lua_createtable(L, (int)work->setting, 0);
  for (size_t i = 0; i < work->setting; i++) {
    lua_pushstring(L, ((char **)(void *)((char *)pooled->memory + work->size))[i]);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

static int list_directory(lua_State *L, Loop *loop) {
  static const PooledKind kind = {POOLED_KIND("list"), .work = do_list, .push = push_names};
  return submit(L, loop, &kind, 0, (Slice){0});
}

static void do_mkdir(Pooled *pooled) {
  pooled->error = directory_make((char *)pooled->data.data, ((FileWork *)pooled)->setting);
}

/* The work cuts its copy of the path up, while the loop may be showing the other. */
static int make_directory(lua_State *L, Loop *loop) {
  static const PooledKind kind = {POOLED_KIND("mkdir"), .changes_files = true, .work = do_mkdir};
  const char *path = check_text(L, 1);
  return submit(L, loop, &kind, flag_option(L, "parents", false), (Slice){path, strlen(path)});
}

static void do_rename(Pooled *pooled) {
  pooled->error = file_rename(pooled->subject, pooled->data.data);
}

static int rename_file(lua_State *L, Loop *loop) {
  static const PooledKind kind = {POOLED_KIND("rename"), .changes_files = true, .work = do_rename};
  const char *to = check_text(L, 2);
  return submit(L, loop, &kind, 0, (Slice){to, strlen(to)});
}

static void do_remove(Pooled *pooled) { pooled->error = file_remove(pooled->subject); }

static int remove_file(lua_State *L, Loop *loop) {
  static const PooledKind kind = {POOLED_KIND("remove"), .changes_files = true, .work = do_remove};
  return submit(L, loop, &kind, 0, (Slice){0});
}

/* A string that changes when the file does; none if there is no file. It skips the pool. */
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
