#include "io/blocking_call.h"

#include "platform/errors.h"

#include <stdlib.h>
#include <string.h>

typedef struct CallPromise {
  Promise promise;
  BlockingCall *op;
} CallPromise;

static void release(BlockingCall *op) {
  if (op->fd >= 0) descriptor_close(op->fd);
  free(op->memory);
  free(op);
}

/* Takes the call, as a light userdata. Returns its results, or raises its error. */
static int push_results(lua_State *L, Loop *loop) {
  BlockingCall *op = lua_touserdata(L, 1);
  int count = BLOCKING_FAILED;
  if (op->error)
    error_push_errno(L, op->error,
                     lua_pushfstring(L, "cannot %s %s", op->kind->kind.name, op->subject));
  else
    count = op->kind->push ? op->kind->push(L, loop, op) : 0;
  if (count >= 0) return count;
  error_set_path(L, op->path);
  return lua_error(L);
}

/* A result that is too large for Lua's memory fails its own promise, and not the turn. */
static void settle(lua_State *L, Loop *loop, Promise *promise) {
  BlockingCall *op = ((CallPromise *)promise)->op;
  int top = lua_gettop(L);
  lua_pushlightuserdata(L, op);
  bool ok = loop_pcall(L, loop, push_results, 1, LUA_MULTRET) == LUA_OK;
  ((CallPromise *)promise)->op = NULL;
  release(op);
  promise_settle(L, loop, promise, ok ? FULFILLED : REJECTED, lua_gettop(L) - top);
}

static void report(Call *call) {
  const BlockingCall *op = CONTAINER_OF(call, BlockingCall, call);
  if (op->error && call->changes_files && !atomic_exchange(&call->skip, true))
    fprintf(stderr, "evloop: unobserved failure: cannot %s %s: %s\n", op->kind->kind.name,
            op->subject, errno_text(op->error));
}

static void deliver(Loop *loop, Completion *completion) {
  BlockingCall *op = CONTAINER_OF(completion, BlockingCall, call.completion);
  if (!loop) report(&op->call);
  if (loop && op->borrowed_anchor) anchor_drop(loop_state(loop), loop, op->borrowed_anchor);
  if (!loop || !op->promise) {
    release(op);
    return;
  }
  promise_visit_anchored(loop_state(loop), loop, &op->promise->promise, settle);
}

void blocking_settled(lua_State *L, Loop *loop, Promise *promise) {
  (void)L, (void)loop;
  BlockingCall *op = ((CallPromise *)promise)->op;
  if (!op) return;
  op->promise = NULL;
  op->call.skip = true;
}

void blocking_describe(lua_State *L, Loop *loop, Promise *promise) {
  (void)loop;
  lua_pushstring(L, ((CallPromise *)promise)->op->subject);
}

static void work(Call *call) {
  BlockingCall *op = CONTAINER_OF(call, BlockingCall, call);
  op->kind->work(op);
}

void *blocking_new(lua_State *L, Loop *loop, const BlockingKind *kind, size_t size,
                   const char *subject, Slice data) {
  CallPromise *promise = promise_new(L, loop, &kind->kind, sizeof *promise, 1);
  promise->op = NULL;
  anchor_reserve(L, loop);
  size_t subject_size = strlen(subject) + 1;
  BlockingCall *op = malloc(size + subject_size + data.size + 1);
  if (!op) raise_no_memory(L);
  memset(op, 0, size);
  op->subject = memcpy((char *)op + size, subject, subject_size);
  char *copy = op->subject + subject_size;
  if (data.size) memcpy(copy, data.data, data.size);
  copy[data.size] = '\0';
  op->data = (Slice){copy, data.size};
  op->call.completion.deliver = deliver;
  op->call.work = work;
  op->call.report = report;
  op->call.changes_files = kind->changes_files;
  op->kind = kind;
  op->promise = promise;
  op->fd = -1;
  return promise->op = op;
}

void blocking_borrow(lua_State *L, Loop *loop, BlockingCall *op, int index) {
  op->borrowed.data = lua_tolstring(L, index, &op->borrowed.size);
  op->borrowed_anchor = anchor_new(L, loop, index);
  op->inbox = loop_reactor(loop)->inbox; /* the thread pool holds it */
}

void blocking_submit(lua_State *L, Loop *loop, BlockingCall *op) {
  promise_pin(L, loop, &op->promise->promise, -1);
  loop_set_owner(loop);
  int error = reactor_submit(loop_reactor(loop), &op->call);
  if (!error) return;
  op->error = error;
  inbox_post(loop_reactor(loop)->inbox, &op->call.completion);
}
