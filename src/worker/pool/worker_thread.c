/* A worker's life: its thread, its state, and its notifier. lua/evloop/internal/worker_main.lua has
 * the loop that it runs, and perform.c the steps of that. */
#include "worker/pool/worker_pool.h"

#include "platform/interrupt.h"

#include <errno.h>
#include <lualib.h>
#include <stdlib.h>

/* How long the <close> handlers of a cancelled job may compute or wait. */
#define CLEAN_UP_TIME (2 * SECOND)

int luaopen_evloop_core(lua_State *L);

LoopKey worker_key;

void worker_notify(WorkerThread *worker) {
  worker->asleep = false;
  if (!worker->notifier_posted && worker->inbox)
    worker->notifier_posted = inbox_post(worker->inbox, &worker->notifier);
}

void worker_end_idle_wait(lua_State *L, WorkerThread *worker) {
  if (worker->idle_wait) promise_fulfil(L, worker->loop, worker->idle_wait, 0);
}

bool worker_is_overdue(WorkerThread *worker) {
  if (worker->inbox) worker->stop_since = later(worker->stop_since, stop_time(worker->loop));
  return clock_now() - STOP_TIMEOUT >= worker->stop_since;
}

/* Also runs in the signal handler, as a job that spins never sees its notifier. */
static void stop_spinning(void *argument, bool in_system_call) {
  (void)in_system_call;
  WorkerThread *worker = argument;
  if (!worker->must_stop) return;
  if (!stop_time(worker->loop)) stop_begin(worker->loop, STOP_REPEATED, 0, CLEAN_UP_TIME);
  stop_arm(worker->loop);
}

static void stop_task(lua_State *L, Loop *loop, WorkerThread *worker) {
  stop_spinning(worker, false);
  stop_begin_clean_up(loop);
  mutex_lock(&worker->pool->mutex);
  bool overdue = worker_is_overdue(worker);
  mutex_unlock(&worker->pool->mutex);
  anchor_push(L, worker->task);
  promise_cancel(L, loop, -1);
  if (overdue) task_close_if_suspended(L, loop, lua_touserdata(L, -1));
  lua_pop(L, 1);
}

static void on_notified(Loop *loop, Completion *completion) {
  WorkerThread *worker = CONTAINER_OF(completion, WorkerThread, notifier);
  if (!loop) return;
  mutex_lock(&worker->pool->mutex);
  worker->notifier_posted = false;
  mutex_unlock(&worker->pool->mutex);
  if (worker->must_stop && worker->task) stop_task(loop_state(loop), loop, worker);
  worker_end_idle_wait(loop_state(loop), worker);
}

static void copy_fields(lua_State *L, int from, int to) {
  for (lua_pushnil(L); lua_next(L, from);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, to);
  }
}

/* The environment is two tables: fields for `package`, and loaders for `package.preload`. */
static void adopt_environment(lua_State *L, WorkerThread *worker) {
  lua_settop(L, 0);
  message_unpack(L, worker->loop, worker->pool->environment, 0, 0);
  lua_getglobal(L, LUA_LOADLIBNAME);
  copy_fields(L, 2, 4);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  copy_fields(L, 3, 5);
}

/* Returns the function that advances the worker. */
static int set_up(lua_State *L) {
  WorkerThread *worker = lua_touserdata(L, 1);
  WorkerPool *pool = worker->pool;
  luaL_openlibs(L);
  lua_gc(L, LUA_GCGEN, 0, 0); /* as `lua` does; most of what a job makes dies with it */
  luaL_requiref(L, "evloop.core", luaopen_evloop_core, false);
  Loop *loop = worker->loop = loop_find(L);
  loop_set(loop, &worker_key, worker);
  loop_driver(loop)->forbidden = (Forbidden){.thread = true, .signals = !pool->interrupts};
  adopt_environment(L, worker);
  lua_getglobal(L, "require");
  lua_pushliteral(L, "evloop.internal.worker_main");
  lua_call(L, 1, 1);
  Interrupt *interrupt = pool->interrupts ? interrupt_open(stop_spinning, worker) : NULL;
  if (interrupt) interrupt_aim_here(interrupt);
  mutex_lock(&pool->mutex);
  worker->inbox = loop_reactor(loop)->inbox;
  worker->interrupt = interrupt;
  mutex_unlock(&pool->mutex);
  return 1;
}

static void note_failure(WorkerThread *worker, const char *reason) {
  mutex_lock(&worker->pool->mutex);
  snprintf(worker->failure, sizeof worker->failure, "%s", reason ? reason : "an error object");
  mutex_unlock(&worker->pool->mutex);
}

static bool call(WorkerThread *worker, int arguments) {
  if (lua_pcall(worker->L, arguments, 1, 0) == LUA_OK) return true;
  note_failure(worker, lua_type(worker->L, -1) == LUA_TSTRING ? lua_tostring(worker->L, -1) : NULL);
  return false;
}

static bool open_state(WorkerThread *worker) {
  worker->L = luaL_newstate();
  if (!worker->L) {
    note_failure(worker, "not enough memory");
    return false;
  }
  lua_pushcfunction(worker->L, set_up);
  lua_pushlightuserdata(worker->L, worker);
  return call(worker, 1);
}

void worker_fail_recurring(WorkerThread *worker) {
  for (Link *link; (link = list_pop(&worker->recurring));) {
    Job *job = CONTAINER_OF(link, Job, completion.link);
    message_free(job->message);
    job->message = NULL;
    job->failed = true;
    if (!inbox_post(worker->pool->inbox, &job->completion)) job_free(job);
  }
}

static void close_state(WorkerThread *worker) {
  WorkerPool *pool = worker->pool;
  mutex_lock(&pool->mutex);
  Interrupt *interrupt = worker->interrupt;
  worker->inbox = NULL;
  worker->interrupt = NULL;
  mutex_unlock(&pool->mutex);
  if (interrupt) interrupt_close(interrupt);
  if (worker->loop) stop_end(worker->loop);
  if (worker->L) lua_close(worker->L);
  worker->L = NULL;
  code_release(worker->copies.code);
}

void worker_thread_end(void *argument) {
  WorkerThread *worker = argument;
  WorkerPool *pool = worker->pool;
  if (pool->forks != library_forks) return; /* a job has forked, and this is the child */
  close_state(worker);
  thread_block_signals(NULL);
  if (pool->interrupts) relay_release();
  mutex_lock(&pool->mutex);
  if (worker->job) list_prepend(&worker->recurring, &worker->job->completion.link);
  worker->running = worker->job = NULL;
  worker_fail_recurring(worker);
  worker->asleep = false;
  dispatch_wake(pool); /* it may have been woken for a job */
  bool detached = worker->detached;
  worker->ended = true;
  if (!detached && !pool->notice_posted) {
    pool->references++;
    pool->notice_posted = inbox_post(pool->inbox, &pool->notice);
    if (!pool->notice_posted) pool->references--;
  }
  condition_wake_all(&pool->worker_ended);
  mutex_unlock(&pool->mutex);
  if (detached) free(worker);
  worker_pool_release(pool);
}

bool worker_thread_step(WorkerThread *worker) {
  if (!worker->L && (worker->ended || !open_state(worker))) {
    if (!worker->ended) worker_thread_end(worker);
    return false;
  }
  lua_settop(worker->L, 1);
  lua_pushvalue(worker->L, 1);
  if (call(worker, 0) && !lua_isnil(worker->L, -1)) return lua_toboolean(worker->L, -1);
  worker_thread_end(worker);
  return false;
}

static void live(void *argument) {
  WorkerThread *worker = argument;
  relay_from_here();
  thread_restore_signals(&worker->signal_mask);
  if (open_state(worker)) call(worker, 0);
}

static void *run_worker(void *worker) {
  thread_ensure(live, worker_thread_end, worker);
  return NULL;
}

int worker_thread_start(WorkerPool *pool) {
  WorkerThread *worker = calloc(1, sizeof *worker);
  if (!worker) return ENOMEM;
  worker->pool = pool;
  worker->notifier.deliver = on_notified;
  worker->stop_since = NEVER;
  snprintf(worker->failure, sizeof worker->failure, "its thread ended");
  pool->references++;
  if (pool->interrupts) relay_retain();
  mutex_lock(&pool->mutex);
  int error =
      HAS_THREADS ? thread_start(&worker->thread, run_worker, worker, &worker->signal_mask) : 0;
  if (!error) list_append(&pool->workers, &worker->link);
  mutex_unlock(&pool->mutex);
  if (error) {
    if (pool->interrupts) relay_release();
    pool->references--;
    free(worker);
  }
  return error;
}
