#include "io/blocking_call.h"

#include "io/dispose.h"
#include "io/fs/file_order.h"
#include "platform/errors.h"
#include "platform/library.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct CallPromise {
  Promise promise;
  BlockingCall *op;
} CallPromise;

/* The changes to files, of every thread, that have failed without anybody having heard of it. The
 * thread that exits reports them, as their own loops will not. Guarded by the library's lock. */
static List failed_changes;

static const char *culprit_of(const BlockingCall *op) {
  return op->culprit ? op->culprit : op->subject;
}

static void report(BlockingCall *op) {
  if (op->has_failed && op->forks == library_forks && !atomic_exchange(&op->call.skip, true))
    error_print("evloop: unobserved failure: cannot %s %s: %s\n", op->kind->kind.name,
                culprit_of(op), errno_text(op->error));
}

static void report_all(void) {
  library_lock();
  LIST_EACH(link, failed_changes) report(CONTAINER_OF(link, BlockingCall, failure));
  library_unlock();
}

static void note_failure(BlockingCall *op) {
  if (!op->error || !op->call.changes_files) return;
  exiting_set_report(report_all);
  library_lock();
  op->has_failed = true;
  op->forks = library_forks;
  list_append(&failed_changes, &op->failure);
  library_unlock();
}

static void release(Loop *loop, BlockingCall *op) {
  if (op->has_failed) {
    library_lock();
    list_remove(&failed_changes, &op->failure);
    library_unlock();
  }
  if (op->fd >= 0) dispose_file(loop, op->fd);
  dispose_memory(loop, op->bytes.data, op->bytes.capacity);
  dispose_memory(loop, op->spare.data, op->spare.capacity);
  free(op);
}

/* Takes the call, as a light userdata, and what `push` has made so far. Returns the results and
 * whether they are whole, or raises the call's error. */
static int push_results(lua_State *L, Loop *loop) {
  BlockingCall *op = lua_touserdata(L, 1);
  op->loop = loop;
  if (!op->error) {
    int count = op->kind->push ? op->kind->push(L, op) : 0;
    lua_pushboolean(L, count != PUSH_UNFINISHED);
    return (count == PUSH_UNFINISHED ? 1 : count) + 1;
  }
  error_push_errno(L, op->error,
                   lua_pushfstring(L, "cannot %s %s", op->kind->kind.name, culprit_of(op)));
  if (!op->kind->is_lookup) error_set_path(L, culprit_of(op));
  return lua_error(L);
}

static void deliver(Loop *loop, Completion *completion);

static void deliver_next_turn(Loop *loop, BlockingCall *op) {
  op->call.completion.deliver = deliver;
  inbox_post(loop_reactor(loop)->inbox, &op->call.completion);
}

/* A result that is too large for Lua's memory fails its own promise, and not the turn. */
static void settle(lua_State *L, Loop *loop, Promise *promise) {
  BlockingCall *op = ((CallPromise *)promise)->op;
  int top = lua_gettop(L);
  lua_pushlightuserdata(L, op);
  promise_push_user_value(L, promise, 1);
  bool ok = loop_pcall(L, loop, push_results, 2, LUA_MULTRET) == LUA_OK;
  if (ok && !lua_toboolean(L, -1)) {
    promise_push(L, promise);
    lua_pushvalue(L, top + 1);
    lua_setiuservalue(L, -2, 1);
    lua_settop(L, top);
    deliver_next_turn(loop, op);
    return;
  }
  lua_pop(L, ok ? 1 : 0);
  bool keep = op->has_failed;
  ((CallPromise *)promise)->op = NULL;
  if (!keep) release(loop, op);
  promise_settle(L, loop, promise, ok ? FULFILLED : REJECTED, lua_gettop(L) - top);
  if (!keep) return;
  ((CallPromise *)promise)->op = op;
  failure_uncount(loop, promise); /* report_all gives it in full */
  if (!promise_is_unobserved(promise)) blocking_observed(promise);
}

static void deliver(Loop *loop, Completion *completion) {
  BlockingCall *op = CONTAINER_OF(completion, BlockingCall, call.completion);
  if (!loop) report(op);
  if (loop && op->anchor) anchor_drop(loop_state(loop), loop, op->anchor);
  op->anchor = 0;
  if (!loop || !op->promise) {
    release(loop, op);
    return;
  }
  promise_visit_anchored(loop_state(loop), loop, &op->promise->promise, settle);
}

void blocking_observed(Promise *promise) {
  BlockingCall *op = ((CallPromise *)promise)->op;
  ((CallPromise *)promise)->op = NULL;
  if (op) release(NULL, op);
}

void blocking_settled(lua_State *L, Loop *loop, Promise *promise) {
  (void)L, (void)loop;
  BlockingCall *op = ((CallPromise *)promise)->op;
  if (!op) return;
  ((CallPromise *)promise)->op = NULL;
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
  note_failure(op);
}

/* The result, the subject and the data follow the call in its block. */
static BlockingCall *new_call(const BlockingKind *kind, const char *subject, Slice data) {
  size_t subject_size = strlen(subject) + 1;
  BlockingCall *op = malloc(sizeof *op + kind->result_size + subject_size + data.size + 1);
  if (!op) return NULL;
  *op =
      (BlockingCall){.call = {.completion.deliver = deliver, .work = work}, .kind = kind, .fd = -1};
  op->call.changes_files = kind->changes_files;
  op->call.is_slow = kind->is_slow;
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
  op->loop = loop;
  if (kind->prepare) kind->prepare(L, op);
  int error = op->error ? op->error : file_order_before(loop, &op->call);
  if (!error) error = reactor_submit(loop_reactor(loop), &op->call);
  if (error) {
    op->error = error;
    note_failure(op);
    deliver_next_turn(loop, op);
  }
  return 1;
}
