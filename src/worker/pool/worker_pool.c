/* A pool's life, on its owner's side: starting and replacing workers, stopping them, closing.
 * Its Lua object holds the pool, and so does the loop until the workers have ended. */
#include "worker/pool/worker_pool.h"

#include "platform/errors.h"

#include <stdlib.h>

#define MAX_THREADS 1024
#define SPARE_THREADS 16
#define SIGNAL_INTERVAL (5 * MILLISECOND)
#define SLOW_SIGNAL_INTERVAL (50 * MILLISECOND)

/* A promise of the pool's end. */
typedef struct Closer {
  Promise promise;
  Link link;
  WorkerPool *pool;
} Closer;

void worker_pool_release(WorkerPool *pool) {
  if (--pool->references > 0) return;
  message_free(pool->environment);
  message_free(pool->init);
  code_release(pool->code);
  inbox_release(pool->inbox);
  condition_destroy(&pool->worker_ended);
  mutex_destroy(&pool->mutex);
  mutex_destroy(&pool->arrivals.mutex);
  free(pool);
}

void worker_pool_update_in(WorkerPool *pool, Nanos delay) {
  Nanos deadline = loop_deadline(pool->loop, delay);
  if (timer_running(&pool->timer) && pool->timer.deadline <= deadline) return;
  pool->timer.deadline = deadline;
  timer_start(loop_reactor(pool->loop), &pool->timer);
}

/* Stopping. The mutex is held for these. */

void worker_pool_stop_job(WorkerPool *pool, WorkerThread *worker) {
  if (worker->stop_since != NEVER) return;
  worker->stop_since = clock_now();
  worker->must_stop = true;
  worker_notify(worker);
  worker_pool_update_in(pool, SIGNAL_INTERVAL);
}

static void detach_worker(WorkerPool *pool, WorkerThread *worker) {
  worker->detached = true;
  list_remove(&pool->workers, &worker->link);
  worker_fail_recurring(worker);
  thread_detach(worker->thread);
}

/* Signals the workers that have to stop. One that is stuck in a C call has the hook waiting for it;
 * it is left to itself if the pool can do without it. Returns when to do this again, or NEVER. */
static Nanos signal_stopping(WorkerPool *pool) {
  Nanos delay = NEVER;
  for (Link *link = pool->workers, *next; link; link = next) {
    next = list_after(pool->workers, link);
    WorkerThread *worker = worker_of(link);
    if (worker->stop_since == NEVER || worker->ended) continue;
    if (worker->interrupt) interrupt_send(worker->interrupt, false);
    bool overdue = worker_is_overdue(worker);
    if (overdue) worker_notify(worker);
    if (!overdue)
      delay = SIGNAL_INTERVAL;
    else if (HAS_THREADS && (pool->killed || pool->replaces_stuck))
      detach_worker(pool, worker);
    else if (delay == NEVER)
      delay = SLOW_SIGNAL_INTERVAL;
  }
  return delay;
}

static void tell_to_end(WorkerPool *pool, bool kill) {
  mutex_lock(&pool->mutex);
  pool->closing = true;
  shared_queue_signal(&pool->arrivals, true);
  pool->killed |= kill;
  LIST_EACH(link, pool->workers) {
    if (kill) worker_pool_stop_job(pool, worker_of(link));
    worker_notify(worker_of(link));
  }
  mutex_unlock(&pool->mutex);
}

/* Workers that have ended */

/* Returns how many are left. `failure` gets the reason of one that could not even start. */
static int join_ended(WorkerPool *pool, char failure[DESCRIPTION_SIZE]) {
  List ended = NULL;
  int left = 0;
  mutex_lock(&pool->mutex);
  for (Link *link = pool->workers, *next; link; link = next) {
    next = list_after(pool->workers, link);
    left += !worker_of(link)->ended;
    if (!worker_of(link)->ended) continue;
    list_remove(&pool->workers, link);
    list_append(&ended, link);
  }
  mutex_unlock(&pool->mutex);
  for (Link *link; (link = list_pop(&ended));) {
    WorkerThread *worker = worker_of(link);
    thread_join(worker->thread);
    if (!worker->ready) snprintf(failure, DESCRIPTION_SIZE, "%s", worker->failure);
    free(worker);
  }
  return left;
}

static void detach_from_loop(Loop *loop, WorkerPool *pool) {
  timer_stop(loop_reactor(loop), &pool->timer);
  handle_remove(loop, &pool->handle);
  pool->loop = NULL;
}

/* Replaces the workers that are gone, unless one could not start: the next would fare no better. */
void worker_pool_update(lua_State *L, Loop *loop, WorkerPool *pool) {
  char failure[DESCRIPTION_SIZE] = "";
  int left = join_ended(pool, failure);
  mutex_lock(&pool->mutex);
  dispatch_gather(pool);
  bool needed = !pool->closing || (!pool->killed && pool->queue);
  mutex_unlock(&pool->mutex);
  for (; needed && !*failure && left < pool->size; left++) {
    int error = worker_thread_start(pool);
    if (error) snprintf(failure, sizeof failure, "%s", errno_text(error));
    if (error) break;
  }
  if (left > 0) return;
  /* A job that a worker has taken comes back by itself, and may still be in the inbox. The timer
   * has this done again if memory runs out on the way. */
  if (pool->queue || pool->closers) worker_pool_update_in(pool, SIGNAL_INTERVAL);
  while (pool->queue) {
    error_push(L, "closed", "the worker could not start: %s", failure);
    promise_reject(L, loop, job_promise(CONTAINER_OF(pool->queue, Job, completion.link)));
  }
  if (!pool->closing || pool->unfinished) return;
  while (pool->closers)
    promise_fulfil(L, loop, &CONTAINER_OF(pool->closers, Closer, link)->promise, 0);
  detach_from_loop(loop, pool);
  worker_pool_release(pool);
}

static void on_notice(Loop *loop, Completion *completion) {
  WorkerPool *pool = CONTAINER_OF(completion, WorkerPool, notice);
  if (!loop || !pool->loop) {
    worker_pool_release(pool);
    return;
  }
  pool->references--; /* never the last, as the loop has one */
  mutex_lock(&pool->mutex);
  pool->notice_posted = false;
  mutex_unlock(&pool->mutex);
  worker_pool_update(loop_state(loop), loop, pool);
}

/* Without threads, nothing else steps a worker whose jobs nobody waits for. */
static void step_unattended(WorkerPool *pool) {
  LIST_EACH(link, pool->workers) {
    if (pool->collected || worker_of(link)->stop_since != NEVER)
      worker_thread_step(worker_of(link));
  }
  if (pool->collected) worker_pool_update_in(pool, SIGNAL_INTERVAL);
}

static void on_timer(Loop *loop, Timer *timer) {
  WorkerPool *pool = CONTAINER_OF(timer, WorkerPool, timer);
  if (!HAS_THREADS) step_unattended(pool);
  mutex_lock(&pool->mutex);
  Nanos delay = signal_stopping(pool);
  mutex_unlock(&pool->mutex);
  if (delay != NEVER) worker_pool_update_in(pool, delay);
  worker_pool_update(loop_state(loop), loop, pool);
}

/* The handle */

static bool describe(Handle *handle, char text[DESCRIPTION_SIZE]) {
  const WorkerPool *pool = CONTAINER_OF(handle, WorkerPool, handle);
  size_t jobs = 0;
  LIST_EACH(link, pool->unfinished) jobs++;
  snprintf(text, DESCRIPTION_SIZE, "of %d thread(s), with %zu job(s)", pool->size, jobs);
  return jobs > 0;
}

/* Waits a little for a pool that has been killed. Returns false once it has no workers. */
static bool wait_for_end(WorkerPool *pool, bool may_sleep) {
  char failure[DESCRIPTION_SIZE];
  if (!HAS_THREADS) {
    LIST_EACH(link, pool->workers) {
      if (!worker_of(link)->ended) worker_thread_end(worker_of(link));
    }
  }
  if (join_ended(pool, failure) == 0) return false;
  mutex_lock(&pool->mutex);
  if (signal_stopping(pool) != NEVER && may_sleep)
    condition_wait(&pool->worker_ended, &pool->mutex, clock_now() + SIGNAL_INTERVAL);
  mutex_unlock(&pool->mutex);
  return true;
}

static void kill_pool(lua_State *L, Loop *loop, WorkerPool *pool) {
  tell_to_end(pool, true);
  while (pool->unfinished)
    promise_reject_cancelled(L, loop, &CONTAINER_OF(pool->unfinished, JobPromise, link)->promise);
}

static void abort_pool(lua_State *L, Loop *loop, Handle *handle) {
  WorkerPool *pool = CONTAINER_OF(handle, WorkerPool, handle);
  kill_pool(L, loop, pool);
  while (wait_for_end(pool, true)) continue;
  worker_pool_update(L, loop, pool);
}

static void cut_short(Loop *loop, WorkerPool *pool) {
  size_t missed = 0;
  tell_to_end(pool, true);
  while (pool->unfinished) {
    JobPromise *promise = CONTAINER_OF(pool->unfinished, JobPromise, link);
    missed += !promise_is_weak(&promise->promise);
    job_withdraw(NULL, loop, &promise->promise);
  }
  if (missed && !uncaught_ended_script(loop))
    error_print("evloop: %zu job(s) cut short as the state closed; await them\n", missed);
}

static const HandleKind pool_kind;

/* NULL if this entry of the loop's handles is something else. */
static WorkerPool *pool_at(Handle *handle) {
  return handle->kind == &pool_kind ? CONTAINER_OF(handle, WorkerPool, handle) : NULL;
}

/* Lets go of each pool that has ended, and returns whether any is left. */
static bool wait_for_all(Loop *loop) {
  bool left = false;
  for (Handle *handle = handle_next(loop, NULL), *next; handle; handle = next) {
    next = handle_next(loop, handle);
    WorkerPool *pool = pool_at(handle);
    if (pool && wait_for_end(pool, !left)) {
      left = true;
    } else if (pool) {
      detach_from_loop(loop, pool);
      worker_pool_release(pool);
    }
  }
  return left;
}

/* The first pool takes all the others with it, so that those that are stuck share one wait. */
static void abandon(Loop *loop, Handle *handle) {
  if (loop_forked(loop)) {
    detach_from_loop(loop, CONTAINER_OF(handle, WorkerPool, handle));
    return;
  }
  for (Handle *other = NULL; (other = handle_next(loop, other));)
    if (pool_at(other)) cut_short(loop, pool_at(other));
  while (wait_for_all(loop)) continue;
}

static const HandleKind pool_kind = {
    .name = "worker", .describe = describe, .abort = abort_pool, .abandon = abandon};

/* Lua functions */

static void closer_settled(lua_State *L, Loop *loop, Promise *promise) {
  (void)L, (void)loop;
  list_discard(&((Closer *)promise)->pool->closers, &((Closer *)promise)->link);
}

/* Takes whether to kill it, and returns a promise of its end. */
static int end_pool(lua_State *L, Loop *loop) {
  static const Kind kind = {
      .name = "worker's end", .traits = UNDER_WAY, .on_settle = closer_settled};
  bool kill = lua_toboolean(L, 2);
  Closer *closer = promise_new(L, loop, &kind, sizeof *closer, 1);
  WorkerPool *pool = worker_pool_check(L, loop);
  closer->pool = pool;
  closer->link = (Link){0};
  promise_pin(L, loop, &closer->promise, -1);
  if (!pool->loop) {
    promise_fulfil(L, loop, &closer->promise, 0);
    return 1;
  }
  list_append(&pool->closers, &closer->link);
  if (kill)
    kill_pool(L, loop, pool);
  else
    tell_to_end(pool, false);
  worker_pool_update(L, loop, pool);
  return 1;
}

/* Without threads. Returns whether there is work left, and whether it can go on at once. */
static int step_pool(lua_State *L, Loop *loop) {
  WorkerPool *pool = worker_pool_check(L, loop);
  bool more = false;
  if (!HAS_THREADS) {
    LIST_EACH(link, pool->workers) more |= worker_thread_step(worker_of(link));
  }
  lua_pushboolean(L, pool->unfinished || pool->closers);
  lua_pushboolean(L, more);
  return 2;
}

/* As nobody can give it work any more, it ends after what it has. */
static int collect(lua_State *L, Loop *loop) {
  WorkerPool **holder = object_check(L, loop, 1, &worker_pool_class);
  if (!*holder || loop_forked(loop)) return 0;
  WorkerPool *pool = *holder;
  *holder = NULL;
  pool->collected = true;
  if (pool->loop) tell_to_end(pool, false);
  if (pool->loop && (!HAS_THREADS || !pool->workers)) worker_pool_update_in(pool, 0);
  worker_pool_release(pool);
  return 0;
}

static const Function methods[] = {{"unfinished", job_list_unfinished, READS},
                                   {"finish", end_pool, MUTATES},
                                   {"step", step_pool, MUTATES},
                                   {"__gc", collect, COLLECTS},
                                   {0}};
const Class worker_pool_class = {.name = "worker", .methods = methods};

WorkerPool *worker_pool_check(lua_State *L, Loop *loop) {
  WorkerPool **holder = object_check(L, loop, 1, &worker_pool_class);
  if (!*holder) worker_refuse(L);
  return *holder;
}

/* Counts the threads of the pools that still take work. It also joins those that abandoned pools
 * have given up, as a program that never waits takes no turn to do that in. */
static uintptr_t count_open_threads(Loop *loop) {
  uintptr_t count = 0;
  for (Handle *handle = NULL; (handle = handle_next(loop, handle));) {
    WorkerPool *pool = pool_at(handle);
    if (pool && !pool->closing) count += (uintptr_t)pool->size;
    if (pool && pool->collected && !pool->unfinished) join_ended(pool, (char[DESCRIPTION_SIZE]){0});
  }
  return count;
}

/* To the collector a pool is a few bytes, so it could let thousands of abandoned threads gather.
 * A full collection is made whenever their number has doubled. */
static void collect_abandoned(lua_State *L, Loop *loop) {
  static LoopKey fewest_key; /* the fewest that were open since the last such collection */
  if (lua_gc(L, LUA_GCISRUNNING) != 1) return;
  uintptr_t open = count_open_threads(loop), fewest = (uintptr_t)loop_get(loop, &fewest_key);
  if (open >= 2 * fewest + SPARE_THREADS) {
    lua_gc(L, LUA_GCCOLLECT);
    loop_set(loop, &fewest_key, (void *)count_open_threads(loop));
  } else if (open < fewest) {
    loop_set(loop, &fewest_key, (void *)open);
  }
}

/* Takes the size of a pool or nil, the two tables of their environment, and the values for
 * `worker_init`. */
static int new_pool(lua_State *L, Loop *loop) {
  bool replaces_stuck = !lua_isnoneornil(L, 1);
  int size =
      !replaces_stuck ? 1 : (int)check_in_range(L, 1, "the number of threads", 1, MAX_THREADS);
  luaL_checktype(L, 2, LUA_TTABLE);
  luaL_checktype(L, 3, LUA_TTABLE);
  int count = lua_gettop(L) - 3;
  loop_check_open(L, loop);
  collect_abandoned(L, loop);
  WorkerPool **holder = object_new(L, loop, &worker_pool_class, sizeof *holder, 2);
  WorkerPool *pool = *holder = calloc(1, sizeof *pool);
  if (!pool) raise_no_memory(L);
  pool->references = 1;
  pool->inbox = inbox_retain(loop_reactor(loop)->inbox);
  pool->interrupts = !loop_driver(loop)->forbidden.signals;
  pool->forks = library_forks;
  pool->serial = loop_next_id(loop);
  pool->notice.deliver = on_notice;
  pool->timer.fire = on_timer;
  pool->size = size;
  pool->replaces_stuck = replaces_stuck;
  mutex_init(&pool->mutex);
  mutex_init(&pool->arrivals.mutex);
  condition_init(&pool->worker_ended);
  pool->environment = message_pack(L, loop, (Packing){2, 2, .by_address = true, .noun = "package"});
  pool->init = message_pack(L, loop, (Packing){4, count, .noun = "init"});
  pool->references++;
  pool->loop = loop;
  handle_add(loop, &pool->handle, &pool_kind);
  worker_pool_update(L, loop, pool);
  return 1;
}

static int can_copy_loader(lua_State *L, Loop *loop) {
  message_free(message_pack(L, loop, (Packing){1, 1, .by_address = true, .noun = "a loader"}));
  return 0;
}

static int cores(lua_State *L, Loop *loop) {
  (void)loop;
  lua_pushinteger(L, thread_cores());
  return 1;
}

static int copies_only(lua_State *L, Loop *loop) {
  (void)loop;
  lua_pushlightuserdata(L, &message_copies_only);
  return 1;
}

INTERNAL const Function worker_pool_functions[] = {{"copies_only", copies_only, ALWAYS},
                                                   {"worker_pool", new_pool, READS},
                                                   {"check_loader", can_copy_loader, READS},
                                                   {"cores", cores, ALWAYS},
                                                   {0}};
