/* Watching a file or a directory. Where the system does not tell of changes, Lua code looks for
 * them and reports them here. */
#include "io/source.h"
#include "platform/notify.h"

#include <string.h>

typedef struct Watcher {
  Source source;
  Notifier notifier;
  char path[];
} Watcher;

static int peek(lua_State *L, Source *source) {
  Change change;
  int error = notifier_peek(&((Watcher *)source)->notifier, source->watch.fd, &change);
  if (error) return -error;
  if (!change.event[0]) { /* the directory is gone, and every request gets nil from now on */
    lua_pushnil(L);
    return 1;
  }
  lua_createtable(L, 0, 2);
  table_set_string(L, "name", change.name);
  table_set_string(L, "event", change.event);
  return 1;
}

static void consume(lua_State *L, Source *source) {
  if (!lua_isnil(L, -1)) notifier_advance(&((Watcher *)source)->notifier);
}

static void release(Source *source) {
  notifier_close(&((Watcher *)source)->notifier, source->watch.fd);
}

static const Function methods[] = {{"receive", source_request, MUTATES}, SOURCE_METHODS};

static const SourceKind watcher_kind = {SOURCE_KIND("watcher", "watcher", methods),
                                        .request = REQUEST_KIND("receive", EXTERNAL),
                                        .peek = peek,
                                        .consume = consume,
                                        .release = release,
                                        .action = "cannot watch"};

/* Returns the watcher, and its absolute path if the caller has to look for the changes. */
static int watch_path(lua_State *L, Loop *loop) {
  const char *path = check_text(L, 1);
  Watcher *watcher = source_new(L, loop, &watcher_kind, sizeof *watcher + strlen(path) + 1);
  watcher->source.path = watcher->source.label = memcpy(watcher->path, path, strlen(path) + 1);
  int fd, error = notifier_open(&watcher->notifier, path, &fd);
  if (error) {
    error_push_errno(L, error, lua_pushfstring(L, "cannot watch %s", path));
    error_set_path(L, path);
    return lua_error(L);
  }
  source_attach(loop, &watcher->source, fd);
  lua_pushstring(L, HAS_NOTIFY ? NULL : watcher->notifier.path);
  return 2;
}

static int watcher_is_open(lua_State *L, Loop *loop) {
  lua_pushboolean(L, source_is_open(object_check(L, loop, 1, &watcher_kind.type)));
  return 1;
}

/* Takes a watcher, a name and an event; with neither, the watch is over. Returns whether there was
 * room. */
static int report_change(lua_State *L, Loop *loop) {
  Watcher *watcher = object_check(L, loop, 1, &watcher_kind.type);
  Change change = {0};
  snprintf(change.name, sizeof change.name, "%s", luaL_optstring(L, 2, ""));
  snprintf(change.event, sizeof change.event, "%s", luaL_optstring(L, 3, ""));
  lua_pushboolean(L,
                  source_is_open(&watcher->source) && notifier_report(&watcher->notifier, &change));
  return 1;
}

INTERNAL const Function watcher_functions[] = {{"watch_path", watch_path, READS},
                                               {"watcher_is_open", watcher_is_open, READS},
                                               {"report_change", report_change, MUTATES},
                                               {0}};
