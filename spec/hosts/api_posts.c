/* api_posts CASE: posts and resolvers from other threads, and the wake-up callback. */
#include "hosting.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SENDERS = 4, POSTS = 1000000 };

static evloop_Loop *loop;
static atomic_int ran, dropped;
static intptr_t next_post[SENDERS];
static int wake_pipe[2];

static int count_call(lua_State *L, void *block) {
  free(block);
  atomic_fetch_add(L ? &ran : &dropped, 1);
  return 0;
}

static void ring(void *unused) {
  (void)unused;
  CHECK(write(wake_pipe[1], "", 1) == 1);
}

static bool is_readable(int fd, int ms) { return poll(&(struct pollfd){fd, POLLIN, 0}, 1, ms) > 0; }

static void ask_for_wakeups(void) {
  CHECK(pipe(wake_pipe) == 0);
  CHECK(ev->set_wakeup(loop, ring, NULL) == 0);
}

static void step_when_woken(lua_State *L) {
  char byte;
  CHECK(is_readable(wake_pipe[0], 20000) && read(wake_pipe[0], &byte, 1) == 1);
  CHECK(ev->step(loop, L, 1) != EVLOOP_ERROR);
}

static int check_order(lua_State *L, void *data) {
  intptr_t number = (intptr_t)data;
  CHECK(L && number / SENDERS == next_post[number % SENDERS]++);
  ran++;
  return 0;
}

static void *send_posts(void *first) {
  for (intptr_t i = (intptr_t)first; i < POSTS; i += SENDERS)
    CHECK(ev->post(loop, check_order, (void *)i));
  return NULL;
}

/* `receive` returns once all have run. */
static void send_million(void (*receive)(lua_State *L)) {
  lua_State *L = open_state();
  loop = ev->attach(L, 0);
  pthread_t threads[SENDERS];
  for (intptr_t i = 0; i < SENDERS; i++) threads[i] = start_thread(send_posts, (void *)i);
  receive(L);
  join_threads(threads, SENDERS);
  lua_close(L);
  ev->detach(loop);
  for (int i = 0; i < SENDERS; i++) CHECK(next_post[i] == POSTS / SENDERS);
}

static void receive_on_loop_thread(lua_State *L) {
  (void)L;
  CHECK(ev->unlock(loop, NULL) == 0);
  wait_until(&ran, POSTS);
  CHECK(ev->lock(loop));
}

static void receive_when_woken(lua_State *L) {
  ask_for_wakeups();
  while (ran < POSTS) step_when_woken(L);
}

static void receive_when_readable(lua_State *L) {
  int fd = ev->backend_fd(loop);
  while (ran < POSTS) {
    CHECK(fd < 0 || is_readable(fd, 20000));
    CHECK(ev->step(loop, L, 1) != EVLOOP_ERROR);
  }
}

static void million_on_loop_thread(void) { send_million(receive_on_loop_thread); }
static void million_when_woken(void) { send_million(receive_when_woken); }
static void million_when_readable(void) { send_million(receive_when_readable); }

static void *settle_and_post(void *resolver) {
  for (int i = 0; i < 100; i++) ev->post(loop, count_call, malloc(1));
  ev->settle(resolver, count_call, malloc(1));
  return NULL;
}

static void after_closing(void) {
  lua_State *L = open_state();
  loop = ev->attach(L, 0);
  evloop_Resolver *early = ev->promise(L), *late = ev->promise(L), *last = ev->promise(L);
  settle_and_post(early);
  CHECK(!ev->cancelled(late));
  lua_close(L);
  CHECK(dropped == 101 && ev->cancelled(late));
  pthread_join(start_thread(settle_and_post, late), NULL);
  CHECK(!ev->post(loop, count_call, NULL) && !ev->lock(loop) && ev->backend_fd(loop) == -1);
  ev->detach(loop);
  ev->settle(last, count_call, malloc(1));
  CHECK(ran == 0 && dropped == 204);
}

static void while_closing(void) {
  enum { ROUNDS = 60 };
  for (int round = 0; round < ROUNDS; round++) {
    lua_State *L = open_state();
    loop = ev->attach(L, 0);
    evloop_Resolver *resolver = ev->promise(L);
    lua_setglobal(L, "promise");
    RUN(L, "ev.spawn(ev.await, promise):unref()");
    if (round % 2) CHECK(ev->unlock(loop, NULL) == 0);
    pthread_t thread = start_thread(settle_and_post, resolver);
    sleep_us(round * 3L);
    if (round % 2) CHECK(ev->lock(loop));
    lua_close(L);
    pthread_join(thread, NULL);
    ev->detach(loop);
  }
  CHECK(ran + dropped == ROUNDS * 101);
}

static int raise_error(lua_State *L, void *unused) {
  (void)unused;
  return luaL_error(L, "on purpose");
}

static int push_count(lua_State *L, void *unused) {
  (void)unused;
  lua_pushinteger(L, ran);
  lua_pushnil(L);
  return 2;
}

static evloop_Resolver *global_promise(lua_State *L, const char *name) {
  evloop_Resolver *resolver = ev->promise(L);
  lua_setglobal(L, name);
  return resolver;
}

/* The state has not loaded the module when the host attaches. */
static void outcomes(void) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  loop = ev->attach(L, 0);
  evloop_Resolver *unwanted = global_promise(L, "unwanted");
  RUN(L, "ev = require 'evloop'; unwanted:cancel()\n"
         "ev.on_error(function(err) reported = err end)");
  CHECK(ev->cancelled(unwanted));
  ev->settle(unwanted, count_call, NULL);
  ev->post(loop, raise_error, NULL);
  for (int i = 0; i < 3; i++) ev->post(loop, count_call, NULL);
  ev->settle(global_promise(L, "count"), push_count, NULL);
  RUN(L, "local values = table.pack(ev.await(count))\n"
         "assert(values.n == 2 and values[1] == 3, 'the resolver overtook a post')\n"
         "assert(reported:find 'on purpose')");
  ev->settle(global_promise(L, "failing"), raise_error, NULL);
  RUN(L, "assert(select(2, pcall(ev.await, failing)):find 'on purpose')");
  CHECK(dropped == 1);
  lua_close(L);
  ev->detach(loop);
}

/* The wake-up thread is waiting for a step at the time of the fork. */
static void forked_child(void) {
  lua_State *L = open_state();
  loop = ev->attach(L, 0);
  ask_for_wakeups();
  RUN(L, "ev.spawn(ev.await, ev.sleep(0))");
  CHECK(is_readable(wake_pipe[0], 20000));
  sleep_us(20000);
  pid_t child = fork();
  if (child == 0) {
    alarm(20);
    CHECK(!ev->post(loop, count_call, NULL) && dropped == 1);
    lua_close(L);
    ev->detach(loop);
    _Exit(EXIT_SUCCESS);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  ev->post(loop, count_call, NULL);
  while (!ran) step_when_woken(L);
  lua_close(L);
  ev->detach(loop);
}

int main(int argc, char **argv) {
  static const Case cases[] = {{"million_on_loop_thread", million_on_loop_thread},
                               {"million_when_woken", million_when_woken},
                               {"million_when_readable", million_when_readable},
                               {"after_closing", after_closing},
                               {"while_closing", while_closing},
                               {"outcomes", outcomes},
                               {"forked_child", forked_child},
                               {NULL, NULL}};
  return run_case(argc, argv, cases);
}
