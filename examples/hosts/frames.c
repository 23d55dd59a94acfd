/* A 60 Hz frame loop that gives tasks 2 ms of each frame. It links libevloop.a, and so needs no
 * file of evloop's on disk.
 *
 * Usage: frames crowd.lua. It calls the script's update(), if there is one, in each frame, and ends
 * when no task is left. */
#define _POSIX_C_SOURCE 200809L

#include "host.h"

#include <time.h>

#define FRAME_MS (1000.0 / 60)
#define BUDGET_MS 2

static const evloop_Api *ev;
static evloop_Loop *loop;

static double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void sleep_until(double deadline) {
  double ms = deadline - now_ms();
  if (ms > 0) nanosleep(&(struct timespec){.tv_nsec = ms * 1e6}, NULL);
}

static void update(lua_State *L) {
  if (lua_getglobal(L, "update") == LUA_TNIL)
    lua_pop(L, 1);
  else
    lua_call(L, 0, 0);
}

static int host(lua_State *L) {
  evloop_preload(L);
  ev = evloop_api(L);
  loop = ev->attach(L, EVLOOP_FORBID_SIGNALS | EVLOOP_FORBID_THREAD | EVLOOP_FORBID_BLOCKING);
  lua_call(L, 0, 0);

  double longest = 0;
  int frames = 0;
  for (int status = EVLOOP_ALIVE; status; frames++) {
    double frame_began = now_ms();
    update(L);
    double step_began = now_ms();
    status = ev->step(loop, L, BUDGET_MS);
    if (status == EVLOOP_ERROR) return lua_error(L);
    double spent = now_ms() - step_began;
    if (spent > longest) longest = spent;
    sleep_until(frame_began + FRAME_MS);
  }
  printf("%d frames; the longest step took %.2f ms\n", frames, longest);
  return 0;
}

int main(int argc, char **argv) {
  int status = run_host(host, argc, argv);
  if (loop) ev->detach(loop);
  return status;
}
