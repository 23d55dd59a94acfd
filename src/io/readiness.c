/* readable and writable: promises for descriptors that belong to other libraries. */
#include "platform/descriptor.h"
#include "scheduler/operation.h"

#include <errno.h>
#include <limits.h>

/* Its first user value keeps a Lua file, if that is what it was given, from being collected. */
typedef struct Readiness {
  Promise promise;
  Watch watch;
  unsigned interest;
} Readiness;

static void fail(lua_State *L, Loop *loop, Promise *promise) {
  const Watch *watch = &((Readiness *)promise)->watch;
  error_push_errno(L, watch->error, lua_pushfstring(L, "cannot watch descriptor %d", watch->fd));
  promise_reject(L, loop, promise);
  lua_pop(L, 1);
}

static void conclude(lua_State *L, Loop *loop, Readiness *readiness, unsigned events) {
  if (events & IO_BROKEN) readiness->watch.error = EBADF;
  if (readiness->watch.error)
    promise_visit_anchored(L, loop, &readiness->promise, fail);
  else if (events)
    promise_fulfil(L, loop, &readiness->promise, 0);
}

static void on_event(Loop *loop, Watch *watch, unsigned events) {
  conclude(loop_state(loop), loop, CONTAINER_OF(watch, Readiness, watch), events);
}

static void on_poll(lua_State *L, Loop *loop, Promise *promise) {
  Readiness *readiness = (Readiness *)promise;
  conclude(L, loop, readiness, descriptor_probe(readiness->watch.fd, readiness->interest, AT_ONCE));
}

static void on_wait(lua_State *L, Loop *loop, Promise *promise) {
  Readiness *readiness = (Readiness *)promise;
  if (link_in_use(&readiness->watch.sharing)) return;
  /* This also keeps a wild number from sizing the table of descriptors. */
  on_poll(L, loop, promise);
  if (!promise_pending(promise) || readiness->watch.error) return;
  if (io_watch(loop, &readiness->watch, readiness->interest))
    reactor_schedule_audit(loop_reactor(loop));
  else
    fail(L, loop, promise);
}

static void stop(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  watch_stop(&loop_reactor(loop)->watches, &((Readiness *)promise)->watch);
}

static void describe(lua_State *L, Loop *loop, Promise *promise) {
  (void)loop;
  lua_pushfstring(L, "descriptor %d", ((Readiness *)promise)->watch.fd);
}

#define KIND(title)                                                                                \
  {                                                                                                \
    .name = (title), .traits = PASSIVE | EXTERNAL, .on_wait = on_wait, .on_poll = on_poll,         \
    .on_abandon = stop, .on_settle = stop, .describe = describe                                    \
  }

static int check_descriptor(lua_State *L) {
  const luaL_Stream *file = luaL_testudata(L, 1, LUA_FILEHANDLE);
  if (file) {
    luaL_argcheck(L, file->closef, 1, "the file is closed");
    luaL_argcheck(L, !IS_WINDOWS, 1, "waiting for a file is not available on Windows");
    return descriptor_of_file(file->f);
  }
  luaL_argexpected(L, lua_type(L, 1) == LUA_TNUMBER, 1, "descriptor or file");
  lua_Integer fd = luaL_checkinteger(L, 1);
  return fd < 0 || fd > INT_MAX ? -1 : (int)fd;
}

static int new_readiness(lua_State *L, Loop *loop, const Kind *kind, unsigned interest) {
  int fd = check_descriptor(L);
  Readiness *readiness = promise_new(L, loop, kind, sizeof *readiness, 1);
  readiness->watch = (Watch){.fd = fd, .foreign = true, .fire = on_event};
  readiness->interest = interest;
  user_value_copy(L, -1, 1, 1);
  return 1;
}

static int readable(lua_State *L, Loop *loop) {
  static const Kind kind = KIND("readable");
  return new_readiness(L, loop, &kind, IO_READ);
}

static int writable(lua_State *L, Loop *loop) {
  static const Kind kind = KIND("writable");
  return new_readiness(L, loop, &kind, IO_WRITE);
}

INTERNAL const Function readiness_functions[] = {
    {"readable", readable, READS}, {"writable", writable, READS}, {0}};
