/* The C side of the workloads that measure a host's calls: the Lua module `bench.embedding`. */
#define _POSIX_C_SOURCE 200809L

#include <evloop.h>

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

static const evloop_Api *ev;
static evloop_Loop *loop;

static void ignore(void *unused) { (void)unused; }

static int set_wakeup(lua_State *L) {
  ev = evloop_api(L);
  loop = ev->attach(L, EVLOOP_GUEST);
  int error = ev->set_wakeup(loop, ignore, NULL);
  return error ? luaL_error(L, "no wake-up thread: %s", strerror(error)) : 0;
}

/* Both contenders take a count and a function, which they call with each number up to the count. */

static intptr_t total;
static int receiver;

static void start_sender(lua_State *L, void *(*send)(void *)) {
  total = luaL_checkinteger(L, 1);
  lua_settop(L, 2);
  receiver = luaL_ref(L, LUA_REGISTRYINDEX);
  pthread_t thread;
  if (pthread_create(&thread, NULL, send, NULL)) luaL_error(L, "cannot start a thread");
  pthread_detach(thread);
}

static int deliver(lua_State *L, void *number) {
  if (!L) return 0;
  lua_rawgeti(L, LUA_REGISTRYINDEX, receiver);
  lua_pushinteger(L, (intptr_t)number);
  lua_call(L, 1, 0);
  return 0;
}

static void *send_posts(void *unused) {
  for (intptr_t number = 1, last = total; number <= last; number++)
    ev->post(loop, deliver, (void *)number);
  return unused;
}

/* Returns at once: the numbers arrive while the caller awaits. */
static int post_with_evloop(lua_State *L) {
  ev = evloop_api(L);
  loop = ev->attach(L, EVLOOP_GUEST | EVLOOP_EXPECT_POSTS);
  start_sender(L, send_posts);
  return 0;
}

/* The queue is an array, which the loop swaps for its own spent one. */
typedef struct Queue {
  intptr_t *numbers;
  size_t count, capacity;
} Queue;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Queue incoming, batch;
static uv_async_t async;

static void append(Queue *queue, intptr_t number) {
  if (queue->count == queue->capacity) {
    queue->capacity = queue->capacity * 2 + 64;
    intptr_t *numbers = realloc(queue->numbers, queue->capacity * sizeof *numbers);
    if (!numbers) abort();
    queue->numbers = numbers;
  }
  queue->numbers[queue->count++] = number;
}

static void *send_numbers(void *unused) {
  for (intptr_t number = 1, last = total; number <= last; number++) {
    pthread_mutex_lock(&mutex);
    append(&incoming, number);
    pthread_mutex_unlock(&mutex);
    uv_async_send(&async);
  }
  return unused;
}

static void on_async(uv_async_t *handle) {
  lua_State *L = handle->data;
  Queue spent = {batch.numbers, 0, batch.capacity};
  pthread_mutex_lock(&mutex);
  batch = incoming;
  incoming = spent;
  pthread_mutex_unlock(&mutex);
  for (size_t i = 0; i < batch.count; i++) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, receiver);
    lua_pushinteger(L, batch.numbers[i]);
    if (lua_pcall(L, 1, 0, 0) != LUA_OK) abort();
    if (batch.numbers[i] == total) uv_stop(handle->loop);
  }
}

/* Returns when the last number has arrived. */
static int post_with_libuv(lua_State *L) {
  if (uv_async_init(uv_default_loop(), &async, on_async)) return luaL_error(L, "no async handle");
  async.data = L;
  start_sender(L, send_numbers);
  uv_run(uv_default_loop(), UV_RUN_DEFAULT);
  return 0;
}

int luaopen_bench_embedding(lua_State *L) {
  static const luaL_Reg functions[] = {{"set_wakeup", set_wakeup},
                                       {"post_with_evloop", post_with_evloop},
                                       {"post_with_libuv", post_with_libuv},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
