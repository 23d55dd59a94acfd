/* The jobs that a pool has yet to take: how the owner adds one, and how a worker finds the next.
 *
 * If the owner took the pool's mutex for every job, waiting for the workers would cost more than a
 * small job does. So it adds jobs to the *arrivals*, which have a mutex of their own, and a worker
 * moves them all to the queue once that is empty. */
#include "worker/pool/worker_pool.h"

#define MAX_SPINNERS 2
#define LINGER_TIME (10 * MICROSECOND)

static Job *first_job(List list) { return list ? CONTAINER_OF(list, Job, completion.link) : NULL; }

/* Not writing what is there already keeps the cache line shared. */
static void set_needs_wake(WorkerPool *pool, bool value) {
  if (pool->needs_wake != value) pool->needs_wake = value;
}

void dispatch_gather(WorkerPool *pool) { shared_queue_drain(&pool->arrivals, &pool->queue); }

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
  set_needs_wake(pool, needs_wake);
  if (pool->queue && pool->spinners) shared_queue_signal(&pool->arrivals, true);
  if (needs_wake && (pool->queue || pool->arrivals.signalled)) notify_sleepers(pool);
}

void dispatch_add(WorkerPool *pool, Job *job, bool front) {
  Link *link = &job->completion.link;
  job->order = worker_pool_next_order(pool, front);
  if (!front) {
    mutex_lock(&pool->arrivals.mutex);
    shared_queue_push_and_unlock(&pool->arrivals, link);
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
  if (!pool->queue) dispatch_gather(pool);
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

/* The next job often comes at once, so a worker spins for a moment before it sleeps. It lets go of
 * the mutex meanwhile. */
static void spin(WorkerPool *pool) {
  pool->spinners++;
  set_needs_wake(pool, false);
  mutex_unlock(&pool->mutex);
  /* An owner that has not looked at the last outcome is adding more jobs, and is slowed down by a
   * worker that takes each as it comes. */
  if (thread_spin_until(&pool->arrivals.signalled))
    thread_pause_while(&pool->inbox->queue.signalled, clock_now() + LINGER_TIME);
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
