/* Watching a file or a directory. Where the system does not tell of changes, Lua code looks for
 * them and reports them here. */
#include "io/source.h"
#include "platform/notify.h"

typedef struct Watcher {
  Source source;
  char path[DESCRIPTION_SIZE];
  bool over; /* the directory is gone */
  Notifier notifier;
} Watcher;

static const Class watcher_class;

static int peek(lua_State *L, Loop *loop, Source *source) {
  (void)loop;
  Watcher *watcher = (Watcher *)source;
  Change change;
  int error = notifier_peek(&watcher->notifier, source->watch.fd, &change);
  if (error) return -error;
  watcher->over = !change.event[0];
  if (watcher->over) {
    lua_pushnil(L);
    return 1;
  }
  lua_createtable(L, 0, 2);
  lua_pushstring(L, change.name);
  lua_setfield(L, -2, "name");
  lua_pushstring(L, change.event);
  lua_setfield(L, -2, "event");
  return 1;
}

static void consume(lua_State *L, Loop *loop, Source *source) {
  (void)L, (void)loop;
  Watcher *watcher = (Watcher *)source;
  if (!watcher->over) notifier_advance(&watcher->notifier);
}

static void release(Loop *loop, Source *source) {
  (void)loop;
  notifier_close(&((Watcher *)source)->notifier, source->watch.fd);
}

static bool describe(Handle *handle, char text[DESCRIPTION_SIZE]) {
  const Watcher *watcher = CONTAINER_OF(handle, Watcher, source.handle);
  snprintf(text, DESCRIPTION_SIZE, "%s", watcher->path);
  return watcher->source.queue.wanted > 0;
}

static const SourceKind watcher_kind = {.handle = SOURCE_HANDLE("watcher", describe),
                                        .queue = SOURCE_QUEUE("watcher"),
                                        .peek = peek,
                                        .consume = consume,
                                        .release = release,
                                        .action = "cannot watch"};

static int receive(lua_State *L, Loop *loop) {
  static const Kind kind = REQUEST_KIND("receive", EXTERNAL);
  return source_take_method(L, loop, &watcher_class, &kind);
}

SOURCE_METHODS(watcher_class);

static const Function methods[] = {{"receive", receive, MUTATES},
                                   {"close", close_source, MUTATES},
                                   {"unref", unref_source, MUTATES},
                                   {0}};

static const Class watcher_class = {"watcher", methods, metamethods};

/* Returns the watcher, and whether the caller has to look for its changes and report them. */
static int watch_path(lua_State *L, Loop *loop) {
  const char *path = check_text(L, 1);
  Watcher *watcher = source_new(L, loop, &watcher_class, &watcher_kind, sizeof *watcher);
  int fd, error = notifier_open(&watcher->notifier, path, &fd);
  if (error) return raise_errno(L, error, lua_pushfstring(L, "cannot watch %s", path));
  snprintf(watcher->path, sizeof watcher->path, "%s", path);
  source_attach(loop, &watcher->source, fd);
  lua_pushboolean(L, !HAS_NOTIFY);
  return 2;
}

static int watcher_is_open(lua_State *L, Loop *loop) {
  lua_pushboolean(L, source_is_open(object_check(L, loop, 1, &watcher_class)));
  return 1;
}

/* Takes a watcher, a name and an event; with neither, the watch is over. Returns whether there was
 * room. */
static int report_change(lua_State *L, Loop *loop) {
  Watcher *watcher = object_check(L, loop, 1, &watcher_class);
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
