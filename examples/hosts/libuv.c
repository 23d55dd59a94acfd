/* evloop inside libuv. evloop's wake-up thread waits for work, calls uv_async_send, and waits
 * until libuv's thread has taken one step. Lua runs only on libuv's thread.
 *
 * Usage: libuv timers.lua. The script gets after(ms, fn), which is a libuv timer, and quit(). */
#define _POSIX_C_SOURCE 200809L

#include "host.h"

#include <string.h>
#include <uv.h>

typedef struct Timer {
  uv_timer_t handle;
  int function;
} Timer;

static lua_State *state;
static const evloop_Api *ev;
static evloop_Loop *loop;
static uv_async_t async;
static long wakeups, steps;

/* On the wake-up thread. */
static void wake(void *handle) {
  wakeups++;
  uv_async_send(handle);
}

static void on_async(uv_async_t *handle) {
  (void)handle;
  steps++;
  if (ev->step(loop, state, -1) == EVLOOP_ERROR) report(state);
}

static void on_closed(uv_handle_t *handle) { free(handle->data); }

static void close_handle(uv_handle_t *handle, void *unused) {
  (void)unused;
  if (!uv_is_closing(handle)) uv_close(handle, on_closed);
}

static void on_timer(uv_timer_t *handle) {
  call_once(state, ((Timer *)handle)->function);
  close_handle((uv_handle_t *)handle, NULL);
}

static int after(lua_State *L) {
  uint64_t ms = luaL_checkinteger(L, 1);
  int function = keep_function(L, 2);
  Timer *timer = malloc(sizeof *timer);
  if (!timer) return luaL_error(L, "not enough memory");
  uv_timer_init(uv_default_loop(), &timer->handle);
  timer->handle.data = timer;
  timer->function = function;
  uv_timer_start(&timer->handle, on_timer, ms, 0);
  return 0;
}

/* The thread goes first, because it uses the async handle. It may be waiting for a step. */
static int quit(lua_State *L) {
  (void)L;
  ev->set_wakeup(loop, NULL, NULL);
  uv_walk(uv_default_loop(), close_handle, NULL);
  return 0;
}

static int host(lua_State *L) {
  state = L;
  ev = evloop_api(L);
  loop = ev->attach(L, EVLOOP_FORBID_THREAD | EVLOOP_FORBID_BLOCKING);
  lua_register(L, "after", after);
  lua_register(L, "quit", quit);

  int error = -uv_async_init(uv_default_loop(), &async, on_async);
  if (!error) error = ev->set_wakeup(loop, wake, &async);
  if (error) return luaL_error(L, "cannot start the wake-up thread: %s", strerror(error));

  int status = lua_pcall(L, 0, 0, 0);
  if (status != LUA_OK) quit(L);
  uv_run(uv_default_loop(), UV_RUN_DEFAULT);
  uv_loop_close(uv_default_loop());
  printf("%ld wake-ups, %ld steps\n", wakeups, steps);
  return status == LUA_OK ? 0 : lua_error(L);
}

int main(int argc, char **argv) {
  int status = run_host(host, argc, argv);
  if (loop) ev->detach(loop);
  return status;
}
