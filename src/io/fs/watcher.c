/* Watching a file or a directory. The watchers of a loop share one descriptor, which is read
 * whether or not they have receivers, and each has a queue. Where the system does not tell of
 * changes, Lua code looks for them and reports them here. */
#include "io/fs/change_queue.h"
#include "io/source.h"
#include "platform/errors.h"

#include <string.h>

/* It exists for as long as the loop has an open watcher. */
typedef struct Shared {
  NotifyGroup *group;
  Watch watch;
  List watchers;
  List woken; /* those that may have something for their receivers */
} Shared;

static LoopKey shared_key;

typedef struct Watcher {
  Source source;
  Link link, woken;
  Notifier notifier;
  ChangeQueue queue;
  Timer debounce;
  /* What it gives, in this order; the queue's changes come after the error. */
  Change *next;
  int error;
  bool overflowed, over;
  char path[];
} Watcher;

static const char *const event_names[] = {"created", "changed", "removed", "overflow", "end", NULL};

/* The system's own words for ENOSPC are about disks. */
#define LIMIT_HINT " beyond the limit fs.inotify.max_user_watches"

/* What comes in */

static void wake(Watcher *watcher) {
  Source *source = &watcher->source;
  if (!source->queue.wanted) return;
  Shared *shared = loop_get(source->loop, &shared_key);
  if (!link_in_use(&watcher->woken)) list_append(&shared->woken, &watcher->woken);
  wait_queue_serve_later(source->loop, &source->queue);
}

static void on_change(Notifier *notifier, const char *name, Event event) {
  Watcher *watcher = CONTAINER_OF(notifier, Watcher, notifier);
  Nanos now = watcher->queue.debounce ? loop_deadline(watcher->source.loop, 0) : 0;
  if (event == EVENT_END)
    watcher->over = true;
  else if (!watcher->overflowed)
    watcher->overflowed = !change_queue_add(&watcher->queue, name, event, now);
  wake(watcher);
}

static void on_error(Notifier *notifier, int error) {
  Watcher *watcher = CONTAINER_OF(notifier, Watcher, notifier);
  watcher->error = error;
  wake(watcher);
}

/* Receivers are served here and not later, so that what has arrived beats its time-out. That may
 * run the finaliser of the last watcher. */
static void on_readable(Loop *loop, Watch *watch, unsigned events) {
  (void)events;
  Shared *shared = CONTAINER_OF(watch, Shared, watch);
  if (watch->error) {
    LIST_EACH(link, shared->watchers) {
      Watcher *watcher = CONTAINER_OF(link, Watcher, link);
      watcher->source.watch.error = watch->error;
      wake(watcher);
    }
  } else {
    notify_group_run(shared->group);
  }
  while ((shared = loop_get(loop, &shared_key)) && shared->woken) {
    Watcher *watcher = CONTAINER_OF(list_pop(&shared->woken), Watcher, woken);
    wait_queue_serve(loop_state(loop), loop, &watcher->source.queue);
  }
}

static void on_quiet(Loop *loop, Timer *timer) {
  wait_queue_serve(loop_state(loop), loop, &CONTAINER_OF(timer, Watcher, debounce)->source.queue);
}

/* What goes out */

/* Takes the first change of the queue if it is due. Returns 0 or an errno value. */
static int take_change(Watcher *watcher) {
  Reactor *reactor = loop_reactor(watcher->source.loop);
  Nanos due = watcher->queue.debounce ? change_queue_due(&watcher->queue) : AT_ONCE;
  if (due == AT_ONCE || due <= reactor_now(reactor)) {
    watcher->next = change_queue_take(&watcher->queue);
    return 0;
  }
  timer_stop(reactor, &watcher->debounce);
  watcher->debounce.deadline = due;
  return timer_start(reactor, &watcher->debounce) ? EAGAIN : ENOMEM;
}

/* Sets `next`, unless the watch is over. Returns 0 or an errno value. */
static int find_next(Watcher *watcher) {
  ChangeQueue *queue = &watcher->queue;
  const Shared *shared = loop_get(watcher->source.loop, &shared_key);
  if (!queue->changes || queue->debounce) notify_group_read(shared->group);
  int error = watcher->error;
  watcher->error = 0;
  if (error) return error;
  if (!queue->changes && watcher->overflowed) {
    if (!change_queue_add(queue, "", EVENT_OVERFLOW, queue->latest)) return ENOMEM;
    watcher->overflowed = false;
  }
  return queue->changes ? take_change(watcher) : watcher->over ? 0 : EAGAIN;
}

static int peek(lua_State *L, Source *source) {
  Watcher *watcher = (Watcher *)source;
  int error = watcher->next ? 0 : find_next(watcher);
  source->action = error == ENOSPC ? "cannot watch" LIMIT_HINT : "cannot watch";
  if (error) return -error;
  if (!watcher->next) { /* the directory is gone, and every request gets nil from now on */
    lua_pushnil(L);
    return 1;
  }
  lua_createtable(L, 0, 2);
  table_set_string(L, "name", watcher->next->name);
  table_set_string(L, "event", event_names[watcher->next->event]);
  return 1;
}

static void consume(lua_State *L, Source *source) {
  (void)L;
  Watcher *watcher = (Watcher *)source;
  free(watcher->next);
  watcher->next = NULL;
}

/* Opening and closing. Those that return an int give 0 or an errno value. */

static void close_shared_if_unused(Loop *loop, Shared *shared) {
  if (shared->watchers) return;
  io_unwatch(loop, &shared->watch);
  notify_group_close(shared->group);
  free(shared);
  loop_set(loop, &shared_key, NULL);
}

static int open_shared(Loop *loop) {
  Shared *shared = calloc(1, sizeof *shared);
  int error = shared ? notify_group_open(&shared->group, &shared->watch.fd) : ENOMEM;
  if (error) {
    free(shared);
    return error;
  }
  loop_set(loop, &shared_key, shared);
  shared->watch.fire = on_readable;
  if (HAS_NOTIFY) io_watch(loop, &shared->watch, IO_READ);
  return 0;
}

static int open_watcher(Loop *loop, Watcher *watcher) {
  int error = loop_get(loop, &shared_key) ? 0 : open_shared(loop);
  if (error) return error;
  Shared *shared = loop_get(loop, &shared_key);
  error = shared->watch.error;
  if (!error) error = notifier_open(&watcher->notifier, shared->group, watcher->path);
  if (error) {
    close_shared_if_unused(loop, shared);
    return error;
  }
  list_append(&shared->watchers, &watcher->link);
  source_attach(loop, &watcher->source, NO_DESCRIPTOR);
  if (watcher->notifier.is_starting) notify_group_run(shared->group); /* enough for a small tree */
  return 0;
}

static void release(Source *source) {
  Watcher *watcher = (Watcher *)source;
  Shared *shared = loop_get(source->loop, &shared_key);
  notifier_close(&watcher->notifier);
  timer_stop(loop_reactor(source->loop), &watcher->debounce);
  change_queue_free(&watcher->queue);
  free(watcher->next);
  list_discard(&shared->woken, &watcher->woken);
  list_remove(&shared->watchers, &watcher->link);
  close_shared_if_unused(source->loop, shared);
}

static const Function methods[] = {{"receive", source_request, MUTATES}, SOURCE_METHODS};

static const SourceKind watcher_kind = {
    SOURCE_KIND_WITHOUT_DESCRIPTOR("watcher", "watcher", methods),
    .request = REQUEST_KIND("receive", EXTERNAL),
    .peek = peek,
    .consume = consume,
    .release = release,
    .action = "cannot watch"};

static int raise_cannot_watch(lua_State *L, const char *path, int error) {
  error_push_errno(
      L, error, lua_pushfstring(L, "cannot watch %s%s", path, error == ENOSPC ? LIMIT_HINT : ""));
  error_set_path(L, path);
  return lua_error(L);
}

static void read_options(lua_State *L, Watcher *watcher) {
  static const char *const known[] = {"recursive", "debounce", NULL};
  check_option_names(L, 2, known);
  watcher->notifier.recursive =
      push_option(L, 2, "recursive", LUA_TBOOLEAN) && lua_toboolean(L, -1);
  if (push_option(L, 2, "debounce", LUA_TNUMBER)) {
    luaL_argcheck(L, lua_tonumber(L, -1) >= 0, 2, "option 'debounce' must be 0 or more");
    watcher->queue.debounce = check_duration(L, -1);
  }
  lua_settop(L, 3);
}

/* Returns the watcher, and its absolute path if the caller has to look for the changes. */
static int watch_path(lua_State *L, Loop *loop) {
  const char *path = check_text(L, 1);
  lua_settop(L, 2);
  Watcher *watcher = source_new(L, loop, &watcher_kind, sizeof *watcher + strlen(path) + 1);
  watcher->source.path = watcher->source.label = memcpy(watcher->path, path, strlen(path) + 1);
  watcher->notifier.on_change = on_change;
  watcher->notifier.on_error = on_error;
  watcher->debounce.fire = on_quiet;
  if (!lua_isnil(L, 2)) read_options(L, watcher);
  int error = open_watcher(loop, watcher);
  if (error) return raise_cannot_watch(L, path, error);
  lua_pushstring(L, HAS_NOTIFY ? NULL : watcher->notifier.path);
  return 2;
}

/* Raises if a part of the tree cannot be watched. */
static int watcher_is_starting(lua_State *L, Loop *loop) {
  const Watcher *watcher = source_check_open(L, loop, &watcher_kind);
  int error = watcher->error ? watcher->error : watcher->source.watch.error;
  if (error) return raise_cannot_watch(L, watcher->path, error);
  lua_pushboolean(L, watcher->notifier.is_starting);
  return 1;
}

/* For the Lua code that looks for changes */

static int watcher_is_open(lua_State *L, Loop *loop) {
  lua_pushboolean(L, source_is_open(object_check(L, loop, 1, &watcher_kind.type)));
  return 1;
}

/* Takes a watcher, a name and an event. */
static int report_change(lua_State *L, Loop *loop) {
  Watcher *watcher = object_check(L, loop, 1, &watcher_kind.type);
  const char *name = check_text(L, 2);
  Event event = (Event)luaL_checkoption(L, 3, NULL, event_names);
  if (source_is_open(&watcher->source)) on_change(&watcher->notifier, name, event);
  return 0;
}

/* Takes a watcher, and the code of an error. */
static int report_watch_error(lua_State *L, Loop *loop) {
  Watcher *watcher = object_check(L, loop, 1, &watcher_kind.type);
  int error = errno_named(check_text(L, 2));
  if (source_is_open(&watcher->source)) on_error(&watcher->notifier, error);
  return 0;
}

INTERNAL const Function watcher_functions[] = {{"watch_path", watch_path, READS},
                                               {"watcher_is_starting", watcher_is_starting, READS},
                                               {"watcher_is_open", watcher_is_open, READS},
                                               {"report_change", report_change, MUTATES},
                                               {"report_watch_error", report_watch_error, MUTATES},
                                               {0}};
