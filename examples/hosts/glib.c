/* evloop inside GLib, which watches the backend descriptor. evloop starts no thread for that.
 *
 * Usage: glib timers.lua. The script gets after(ms, fn), which is a GLib time-out, quit(), steps(),
 * and post_after(ms, fn), which has another thread post the call. */
#define _POSIX_C_SOURCE 200809L

#include "host.h"

#include <glib-unix.h>
#include <pthread.h>

typedef struct Delayed {
  evloop_Loop *loop; /* a hold of its own, because the thread may outlive the state */
  gulong microseconds;
  int function;
} Delayed;

static lua_State *state;
static const evloop_Api *ev;
static evloop_Loop *loop;
static GMainLoop *main_loop;
static lua_Integer step_count;
static gboolean quitting;

static gboolean on_readable(gint fd, GIOCondition condition, gpointer unused) {
  (void)fd, (void)condition, (void)unused;
  step_count++;
  if (ev->step(loop, state, 5) == EVLOOP_ERROR) report(state);
  return G_SOURCE_CONTINUE;
}

static gboolean on_timeout(gpointer function) {
  call_once(state, GPOINTER_TO_INT(function));
  return G_SOURCE_REMOVE;
}

static int after(lua_State *L) {
  guint ms = luaL_checkinteger(L, 1);
  int function = keep_function(L, 2);
  g_timeout_add(ms, on_timeout, GINT_TO_POINTER(function));
  return 0;
}

static int on_post(lua_State *L, void *function) {
  if (L) call_once(L, GPOINTER_TO_INT(function));
  return 0;
}

static void *post_later(void *argument) {
  Delayed *delayed = argument;
  g_usleep(delayed->microseconds);
  ev->post(delayed->loop, on_post, GINT_TO_POINTER(delayed->function));
  ev->detach(delayed->loop);
  g_free(delayed);
  return NULL;
}

static int post_after(lua_State *L) {
  gulong microseconds = luaL_checkinteger(L, 1) * 1000;
  int function = keep_function(L, 2);
  evloop_Loop *hold = ev->attach(L, EVLOOP_GUEST);
  Delayed *delayed = g_new(Delayed, 1);
  *delayed = (Delayed){hold, microseconds, function};
  pthread_t thread;
  if (pthread_create(&thread, NULL, post_later, delayed)) g_error("cannot start a thread");
  pthread_detach(thread);
  return 0;
}

static int steps(lua_State *L) {
  lua_pushinteger(L, step_count);
  return 1;
}

static int quit(lua_State *L) {
  (void)L;
  quitting = TRUE;
  g_main_loop_quit(main_loop);
  return 0;
}

static int host(lua_State *L) {
  state = L;
  ev = evloop_api(L);
  loop = ev->attach(L, EVLOOP_FORBID_THREAD | EVLOOP_FORBID_BLOCKING);
  int fd = ev->backend_fd(loop);
  if (fd < 0) return luaL_error(L, "this build of evloop has no backend descriptor");
  lua_register(L, "after", after);
  lua_register(L, "post_after", post_after);
  lua_register(L, "steps", steps);
  lua_register(L, "quit", quit);
  lua_call(L, 0, 0);

  guint watch = g_unix_fd_add(fd, G_IO_IN, on_readable, NULL);
  if (!quitting) g_main_loop_run(main_loop);
  g_source_remove(watch);
  return 0;
}

int main(int argc, char **argv) {
  main_loop = g_main_loop_new(NULL, FALSE);
  int status = run_host(host, argc, argv);
  if (loop) ev->detach(loop);
  g_main_loop_unref(main_loop);
  return status;
}
