#include "io/pooled.h"

#include "platform/errors.h"

#include <stdlib.h>
#include <string.h>

typedef struct PooledPromise {
  Promise promise;
  Pooled *pooled;
} PooledPromise;

static void release(Pooled *pooled) {
  if (pooled->fd >= 0) descriptor_close(pooled->fd);
  free(pooled->memory);
  free(pooled);
}

static int settle(lua_State *L) {
  Loop *loop = lua_touserdata(L, 1);
  Pooled *pooled = lua_touserdata(L, 2);
  if (!pooled->promise) return 0; /* the call may have run a finaliser, which cancelled it */
  Promise *promise = &pooled->promise->promise;
  promise_push(L, promise);
  int count = POOLED_FAILED;
  if (pooled->error)
    error_push_errno(
        L, pooled->error,
        lua_pushfstring(L, "cannot %s %s", promise_kind(promise)->name, pooled->subject));
  else
    count = pooled->kind->push ? pooled->kind->push(L, loop, pooled) : 0;
  promise_settle(L, loop, promise, count < 0 ? REJECTED : FULFILLED, abs(count));
  return 0;
}

static void report(Call *call) {
  const Pooled *pooled = CONTAINER_OF(call, Pooled, call);
  if (pooled->error && call->changes_files && !atomic_exchange(&call->skip, true))
    fprintf(stderr, "evloop: unobserved failure: cannot %s %s: %s\n", pooled->kind->kind.name,
            pooled->subject, errno_text(pooled->error));
}

/* A result that is too large for Lua's memory fails its own promise, and not the turn. */
static void deliver(Loop *loop, Completion *completion) {
  Pooled *pooled = CONTAINER_OF(completion, Pooled, call.completion);
  Promise *promise = loop && pooled->promise ? &pooled->promise->promise : NULL;
  if (!loop) report(&pooled->call);
  if (loop && pooled->loan_anchor) anchor_drop(loop_state(loop), loop, pooled->loan_anchor);
  bool failed = false;
  if (promise) {
    lua_pushcfunction(loop_state(loop), settle);
    lua_pushlightuserdata(loop_state(loop), loop);
    lua_pushlightuserdata(loop_state(loop), pooled);
    failed = lua_pcall(loop_state(loop), 2, 0, 0) != LUA_OK;
  }
  bool unsettled = failed && pooled->promise;
  if (unsettled) pooled->promise->pooled = NULL;
  release(pooled);
  if (unsettled)
    promise_reject(loop_state(loop), loop, promise);
  else if (failed)
    lua_error(loop_state(loop));
}

void pooled_settled(lua_State *L, Loop *loop, Promise *promise) {
  (void)L, (void)loop;
  Pooled *pooled = ((PooledPromise *)promise)->pooled;
  if (!pooled) return;
  pooled->promise = NULL;
  pooled->call.skip = true;
}

void pooled_describe(lua_State *L, Loop *loop, Promise *promise) {
  (void)loop;
  lua_pushstring(L, ((PooledPromise *)promise)->pooled->subject);
}

static void work(Call *call) {
  Pooled *pooled = CONTAINER_OF(call, Pooled, call);
  pooled->kind->work(pooled);
}

void *pooled_new(lua_State *L, Loop *loop, const PooledKind *kind, size_t size, const char *subject,
                 Slice data) {
  PooledPromise *promise = promise_new(L, loop, &kind->kind, sizeof *promise, 1);
  promise->pooled = NULL;
  anchor_reserve(L, loop);
  size_t subject_size = strlen(subject) + 1;
  Pooled *pooled = malloc(size + subject_size + data.size + 1);
  if (!pooled) raise_no_memory(L);
  memset(pooled, 0, size);
  pooled->subject = memcpy((char *)pooled + size, subject, subject_size);
  char *copy = pooled->subject + subject_size;
  if (data.size) memcpy(copy, data.data, data.size);
  copy[data.size] = '\0';
  pooled->data = (Slice){copy, data.size};
  pooled->call.completion.deliver = deliver;
  pooled->call.work = work;
  pooled->call.report = report;
  pooled->call.changes_files = kind->changes_files;
  pooled->kind = kind;
  pooled->promise = promise;
  pooled->fd = -1;
  return promise->pooled = pooled;
}

void pooled_lend(lua_State *L, Loop *loop, Pooled *pooled, int index) {
  pooled->loan.data = lua_tolstring(L, index, &pooled->loan.size);
  pooled->loan_anchor = anchor_new(L, loop, index);
  pooled->inbox = loop_reactor(loop)->inbox; /* the pool holds it */
}

void pooled_submit(lua_State *L, Loop *loop, Pooled *pooled) {
  promise_pin(L, loop, &pooled->promise->promise, -1);
  loop_set_owner(loop);
  int error = reactor_submit(loop_reactor(loop), &pooled->call);
  if (!error) return;
  pooled->error = error;
  inbox_post(loop_reactor(loop)->inbox, &pooled->call.completion);
}
