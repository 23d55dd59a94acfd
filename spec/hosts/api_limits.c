/* api_limits CASE: what a host forbids, and what of its own evloop leaves working. */
#include "hosting.h"

#include <signal.h>

static atomic_int signals, hook_calls;

static void count_signal(int number) {
  (void)number;
  signals++;
}

static void count_hook(lua_State *L, lua_Debug *event) {
  (void)L, (void)event;
  hook_calls++;
}

static void install_handler(void) {
  CHECK(sigaction(SIGURG, &(struct sigaction){.sa_handler = count_signal}, NULL) == 0);
}

static bool handler_is_own(void) {
  struct sigaction current;
  return sigaction(SIGURG, NULL, &current) == 0 && current.sa_handler == count_signal;
}

static lua_State *open_attached(unsigned flags) {
  lua_State *L = open_state();
  ev->detach(ev->attach(L, flags));
  RUN(L, "function forbidden(...)\n"
         "  local ok, err = pcall(...)\n"
         "  assert(not ok and tostring(err):find 'host forbids', err)\n"
         "end");
  return L;
}

static void own_handler(void) {
  install_handler();
  lua_State *L = open_attached(EVLOOP_INTERRUPT);
  RUN(L, "busy.start(); local ticker <close> = busy.ticker(); ticker:spin(3)");
  CHECK(!handler_is_own());
  int before = signals;
  CHECK(raise(SIGURG) == 0 && signals > before);
  lua_close(L);
  CHECK(handler_is_own());
}

static void own_hook(void) {
  lua_State *L = open_attached(EVLOOP_INTERRUPT);
  lua_sethook(L, count_hook, LUA_MASKCOUNT, 100);
  RUN(L, "busy.start(); ticker = busy.ticker(); ticker.task:unref()\n"
         "assert(ticker:during(busy.work, 20) == 0)\n"
         "repeat ev.await(ev.sleep(1)) until ticker.count > 0");
  int before = hook_calls;
  RUN(L, "for _ = 1, 1000 do end");
  CHECK(hook_calls > before && lua_gethook(L) == count_hook && lua_gethookcount(L) == 100);
  lua_sethook(L, NULL, 0, 0);
  RUN(L, "ticker:spin(3)");
  lua_close(L);
}

static void check_never_interrupted(lua_State *L) {
  CHECK(handler_is_own());
  int before = signals;
  RUN(L, "assert(ev.event_loop_running())\n"
         "local ticker <close> = busy.ticker()\n"
         "assert(ticker:during(busy.work, 20) == 0)\n"
         "repeat ev.await(ev.sleep(1)) until ticker.count > 0");
  CHECK(signals == before);
  lua_close(L);
}

static void no_interrupts(void) {
  install_handler();
  lua_State *L = open_attached(0);
  RUN(L, "forbidden(ev.event_loop_start, { interrupt = true }); busy.start()");
  check_never_interrupted(L);
}

static void late_attach(void) {
  install_handler();
  lua_State *L = open_state();
  RUN(L, "busy.start()");
  ev->detach(ev->attach(L, EVLOOP_GUEST));
  RUN(L, "local ticker <close> = busy.ticker(); ticker:spin(3)");
  ev->detach(ev->attach(L, 0));
  check_never_interrupted(L);
}

/* The host's own sleep follows so closely on its Lua code that a signal often falls in it. */
static void frame_loop(void) {
  lua_State *L = open_attached(EVLOOP_INTERRUPT);
  RUN(L, "busy.start(); ticker = busy.ticker(); ticker.task:unref()");
  for (int frame = 0; frame < 1000; frame++) {
    RUN(L, "busy.work(math.random() / 2)");
    CHECK(nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL) == 0);
  }
  RUN(L, "assert(ticker.count > 0)");
  lua_close(L);
}

static void forbid_signals(void) {
  lua_State *L = open_attached(EVLOOP_FORBID_SIGNALS);
  RUN(L, "local signal = require 'evloop.signal'\n"
         "forbidden(signal.watch, 'USR1')\n"
         "forbidden(require('evloop.terminal').raw)\n"
         "forbidden(function() ev.await(signal.wait 'USR1') end)\n"
         "ev.await(ev.sleep(1))");
  lua_close(L);
}

static void forbid_thread(void) {
  lua_State *L = open_attached(EVLOOP_FORBID_THREAD);
  ev->detach(ev->attach(L, EVLOOP_GUEST));
  RUN(L, "forbidden(ev.event_loop_start); forbidden(ev.with_event_loop, print)\n"
         "assert(not ev.event_loop_running()); ev.await(ev.sleep(1))");
  lua_close(L);
}

static void forbid_blocking(void) {
  lua_State *L = open_attached(EVLOOP_FORBID_BLOCKING);
  RUN(L, "forbidden(ev.await, ev.sleep(1000)); forbidden(ev.run)\n"
         "assert(ev.await(ev.spawn(math.abs, -1)) == 1)\n"
         "task = ev.spawn(function() ev.await(ev.sleep(1)); return 42 end)");
  lua_getglobal(L, "task");
  CHECK(ev->await(L) == LUA_OK && lua_tointeger(L, -1) == 42);
  lua_close(L);
}

int main(int argc, char **argv) {
  static const Case cases[] = {{"own_handler", own_handler},
                               {"own_hook", own_hook},
                               {"no_interrupts", no_interrupts},
                               {"frame_loop", frame_loop},
                               {"late_attach", late_attach},
                               {"forbid_signals", forbid_signals},
                               {"forbid_thread", forbid_thread},
                               {"forbid_blocking", forbid_blocking},
                               {NULL, NULL}};
  return run_case(argc, argv, cases);
}
