/* The functions beneath evloop.signal. */
#include "io/source.h"
#include "platform/descriptor.h"
#include "platform/signals.h"
#include "scheduler/driver.h"

#include <errno.h>

typedef struct SignalWatch {
  Source source;
  Subscription *subscription;
  int number;
  char label[16];
  size_t arrived;  /* how many have been read or given back, and not yet taken */
  unsigned ticket; /* for the one that was taken last */
} SignalWatch;

static SignalWatch *watch_of(Promise *promise) {
  return CONTAINER_OF(((Request *)promise)->queue, SignalWatch, source.queue);
}

static int peek(lua_State *L, Source *source) {
  SignalWatch *watch = (SignalWatch *)source;
  char byte;
  if (!watch->arrived) watch->arrived = descriptor_read(source->watch.fd, &byte, 1) == 1;
  if (!watch->arrived) return -EAGAIN;
  lua_pushstring(L, signal_name(watch->number));
  return 1;
}

static void consume(lua_State *L, Source *source) {
  (void)L;
  SignalWatch *watch = (SignalWatch *)source;
  watch->arrived--;
  watch->ticket = signal_take(watch->number);
}

static void give_back(lua_State *L, Loop *loop, Request *request) {
  (void)L, (void)loop;
  SignalWatch *watch = watch_of(&request->promise);
  if (source_is_open(&watch->source)) watch->arrived++;
  signal_give_back(watch->number, watch->ticket);
}

static void release(Source *source) {
  SignalWatch *watch = (SignalWatch *)source;
  watch->arrived = 0;
  if (watch->subscription) signal_unsubscribe(watch->subscription);
  descriptor_close(source->watch.fd);
}

/* Nobody will receive a signal any more, and one must be able to end the last flush. */
static void finish(Loop *loop, Handle *handle, Nanos *give_up_at) {
  (void)loop, (void)give_up_at;
  SignalWatch *watch = CONTAINER_OF(handle, SignalWatch, source.handle);
  if (watch->subscription) signal_unsubscribe(watch->subscription);
  watch->subscription = NULL;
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
  int fd, error = signal_subscribe(watch->number, &watch->subscription, &fd);
  if (!error) source_attach(loop, &watch->source, fd);
  return error;
}

static int watch_signal(lua_State *L, Loop *loop) {
  if (loop_driver(loop)->forbidden.signals)
    return luaL_error(L, "the host forbids watching signals");
  const char *name = check_text(L, 1);
  luaL_argcheck(L, lua_isnoneornil(L, 2), 2, "there is no callback: await the signal instead");
  int number = signal_number(name);
  if (!number) return luaL_argerror(L, 1, lua_pushfstring(L, "unknown signal '%s'", name));
  if (!signal_can_be_watched(number))
    return luaL_argerror(L, 1, lua_pushfstring(L, "the signal '%s' cannot be watched", name));
  SignalWatch *watch = source_new(L, loop, &signal_kind, sizeof *watch);
  watch->number = number;
  snprintf(watch->label, sizeof watch->label, "SIG%s", signal_name(number));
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
