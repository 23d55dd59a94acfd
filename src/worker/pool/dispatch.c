/* The jobs that a pool has yet to take: how the owner adds one, and how a worker finds the next.
 *
 * A lock that both sides took for every job would cost more than a small job does. So the owner
 * pushes jobs on a stack of *arrivals*, without the mutex, and a worker moves them all to the queue
 * once that is empty. */
#include "worker/pool/worker_pool.h"

#define MAX_SPINNERS 2
#define LINGER_TIME (10 * MICROSECOND)

static Job *first_job(List list) { return list ? CONTAINER_OF(list, Job, completion.link) : NULL; }

/* Not writing what is there already keeps the cache line shared. */
static void set_flag(atomic_bool *flag, bool value) {
  if (*flag != value) *flag = value;
}

void dispatch_gather(WorkerPool *pool) {
  List arrived = NULL;
  for (Link *link = pool->arrivals ? atomic_exchange(&pool->arrivals, NULL) : NULL, *next; link;
       link = next) {
    next = link->next;
    list_prepend(&arrived, link);
  }
  if (!pool->queue) {
    pool->queue = arrived;
    return;
  }
  for (Link *link; (link = list_pop(&arrived));) list_append(&pool->queue, link);
}

static bool has_sleeper(const WorkerPool *pool) {
  LIST_EACH(link, pool->workers) {
    if (worker_of(link)->asleep) return true;
  }
  return false;
}

/* A sleeper may be held up by a task of its own. Only one that is in its poller is sure to come. */
static void notify_sleepers(const WorkerPool *pool) {
  LIST_EACH(link, pool->workers) {
    WorkerThread *worker = worker_of(link);
    if (!worker->asleep) continue;
    bool polls = worker->inbox && worker->inbox->sleepers > 0;
    worker_notify(worker);
    if (polls) return;
  }
}

/* The owner pushes a job and then reads `needs_wake`; this writes that and then looks for jobs. So
 * one of the two sees the other's write. */
void dispatch_wake(WorkerPool *pool) {
  bool needs_wake = !pool->spinners && has_sleeper(pool);
  set_flag(&pool->needs_wake, needs_wake);
  if (pool->queue && pool->spinners) set_flag(&pool->has_news, true);
  if (needs_wake && (pool->queue || pool->arrivals)) notify_sleepers(pool);
}

void dispatch_add(WorkerPool *pool, Job *job, bool front) {
  Link *link = &job->completion.link;
  job->order = worker_pool_next_order(pool, front);
  if (!front) {
    link->next = atomic_load_explicit(&pool->arrivals, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&pool->arrivals, &link->next, link)) continue;
    set_flag(&pool->has_news, true);
    if (!pool->needs_wake) return;
  }
  mutex_lock(&pool->mutex);
  if (front) list_prepend(&pool->queue, link);
  dispatch_wake(pool);
  mutex_unlock(&pool->mutex);
}

/* The mutex is held. */
static TakeResult find_job(WorkerThread *worker, int64_t own) {
  WorkerPool *pool = worker->pool;
  if (pool->killed || worker->detached) return FOUND_END;
  if (!pool->queue) {
    set_flag(&pool->has_news, pool->closing);
    dispatch_gather(pool);
  }
  Job *shared = first_job(pool->queue), *again = first_job(worker->recurring);
  Job *job = again && (!shared || again->order < shared->order) ? again : shared;
  if (!job || own < job->order)
    return own != NO_ORDER ? FOUND_OWN : pool->closing ? FOUND_END : FOUND_NOTHING;
  list_remove(job == again ? &worker->recurring : &pool->queue, &job->completion.link);
  worker->running = worker->job = job;
  job->taken = true;
  atomic_store_explicit(&job->busy, true, memory_order_relaxed);
  return FOUND_JOB;
}

/* An owner that has not looked at the last outcome is giving more jobs, and is slowed down by a
 * worker that takes each as it comes. */
static void linger(const WorkerPool *pool) {
  for (Nanos end = clock_now() + LINGER_TIME; pool->inbox->has_completions && clock_now() < end;)
    continue;
}

/* The next job often comes at once, so a worker spins for a moment before it sleeps. It lets go of
 * the mutex meanwhile. */
static void spin(WorkerPool *pool) {
  pool->spinners++;
  set_flag(&pool->needs_wake, false);
  mutex_unlock(&pool->mutex);
  if (thread_spin_until(&pool->has_news)) linger(pool);
  mutex_lock(&pool->mutex);
  pool->spinners--;
}

TakeResult dispatch_take(WorkerThread *worker, int64_t own) {
  WorkerPool *pool = worker->pool;
  mutex_lock(&pool->mutex);
  worker->ready = true;
  worker->asleep = false;
  TakeResult result = find_job(worker, own);
  if (HAS_THREADS && result == FOUND_NOTHING && pool->spinners < MAX_SPINNERS &&
      !turn_is_due(worker->loop)) {
    spin(pool);
    result = find_job(worker, own);
  }
  worker->asleep = result == FOUND_NOTHING;
  dispatch_wake(pool);
  mutex_unlock(&pool->mutex);
  return result;
}
