#include "io/blocking_call.h"

#include "platform/errors.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct CallPromise {
  Promise promise;
  BlockingCall *op;
} CallPromise;

static void release(BlockingCall *op) {
  if (op->fd >= 0) descriptor_close(op->fd);
  free(op->bytes.data);
  free(op);
}

/* Takes the call, as a light userdata. Returns its results, or raises its error. */
static int push_results(lua_State *L, Loop *loop) {
  BlockingCall *op = lua_touserdata(L, 1);
  op->loop = loop;
  if (!op->error) return op->kind->push ? op->kind->push(L, op) : 0;
  error_push_errno(L, op->error,
                   lua_pushfstring(L, "cannot %s %s", op->kind->kind.name, op->subject));
  if (!op->kind->is_lookup) error_set_path(L, op->subject);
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
    error_print("evloop: unobserved failure: cannot %s %s: %s\n", op->kind->kind.name, op->subject,
                errno_text(op->error));
}

static void deliver(Loop *loop, Completion *completion) {
  BlockingCall *op = CONTAINER_OF(completion, BlockingCall, call.completion);
  if (!loop) report(&op->call);
  if (loop && op->anchor) anchor_drop(loop_state(loop), loop, op->anchor);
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

void blocking_end_or_wait(BlockingCall *op, int error, unsigned events) {
  if (error == EAGAIN)
    op->call.wait = (FileWait){.fd = op->fd, .events = events};
  else
    op->error = error;
}

static void work(Call *call) {
  BlockingCall *op = CONTAINER_OF(call, BlockingCall, call);
  op->kind->work(op);
}

/* The result, the subject and the data follow the call in its block. */
static BlockingCall *new_call(const BlockingKind *kind, const char *subject, Slice data) {
  size_t subject_size = strlen(subject) + 1;
  BlockingCall *op = malloc(sizeof *op + kind->result_size + subject_size + data.size + 1);
  if (!op) return NULL;
  *op = (BlockingCall){.call = {.completion.deliver = deliver, .work = work, .report = report},
                       .kind = kind,
                       .fd = -1};
  op->call.changes_files = kind->changes_files;
  op->result = memset(op + 1, 0, kind->result_size);
  op->subject = memcpy((char *)op->result + kind->result_size, subject, subject_size);
  char *copy = op->subject + subject_size;
  if (data.size) memcpy(copy, data.data, data.size);
  copy[data.size] = '\0';
  op->data = (Slice){copy, data.size};
  return op;
}

int blocking_start(lua_State *L, Loop *loop, const BlockingKind *kind, const char *subject,
                   size_t setting, Slice data) {
  CallPromise *promise = promise_new(L, loop, &kind->kind, sizeof *promise, 1);
  promise->op = NULL;
  anchor_reserve(L, loop);
  BlockingCall *op = promise->op = new_call(kind, subject, data);
  if (!op) raise_no_memory(L);
  op->promise = promise;
  op->setting = setting;
  if (kind->claims > 0) call_claim(&op->call, subject);
  if (kind->claims > 1) call_claim(&op->call, op->data.data);
  if (kind->borrows) {
    op->data.data = lua_tolstring(L, 2, &op->data.size);
    op->anchor = anchor_new(L, loop, 2);
  }
  promise_pin(L, loop, &promise->promise, -1);
  loop_set_owner(loop);
  int error = reactor_submit(loop_reactor(loop), &op->call);
  if (error) {
    op->error = error;
    inbox_post(loop_reactor(loop)->inbox, &op->call.completion);
  }
  return 1;
}
