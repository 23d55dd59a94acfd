/* A job's outcome as a message: how a worker packs it, and how the owner settles with it. */
#include "worker/pool/worker_pool.h"

static void set_outcome(Job *job, Message *message, bool failed) {
  if (message != job->message) message_free(job->message);
  job->message = message;
  job->failed = failed;
}

/* Takes the fulfilled promise. Returns whether the job goes on. */
static int pack_results(lua_State *L, Loop *loop) {
  WorkerThread *worker = worker_of_loop(loop);
  Job *job = worker->job;
  if (worker->record) {
    anchor_push(L, worker->record);
    job_function_check(L, 2);
    lua_pop(L, 1);
  }
  int count = promise_push_values(L, lua_touserdata(L, 1), 1);
  Recurrence recurrence = job->recurring ? job_recurrence(L, 2, count) : RECURRENCE_DONE;
  if (recurrence == RECURRENCE_WRONG) return lua_error(L);
  Packing packing = {2 + job->recurring, count - job->recurring, .noun = "result %d"};
  if (job->message->is_tail && !job->message->channel_count) packing.spent = job->message;
  if (recurrence == RECURRENCE_DONE) set_outcome(job, message_pack(L, loop, packing), false);
  lua_pushboolean(L, recurrence == RECURRENCE_CONTINUE);
  return 1;
}

/* Takes an error and a traceback. */
static int pack_failure(lua_State *L, Loop *loop) {
  Message *message = message_pack(L, loop, (Packing){1, 2, .noun = "the error"});
  set_outcome(worker_of_loop(loop)->job, message, true);
  return 0;
}

/* Has an error and a traceback on top. One that cannot be copied is replaced by the reason. */
static void fail_job(lua_State *L, WorkerThread *worker) {
  set_outcome(worker->job, NULL, true);
  for (int attempt = 0; attempt < 2; attempt++) {
    lua_pushvalue(L, -2);
    lua_pushvalue(L, -2);
    if (loop_pcall(L, worker->loop, pack_failure, 2, 0) == LUA_OK) return;
    lua_pushliteral(L, "; the error was: ");
    error_push_text(L, -4);
    lua_concat(L, 3);
    lua_replace(L, -3);
  }
}

bool outcome_record(lua_State *L, WorkerThread *worker, int reason) {
  Loop *loop = worker->loop;
  int index = lua_gettop(L);
  const Promise *promise = lua_touserdata(L, index);
  if (promise_state(promise) == FULFILLED) {
    lua_pushvalue(L, index);
    if (loop_pcall(L, loop, pack_results, 1, 1) == LUA_OK) return lua_toboolean(L, -1);
    lua_pushliteral(L, "");
  } else if (promise_state(promise) == REJECTED) {
    promise_push_first(L, promise, index);
    trace_push_failure(L, index);
  } else {
    promise_cancel(L, loop, index);
    lua_pushvalue(L, reason);
    lua_pushliteral(L, "");
  }
  fail_job(L, worker);
  return false;
}

/* Takes the job and its promise. Returns the number of results, and the one or a list of them. */
static int unpack_outcome(lua_State *L, Loop *loop) {
  const Job *job = lua_touserdata(L, 1);
  if (!job->message) {
    error_push(L, "closed", "the worker was lost while it had this job");
    return lua_error(L);
  }
  int count = message_unpack(L, loop, job->message, 0, 0);
  if (!job->failed) {
    if (count > 1) values_pack(L, count);
    lua_pushinteger(L, count);
    lua_insert(L, -2);
    return 2;
  }
  lua_pushliteral(L, "on a worker, ");
  lua_insert(L, -2);
  if (lua_rawlen(L, -1) > 0) {
    lua_concat(L, 2);
    trace_set(L, 2, lua_gettop(L) - 1);
  } else {
    lua_pop(L, 2);
  }
  return lua_error(L);
}

void outcome_deliver(Loop *loop, Completion *completion) {
  Job *job = CONTAINER_OF(completion, Job, completion);
  if (!loop || !job->promise) {
    job_free(job);
    return;
  }
  lua_State *L = loop_state(loop);
  int top = lua_gettop(L), status = LUA_OK;
  Promise *promise = job_promise(job);
  job->promise->job = NULL;
  promise_push(L, promise);
  int count = job->failed ? -1 : message_push_scalars(L, job->message, 0);
  if (count < 0 || count > 1) {
    lua_pushlightuserdata(L, job);
    lua_pushvalue(L, top + 1);
    status = loop_pcall(L, loop, unpack_outcome, 2, 2);
    count = status == LUA_OK ? (int)lua_tointeger(L, -2) : 1;
  }
  job_free(job);
  if (count <= 1)
    promise_settle(L, loop, promise, status == LUA_OK ? FULFILLED : REJECTED, count);
  else if (promise_pending(promise))
    promise_fulfil_packed(L, loop, promise);
  lua_settop(L, top);
}
