/* How a worker starts a job as a task, and sends it back when that has ended. */
#include "worker/pool/worker_pool.h"

static WorkerThread *check_worker(lua_State *L, const Loop *loop) {
  if (!worker_of_loop(loop)) luaL_error(L, "this is not a worker's state");
  return worker_of_loop(loop);
}

static void return_job(WorkerThread *worker, Job *job) {
  WorkerPool *pool = worker->pool;
  mutex_lock(&pool->mutex);
  worker->running = NULL;
  if (UNLIKELY(worker->stop_since != NEVER) && !pool->killed) {
    worker->stop_since = NEVER;
    worker->must_stop = false;
    stop_end(worker->loop);
  }
  mutex_unlock(&pool->mutex);
  if (!inbox_post(pool->inbox, &job->completion)) job_free(job);
}

/* Starting */

static int push_call(lua_State *L, WorkerThread *worker) {
  Loop *loop = worker->loop;
  Job *job = worker->job;
  if (!job->recurring)
    return job_function_push(L, loop, job->code, job->message, &worker->copies, &worker->record);
  if (!job->call) {
    values_pack(L, job_function_push(L, loop, job->code, job->message, NULL, NULL) + 1);
    job->call = anchor_new(L, loop, -1);
  }
  anchor_push(L, job->call);
  return values_unpack(L) - 1;
}

static int create_task(lua_State *L, Loop *loop) {
  task_create(L, loop, NO_SPAWNER, push_call(L, worker_of_loop(loop)));
  return 1;
}

/* The promise on top is what the worker is on from now. `task` is the same if it is to start. */
static void set_task(lua_State *L, WorkerThread *worker, Task *task) {
  worker->task = anchor_new(L, worker->loop, -1);
  if (task) task_start(L, worker->loop, task);
}

/* Pushes the job's promise. If `init_failed`, the promise at index 1 stands for it. */
static void start_job(lua_State *L, WorkerThread *worker, bool init_failed) {
  Loop *loop = worker->loop;
  Task *task = NULL;
  if (worker->job->cancelled)
    promise_push_done(L, loop);
  else if (init_failed)
    lua_pushvalue(L, 1);
  else if (loop_pcall(L, loop, create_task, 0, 1) == LUA_OK)
    task = lua_touserdata(L, -1);
  else
    promise_wrap(L, loop, REJECTED);
  failure_observe(L, loop, -1);
  set_task(L, worker, task);
}

/* Finishing */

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
  Packing packing = {2 + job->recurring, count - job->recurring, .noun = "result %d",
                     .moves = true};
  if (job->message->is_tail && !job->message->channel_count && !job->message->parcel_count)
    packing.spent = job->message;
  if (recurrence == RECURRENCE_DONE) {
    set_outcome(job, message_pack(L, loop, packing), false);
    message_commit(job->message);
  }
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

/* The job's promise is on top. If that is pending, `reason` is the index of why it never will end.
 * Returns whether the job goes on. */
static bool record_outcome(lua_State *L, WorkerThread *worker, int reason) {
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

static void drop(lua_State *L, Loop *loop, int *anchor) {
  if (*anchor) anchor_drop(L, loop, *anchor);
  *anchor = 0;
}

/* Returns false if the job has been cancelled meanwhile. */
static bool queue_again(WorkerThread *worker, Job *job) {
  WorkerPool *pool = worker->pool;
  mutex_lock(&pool->mutex);
  bool again = !job->cancelled;
  if (again) {
    worker->running = NULL;
    job->busy = false;
    job->order = worker_pool_next_order(pool, false);
    list_append(&worker->recurring, &job->completion.link);
  }
  mutex_unlock(&pool->mutex);
  return again;
}

/* The job's promise is on top. */
static void finish_job(lua_State *L, WorkerThread *worker, int reason) {
  Loop *loop = worker->loop;
  Job *job = worker->job;
  Promise *promise = lua_touserdata(L, -1);
  bool goes_on = false;
  if (!job->cancelled) {
    goes_on = record_outcome(L, worker, reason);
  } else if (promise_pending(promise)) {
    promise_cancel(L, loop, lua_gettop(L));
  } else if (promise_state(promise) == REJECTED) {
    failure_unobserve(L, loop, -1); /* the owner no longer listens, so it is reported here */
  }
  drop(L, loop, &worker->task);
  drop(L, loop, &worker->record);
  worker->job = NULL;
  if (goes_on && queue_again(worker, job)) return;
  drop(L, loop, &job->call);
  return_job(worker, job);
}

/* Lua functions */

static void idle_wait_settled(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  if (worker_of_loop(loop)->idle_wait == promise) worker_of_loop(loop)->idle_wait = NULL;
}

static void push_idle_wait(lua_State *L, WorkerThread *worker) {
  static const Kind kind = {.name = "wait for a job",
                            .traits = PASSIVE | EXTERNAL | RESOLVABLE | UNHURRIED,
                            .on_settle = idle_wait_settled};
  if (worker->idle_wait) {
    promise_push(L, worker->idle_wait);
    return;
  }
  Promise *idle_wait = promise_new(L, worker->loop, &kind, sizeof *idle_wait, 1);
  promise_pin(L, worker->loop, idle_wait, -1);
  worker->idle_wait = idle_wait;
}

/* Jobs that never wait must not keep the worker's own tasks from their turns. */
static void step_now_and_then(lua_State *L, WorkerThread *worker) {
  Nanos now = clock_ceiling();
  if (now - worker->stepped_at < MILLISECOND) return;
  worker->stepped_at = now;
  blocking_step(L, worker->loop, NEVER);
}

/* Performs jobs for as long as they end at once, but only one if the worker has no thread. Takes
 * the promise of a failed `init`, or nil. Returns "performed"; "started" or "nothing", and a
 * promise to wait for; or "end". */
static int perform(lua_State *L, Loop *loop) {
  static const char *const words[] = {"started", "started", "nothing", "end"};
  WorkerThread *worker = check_worker(L, loop);
  lua_settop(L, 1);
  bool init_failed = promise_test(L, loop, 1);
  if (worker->job || loop_in_task(loop)) return luaL_error(L, "the worker is on a job already");
  drop(L, loop, &worker->task);
  TakeResult result;
  for (;; lua_settop(L, 1)) {
    result = dispatch_take(worker, queue_first_order(L, worker->queue, worker->queue_anchor));
    if (result != FOUND_JOB) break;
    start_job(L, worker, init_failed);
    if (promise_pending(lua_touserdata(L, 2))) break;
    finish_job(L, worker, 0);
    step_now_and_then(L, worker);
    if (HAS_THREADS && !init_failed) continue;
    lua_pushliteral(L, "performed");
    return 1;
  }
  if (result == FOUND_OWN) { /* a run of the jobs that the worker has given itself */
    anchor_push(L, worker->queue_anchor);
    set_task(L, worker, queue_push_run(L, loop, lua_gettop(L)));
  }
  if (result == FOUND_NOTHING) push_idle_wait(L, worker);
  lua_pushstring(L, words[result]);
  lua_pushvalue(L, -2);
  return 2;
}

/* After the wait for what was started. Takes the error that ended the wait, if any. */
static int finish(lua_State *L, Loop *loop) {
  WorkerThread *worker = check_worker(L, loop);
  lua_settop(L, 1);
  if (!worker->task || loop_in_task(loop)) return 0;
  anchor_push(L, worker->task);
  if (worker->job) {
    finish_job(L, worker, 1);
  } else if (promise_pending(lua_touserdata(L, 2))) {
    anchor_push(L, worker->queue_anchor);
    queue_fail_current(L, loop, 3, 1);
    promise_cancel(L, loop, 2);
  }
  return 0;
}

/* Takes the task of `init`, for a kill of the worker to cancel. */
static int set_init_task(lua_State *L, Loop *loop) {
  WorkerThread *worker = check_worker(L, loop);
  promise_check(L, loop, 1);
  if (worker->job) return 0;
  drop(L, loop, &worker->task);
  lua_settop(L, 1);
  set_task(L, worker, NULL);
  if (worker->must_stop) promise_cancel(L, loop, 1);
  return 0;
}

/* Takes the run loop's queue, whose runs the worker starts from now on. */
static int adopt_queue(lua_State *L, Loop *loop) {
  WorkerThread *worker = check_worker(L, loop);
  Queue *queue = object_check(L, loop, 1, &queue_class);
  if (worker->queue) return 0;
  worker->queue_anchor = anchor_new(L, loop, 1);
  worker->queue = queue;
  return 0;
}

static int unpack_init(lua_State *L, Loop *loop) {
  return message_unpack(L, loop, check_worker(L, loop)->pool->init, 0, 0);
}

INTERNAL const Function worker_thread_functions[] = {
    {"worker_perform", perform, MUTATES},        {"worker_finish", finish, MUTATES},
    {"worker_set_task", set_init_task, MUTATES}, {"worker_adopt", adopt_queue, MUTATES},
    {"worker_init", unpack_init, READS},         {0}};
