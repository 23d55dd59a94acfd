/* A job on its owner's side: its promise, its way into the queue, and its outcome's way back. */
#include "worker/pool/worker_pool.h"

#include <stdlib.h>

void job_free(Job *job) {
  code_release(job->code);
  message_free(job->message);
  free(job);
}

/* The mutex is held. */
static void stop_performer(WorkerPool *pool, const Job *job) {
  LIST_EACH(link, pool->workers) {
    if (worker_of(link)->running == job) worker_pool_stop_job(pool, worker_of(link));
  }
}

void job_withdraw(lua_State *L, Loop *loop, Promise *promise) {
  (void)L, (void)loop;
  JobPromise *owner = (JobPromise *)promise;
  Job *job = owner->job;
  WorkerPool *pool = owner->pool;
  if (!link_in_use(&owner->link)) return;
  list_remove(&pool->unfinished, &owner->link);
  if (UNLIKELY(pool->closing) && !pool->workers && pool->loop) worker_pool_update_in(pool, 0);
  if (!job) return;
  owner->job = NULL;
  job->promise = NULL;
  mutex_lock(&pool->mutex);
  bool queued = !job->taken;
  if (queued) dispatch_gather(pool);
  job->cancelled = true;
  if (queued) list_remove(&pool->queue, &job->completion.link);
  if (!queued && pool->loop) stop_performer(pool, job);
  mutex_unlock(&pool->mutex);
  if (queued) job_free(job);
}

static const Kind job_kind = {.name = "job", .traits = UNDER_WAY, .on_settle = job_withdraw};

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

/* For a job that was cancelled when it had failed already. Takes the job. */
static int report_failure(lua_State *L, Loop *loop) {
  Promise *stand_in = promise_new_plain(L, loop);
  lua_pushvalue(L, 1);
  lua_pushvalue(L, 2);
  loop_pcall(L, loop, unpack_outcome, 2, 0);
  promise_pin(L, loop, stand_in, 2);
  promise_reject(L, loop, stand_in);
  return 0;
}

/* Settles the owner's promise with the outcome, and frees the job. */
static void deliver_outcome(Loop *loop, Completion *completion) {
  Job *job = CONTAINER_OF(completion, Job, completion);
  if (loop && !job->promise && job->failed && job->message) {
    lua_pushlightuserdata(loop_state(loop), job);
    if (loop_pcall(loop_state(loop), loop, report_failure, 1, 0)) lua_pop(loop_state(loop), 1);
  }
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

/* Sending. The pool's object is at index 1. */

/* Its user value that keeps alive the function whose code is shared. */
#define SHARED_FUNCTION (NEW_JOBS + 1)

/* A function that comes twice in a row gets code that its further jobs share. */
static void consider_sharing(lua_State *L, WorkerPool *pool, int first, const Message *message) {
  const void *function = lua_topointer(L, first);
  Code *code = function == pool->last_function ? code_new(message) : NULL;
  pool->last_function = function;
  if (!code) return;
  code_release(pool->code);
  pool->code = code;
  pool->code_function = function;
  user_value_copy(L, 1, SHARED_FUNCTION, first);
}

/* The function is at `first`, and `count` arguments follow. */
static Job *pack_job(lua_State *L, Loop *loop, WorkerPool *pool, int first, int count) {
  bool shares = pool->code_function == lua_topointer(L, first);
  Packing packing = {first + shares,        count + !shares, .job = !shares,
                     .noun = "argument %d", .moves = true,   .head = sizeof(Job)};
  anchor_reserve(L, loop);
  Message *message = message_pack(L, loop, packing);
  message_commit(message);
  if (!shares) consider_sharing(L, pool, first, message);
  Job *job = (Job *)(void *)message - 1;
  *job = (Job){.completion.deliver = deliver_outcome, .message = message};
  if (shares) job->code = code_retain(pool->code);
  return job;
}

void job_send(lua_State *L, Loop *loop, WorkerPool *pool, bool front) {
  JobPromise *owner = lua_touserdata(L, 2);
  Job *job;
  if (owner) {
    job = pack_job(L, loop, pool, 3, job_push_call(L, 2));
    job->recurring = job_recurs(L, 2);
    job_forget_call(L, 2);
    promise_set_kind(&owner->promise, &job_kind);
    lua_settop(L, 2);
  } else {
    owner = job_promise_new(L, loop, &job_kind, sizeof *owner, 1);
    job = pack_job(L, loop, pool, 2, lua_gettop(L) - 3);
  }
  job->promise = owner;
  owner->pool = pool;
  owner->job = job;
  user_value_copy(L, -1, 1, 1);
  promise_pin(L, loop, &owner->promise, -1);
  list_append(&pool->unfinished, &owner->link);
  dispatch_add(pool, job, front);
  loop_reactor(loop)->expects_completion = true;
  if (UNLIKELY(!pool->workers)) worker_pool_update(L, loop, pool);
}

/* A job that ended before the pool was made was that of an earlier one, at the same address. */
static bool has_ended_in(const WorkerPool *pool, const Promise *promise) {
  return promise_kind(promise) == &job_kind && ((const JobPromise *)promise)->pool == pool &&
         promise_id(promise) > pool->serial;
}

/* Lists the promises of the jobs that are pending, or have failed unobserved. */
int job_list_unfinished(lua_State *L, Loop *loop) {
  lua_newtable(L);
  const WorkerPool *pool = worker_pool_check(L, loop);
  lua_Integer count = 0;
  failures_push_unobserved(L);
  for (lua_pushnil(L); lua_next(L, -2);) {
    lua_copy(L, -2, -1);
    if (has_ended_in(pool, lua_touserdata(L, -1)))
      lua_rawseti(L, -4, ++count);
    else
      lua_pop(L, 1);
  }
  lua_pop(L, 1);
  LIST_EACH(link, pool->unfinished) {
    promise_push(L, &CONTAINER_OF(link, JobPromise, link)->promise);
    lua_rawseti(L, -2, ++count);
  }
  promises_sort(L);
  return 1;
}
