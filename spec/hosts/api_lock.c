/* api_lock CASE: states and the state lock in the hands of a host's threads. */
#include "hosting.h"

#include <errno.h>

enum { THREADS = 8, STATES = 100 };

static evloop_Loop *shared_loop;
static atomic_int arrivals;

static void run_locked(evloop_Loop *loop, const char *source) {
  lua_State *co = ev->lock(loop);
  CHECK(co);
  RUN(co, source);
  CHECK(ev->unlock(loop, co) == 0);
}

static void close_shared(lua_State *L, evloop_Loop *loop) {
  CHECK(ev->lock(loop));
  lua_close(L);
}

static int arrive(lua_State *L) {
  (void)L;
  arrivals++;
  return 0;
}

static lua_State *open_shared(unsigned flags) {
  lua_State *L = open_state();
  lua_register(L, "arrive", arrive);
  shared_loop = ev->attach(L, flags);
  CHECK(!ev->lock(shared_loop));
  CHECK(ev->unlock(shared_loop, NULL) == 0);
  return L;
}

/* No state is closed before a task has run on the loop thread of every one. */
static void *keep_states(void *first) {
  lua_State *states[STATES];
  evloop_Loop *loops[STATES];
  int count = 0;
  for (intptr_t i = (intptr_t)first; i < STATES; i += THREADS, count++) {
    lua_State *L = states[count] = open_state();
    lua_register(L, "arrive", arrive);
    loops[count] = ev->attach(L, i % 2 ? EVLOOP_INTERRUPT : 0);
    RUN(L, "task = busy.on_loop_thread(function() arrive(); return 42 end)");
    CHECK(ev->unlock(loops[count], NULL) == 0);
  }
  wait_until(&arrivals, STATES);
  for (int i = 0; i < count; i++) {
    run_locked(loops[i], "assert(ev.await(task) == 42); ev.await(ev.sleep(1))");
    close_shared(states[i], loops[i]);
    ev->detach(loops[i]);
  }
  return NULL;
}

static void hundred_states(void) {
  pthread_t threads[THREADS];
  for (intptr_t i = 0; i < THREADS; i++) threads[i] = start_thread(keep_states, (void *)i);
  join_threads(threads, THREADS);
  CHECK(arrivals == STATES);
}

static void *use_state(void *L) {
  RUN(L, "local before = ticker.count\n"
         "repeat ev.await(ev.sleep(1)) until ticker.count > before\n"
         "if interrupts then ticker:spin(2) end");
  return NULL;
}

static void *close_state(void *L) {
  lua_close(L);
  return NULL;
}

static void move_state(unsigned flags, const char *setting) {
  lua_State *L = open_state();
  ev->detach(ev->attach(L, flags));
  RUN(L, setting);
  RUN(L, "ticker = busy.ticker(); ticker.task:unref()");
  RUN(L, "ev.await(ev.sleep(1))");
  for (int i = 0; i < 10; i++) pthread_join(start_thread(use_state, L), NULL);
  pthread_join(start_thread(close_state, L), NULL);
}

static void *move_interrupted_state(void *unused) {
  (void)unused;
  lua_State *L = open_state();
  RUN(L, "interrupts = busy.start(); ticker = busy.ticker(); ticker.task:unref()");
  return L;
}

static void moved_state(void) {
  move_state(0, "");
  move_state(0, "assert(busy.start())");
  void *L;
  pthread_join(start_thread(move_interrupted_state, NULL), &L);
  for (int i = 0; i < 10; i++) pthread_join(start_thread(use_state, L), NULL);
  lua_close(L);
}

static void *await_in_turns(void *unused) {
  for (int i = 0; i < 50; i++)
    run_locked(shared_loop, "local common, own = gate, ev.sleep(0.1)\n"
                            "ev.await(common); ev.await(own); done = done + 1");
  return unused;
}

static void many_waiters(void) {
  lua_State *L = open_shared(0);
  run_locked(shared_loop, "done, gate = 0, ev.promise()\n"
                          "ev.every(0.2, function()\n"
                          "  local old = gate; gate = ev.promise(); old:resolve()\n"
                          "end):unref()");
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) threads[i] = start_thread(await_in_turns, NULL);
  join_threads(threads, THREADS);
  run_locked(shared_loop, "assert(done == 400)");
  close_shared(L, shared_loop);
  ev->detach(shared_loop);
}

static void *lock_until_closed(void *unused) {
  for (lua_State *co; (co = ev->lock(shared_loop));) {
    RUN(co, "arrive()");
    CHECK(ev->unlock(shared_loop, co) == 0);
  }
  return unused;
}

static void *await_until_closed(void *unused) {
  run_locked(shared_loop, "arrive(); local _, err = pcall(ev.await, ev.promise())\n"
                          "assert(err.code == 'closed', err)");
  CHECK(!ev->lock(shared_loop));
  return unused;
}

static void close_under(void *(*body)(void *)) {
  for (int round = 0; round < 20; round++) {
    arrivals = 0;
    lua_State *L = open_shared(round % 2 ? EVLOOP_INTERRUPT : 0);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) threads[i] = start_thread(body, NULL);
    wait_until(&arrivals, THREADS);
    close_shared(L, shared_loop);
    join_threads(threads, THREADS);
    ev->detach(shared_loop);
  }
}

static void close_under_lockers(void) { close_under(lock_until_closed); }
static void close_under_waiters(void) { close_under(await_until_closed); }

static void *exit_from_thread(void *unused) {
  run_locked(shared_loop, "print 'ok'; os.exit(0, true)");
  return unused;
}

static void exit_under_main_code(void) {
  lua_State *L = open_shared(0);
  CHECK(ev->lock(shared_loop));
  pthread_detach(start_thread(exit_from_thread, NULL));
  RUN(L, "pcall(ev.await, ev.promise()); print 'main code went on'");
}

static int let_go_briefly(lua_State *L) {
  int error = ev->unlock(shared_loop, L);
  if (!error) CHECK(ev->lock(shared_loop));
  lua_pushboolean(L, error == EBUSY);
  return 1;
}

static void unlock_in_a_call(void) {
  static const char source[] =
      "assert(ev.await(ev.spawn(let_go_briefly)), 'a task let go of the lock')\n"
      "collectgarbage(); local before = collectgarbage 'count'\n"
      "for _ = 1, 2000 do assert(not let_go_briefly()) end\n"
      "collectgarbage(); assert(collectgarbage 'count' < before + 50, 'coroutines pile up')";
  lua_State *L = open_shared(0);
  lua_State *co = ev->lock(shared_loop);
  lua_register(co, "let_go_briefly", let_go_briefly);
  RUN(co, source);
  RUN(L, source);
  lua_close(L);
  ev->detach(shared_loop);
}

static void *spin_after_waiting(void *unused) {
  run_locked(shared_loop, "ev.await(ev.sleep(2))\n"
                          "local target, deadline = ticker.count + 3, busy.deadline()\n"
                          "local now = require('sys').now\n"
                          "while ticker.count < target do assert(now() < deadline) end");
  return unused;
}

static void busy_threads(void) {
  lua_State *L = open_shared(EVLOOP_INTERRUPT);
  run_locked(shared_loop, "ticker = busy.ticker(); ticker.task:unref()");
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) threads[i] = start_thread(spin_after_waiting, NULL);
  join_threads(threads, THREADS);
  close_shared(L, shared_loop);
  ev->detach(shared_loop);
}

int main(int argc, char **argv) {
  static const Case cases[] = {{"hundred_states", hundred_states},
                               {"moved_state", moved_state},
                               {"many_waiters", many_waiters},
                               {"close_under_lockers", close_under_lockers},
                               {"close_under_waiters", close_under_waiters},
                               {"exit_under_main_code", exit_under_main_code},
                               {"unlock_in_a_call", unlock_in_a_call},
                               {"busy_threads", busy_threads},
                               {NULL, NULL}};
  return run_case(argc, argv, cases);
}
