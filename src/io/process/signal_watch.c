/* The functions beneath evloop.signal. */
#include "io/source.h"
#include "platform/descriptor.h"
#include "platform/signals.h"
#include "scheduler/driver.h"

#include <errno.h>
#include <string.h>

/* More than there are signals with a name. */
#define MAX_SIGNALS 32

typedef struct WatchedSignal {
  Subscription *subscription;
  int number;
  unsigned ticket; /* for the one that was taken last */
  size_t arrived;  /* how many have been read or given back, and not yet taken */
} WatchedSignal;

typedef struct SignalWatch {
  Source source;
  int write_fd; /* the other end of the source's pipe */
  char label[64];
  int count;
  WatchedSignal signals[];
} SignalWatch;

static SignalWatch *watch_of(Promise *promise) {
  return CONTAINER_OF(((Request *)promise)->queue, SignalWatch, source.queue);
}

/* The number is one that the watch has. */
static WatchedSignal *find(SignalWatch *watch, int number) {
  WatchedSignal *signal = watch->signals;
  while (signal->number != number) signal++;
  return signal;
}

/* Returns NULL if none has arrived. */
static WatchedSignal *next_arrival(SignalWatch *watch) {
  for (int i = 0; i < watch->count; i++)
    if (watch->signals[i].arrived) return &watch->signals[i];
  char number;
  if (descriptor_read(watch->source.watch.fd, &number, 1) != 1) return NULL;
  WatchedSignal *signal = find(watch, number);
  signal->arrived++;
  return signal;
}

static int peek(lua_State *L, Source *source) {
  const WatchedSignal *signal = next_arrival((SignalWatch *)source);
  if (!signal) return -EAGAIN;
  lua_pushstring(L, signal_name(signal->number));
  return 1;
}

static void consume(lua_State *L, Source *source) {
  (void)L;
  WatchedSignal *signal = next_arrival((SignalWatch *)source);
  signal->arrived--;
  signal->ticket = signal_take(signal->number);
}

static void give_back(lua_State *L, Loop *loop, Request *request) {
  (void)loop;
  SignalWatch *watch = watch_of(&request->promise);
  WatchedSignal *signal = find(watch, signal_number(lua_tostring(L, -1)));
  if (source_is_open(&watch->source)) signal->arrived++;
  signal_give_back(signal->number, signal->ticket);
}

static void unsubscribe(SignalWatch *watch) {
  for (int i = 0; i < watch->count; i++) {
    WatchedSignal *signal = &watch->signals[i];
    if (signal->subscription) signal_unsubscribe(signal->subscription);
    signal->subscription = NULL;
    signal->arrived = 0;
  }
}

static void release(Source *source) {
  SignalWatch *watch = (SignalWatch *)source;
  unsubscribe(watch);
  descriptor_close(watch->write_fd);
  descriptor_close(source->watch.fd);
}

/* Nobody will receive a signal any more, and one must be able to end the last flush. */
static void finish(Loop *loop, Handle *handle, Nanos *give_up_at) {
  (void)loop, (void)give_up_at;
  unsubscribe(CONTAINER_OF(handle, SignalWatch, source.handle));
}

static const Function methods[] = {{"receive", source_request, MUTATES}, SOURCE_METHODS};

static const SourceKind signal_kind = {SOURCE_KIND("signal", "signal watch", methods),
                                       .request = REQUEST_KIND("receive", EXTERNAL | UNHURRIED),
                                       .handle.finish = finish,
                                       .queue.give_back = give_back,
                                       .peek = peek,
                                       .consume = consume,
                                       .release = release,
                                       .action = "cannot watch a signal"};

static int subscribe(Loop *loop, SignalWatch *watch) {
  int fds[2], error = pipe_open_unblocked(fds);
  if (error) return error;
  watch->write_fd = fds[1];
  source_attach(loop, &watch->source, fds[0]);
  for (int i = 0; i < watch->count && !error; i++) {
    WatchedSignal *signal = &watch->signals[i];
    signal->subscription = signal_subscribe(signal->number, watch->write_fd);
    if (!signal->subscription) error = ENOMEM;
  }
  if (error) source_release(loop, &watch->source);
  return error;
}

/* The name is at `index`, and is the first argument or a part of it. */
static int check_signal(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TSTRING)
    luaL_argerror(
        L, 1,
        lua_pushfstring(L, "a signal's name must be a string, not a %s", luaL_typename(L, index)));
  size_t length;
  const char *name = lua_tolstring(L, index, &length);
  luaL_argcheck(L, strlen(name) == length, 1, "the string holds a zero byte");
  int number = signal_number(name);
  if (!number) luaL_argerror(L, 1, lua_pushfstring(L, "unknown signal '%s'", name));
  if (!signal_can_be_watched(number))
    luaL_argerror(L, 1, lua_pushfstring(L, "the signal '%s' cannot be watched", name));
  return number;
}

/* Reads the first argument, a name or a list of names. Returns how many signals that is. */
static int check_signals(lua_State *L, int numbers[MAX_SIGNALS]) {
  if (!lua_istable(L, 1)) {
    luaL_argexpected(L, lua_type(L, 1) == LUA_TSTRING, 1, "list or string");
    numbers[0] = check_signal(L, 1);
    return 1;
  }
  check_option_names(L, 1, (const char *const[]){"1", NULL});
  int count = 0;
  for (lua_pushnil(L); lua_next(L, 1); lua_pop(L, 1)) {
    int number = check_signal(L, -1), place = 0;
    while (place < count && numbers[place] != number) place++;
    if (place == count) numbers[count++] = number;
  }
  luaL_argcheck(L, count > 0, 1, "the list of signals is empty");
  return count;
}

static int watch_signal(lua_State *L, Loop *loop) {
  if (loop_driver(loop)->forbidden.signals)
    return luaL_error(L, "the host forbids watching signals");
  int numbers[MAX_SIGNALS], count = check_signals(L, numbers);
  luaL_argcheck(L, lua_type(L, 2) != LUA_TSTRING, 2, "give several signals as one list");
  luaL_argcheck(L, lua_isnoneornil(L, 2), 2, "there is no callback: await the signal instead");
  SignalWatch *watch =
      source_new(L, loop, &signal_kind, sizeof *watch + (size_t)count * sizeof *watch->signals);
  watch->count = count;
  for (int i = 0; i < count; i++) {
    watch->signals[i].number = numbers[i];
    size_t used = strlen(watch->label);
    snprintf(watch->label + used, sizeof watch->label - used, "%sSIG%s", i ? ", " : "",
             signal_name(numbers[i]));
  }
  watch->source.label = watch->label;
  int error = subscribe(loop, watch);
  return error ? raise_errno(L, error, signal_kind.action) : 1;
}

/* `wait` is the one request of a watch of its own, which is open only while the request is queued.
 * So after it has lost a race, Ctrl-C works as it did before. */

static void wait_begin(lua_State *L, Loop *loop, Promise *promise) {
  SignalWatch *watch = watch_of(promise);
  int error = source_is_open(&watch->source) ? 0 : subscribe(loop, watch);
  if (!error) {
    request_on_wait(L, loop, promise);
    return;
  }
  error_push_errno(L, error, signal_kind.action);
  promise_reject(L, loop, promise);
}

static void wait_end(lua_State *L, Loop *loop, Promise *promise) {
  request_on_leave(L, loop, promise);
  source_release(loop, &watch_of(promise)->source);
}

static int wait_for_signal(lua_State *L, Loop *loop) {
  static const Kind kind = {.name = "signal wait",
                            .traits = PASSIVE | TAKES | EXTERNAL | UNHURRIED,
                            .on_wait = wait_begin,
                            .on_poll = wait_begin,
                            .on_abandon = wait_end,
                            .on_settle = wait_end,
                            REQUEST_CALLBACKS};
  watch_signal(L, loop);
  lua_replace(L, 1);
  request_new(L, loop, &kind, sizeof(Request), &((Source *)lua_touserdata(L, 1))->queue);
  return 1;
}

INTERNAL const Function signal_watch_functions[] = {
    {"watch_signal", watch_signal, READS}, {"wait_for_signal", wait_for_signal, MUTATES}, {0}};
