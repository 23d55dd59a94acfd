#include "reactor/thread_pool.h"

#include "platform/library.h"

#include <stdlib.h>

/* Enough that a few slow name look-ups do not hold up the files. */
#define MAX_THREADS 16

#define CLAIM_BUCKETS 512

/* No event tells that a FIFO has got a reader, or that a call which waits has been cancelled. */
#define POLL_INTERVAL (10 * MILLISECOND)

typedef struct PoolThread {
  struct ThreadPool *pool;
  Thread thread;
  bool busy;
} PoolThread;

struct ThreadPool {
  Inbox *inbox;
  size_t undelivered; /* calls; only the loop uses it */
  SharedQueue queue;  /* of calls; its mutex also guards the rest */
  Condition has_work, progress;
  size_t queued, changes; /* calls that wait; calls that change files and have not ended */
  size_t unannounced;     /* calls that were queued without waking a thread for them */
  int count, idle, references;
  bool closing, spinning, polling;
  List waiting; /* calls with a `wait`, but for those that are being polled */
  Nanos polled_at;
  List claims[CLAIM_BUCKETS];
  PoolThread threads[MAX_THREADS];
};

/* How many changes the exit of the process waits for. Those that come once it has begun do not
 * count, or a thread that never stops making them would keep the process from ending. */
static atomic_size_t exit_changes;
static atomic_uint exit_forks;
static atomic_bool exiting;

/* The child of a fork has none of its parent's threads. */
static void forget_parent(void) {
  if (exit_forks == library_forks) return;
  library_lock();
  if (exit_forks != library_forks) {
    exit_changes = 0;
    exiting = false;
    exit_forks = library_forks;
  }
  library_unlock();
}

void thread_pool_begin_exit(void) {
  forget_parent();
  exiting = true;
}

void thread_pool_finish_all(void) {
  while (exit_changes > 0) clock_sleep(MILLISECOND);
}

static void init(ThreadPool *pool, Inbox *inbox) {
  *pool = (ThreadPool){.inbox = inbox, .references = 1};
  mutex_init(&pool->queue.mutex);
  condition_init(&pool->has_work);
  condition_init(&pool->progress);
}

ThreadPool *thread_pool_open(Inbox *inbox) {
  ThreadPool *pool = malloc(sizeof *pool);
  if (pool) init(pool, inbox_retain(inbox));
  return pool;
}

bool thread_pool_renew(ThreadPool *pool) {
  if (pool->undelivered) return false;
  init(pool, pool->inbox);
  return true;
}

static void unlock_and_release(ThreadPool *pool) {
  bool last = --pool->references == 0;
  mutex_unlock(&pool->queue.mutex);
  if (!last) return;
  inbox_release(pool->inbox);
  condition_destroy(&pool->has_work);
  condition_destroy(&pool->progress);
  mutex_destroy(&pool->queue.mutex);
  free(pool);
}

static void post_back(ThreadPool *pool, Call *call) {
  if (call->delays_exit) exit_changes--;
  if (call->detached || !inbox_post(pool->inbox, &call->completion))
    call->completion.deliver(NULL, &call->completion);
}

void call_claim(Call *call, const char *path) {
  uint64_t key = path_hash(path);
  if (key != call->claims[0].key) call->claims[call->claims[0].key != 0].key = key;
}

/* From here to run_thread, the mutex is held. */

static List *bucket_of(ThreadPool *pool, const Claim *claim) {
  return &pool->claims[(claim->key >> 32) % CLAIM_BUCKETS];
}

static Claim *latest_like(ThreadPool *pool, const Claim *claim) {
  LIST_EACH(link, *bucket_of(pool, claim)) {
    Claim *latest = CONTAINER_OF(link, Claim, link);
    if (latest->key == claim->key) return latest;
  }
  return NULL;
}

static void add_claim(ThreadPool *pool, Call *call, Claim *claim) {
  List *bucket = bucket_of(pool, claim);
  Claim *latest = latest_like(pool, claim);
  if (latest) {
    latest->successor = call;
    call->predecessors++;
    list_remove(bucket, &latest->link);
  }
  list_append(bucket, &claim->link);
}

static void enqueue(ThreadPool *pool, Call *call) {
  pool->queued++;
  pool->unannounced++;
  list_append(&pool->queue.items, &call->completion.link);
}

static void drop_claims(ThreadPool *pool, Call *call) {
  for (Claim *claim = call->claims; claim < call->claims + COUNT_OF(call->claims); claim++) {
    list_discard(bucket_of(pool, claim), &claim->link);
    if (claim->successor && --claim->successor->predecessors == 0) enqueue(pool, claim->successor);
    claim->successor = NULL;
  }
}

/* To open a FIFO changes nothing, so no change has to wait until that has a reader. */
static void add_waiting(ThreadPool *pool, Call *call) {
  if (!call->changes_files) drop_claims(pool, call);
  list_append(&pool->waiting, &call->completion.link);
}

static void end_call(ThreadPool *pool, Call *call) {
  call->ended = true;
  if (!call->keeps_claims) drop_claims(pool, call);
  pool->changes -= call->changes_files;
  if (call->changes_files) condition_wake_all(&pool->progress);
  post_back(pool, call);
}

static Call *call_of(Link *link) { return CONTAINER_OF(link, Call, completion.link); }

static bool needs_poller(const ThreadPool *pool) { return pool->waiting && !pool->polling; }

/* Unlocks the mutex while it polls. */
static void poll_waiting(ThreadPool *pool, Nanos timeout) {
  List calls = pool->waiting;
  FileWait *first = NULL;
  LIST_EACH(link, calls) {
    call_of(link)->wait.next = first;
    first = &call_of(link)->wait;
  }
  pool->waiting = NULL;
  pool->polling = true;
  pool->idle--;
  mutex_unlock(&pool->queue.mutex);
  file_wait_any(first, clock_now() + timeout);
  mutex_lock(&pool->queue.mutex);
  pool->idle++;
  pool->polling = false;
  pool->polled_at = clock_now();
  for (Link *link; (link = list_pop(&calls));) {
    Call *call = call_of(link);
    if (call->wait.ready || call->skip || pool->closing)
      enqueue(pool, call);
    else
      list_append(&pool->waiting, link);
  }
}

/* One thread spins for a moment first, as the next call often comes at once. Returns NULL when the
 * pool closes. */
static Call *next_call(ThreadPool *pool, bool may_spin) {
  /* A queue that is never empty must not starve the calls that wait. */
  if (needs_poller(pool) && clock_now() - pool->polled_at >= POLL_INTERVAL) poll_waiting(pool, 0);
  if (may_spin && !pool->queue.items && !pool->closing && !pool->spinning && !needs_poller(pool)) {
    pool->spinning = true;
    mutex_unlock(&pool->queue.mutex);
    thread_spin_until(&pool->queue.signalled);
    mutex_lock(&pool->queue.mutex);
    pool->spinning = false;
  }
  while (!pool->queue.items && (!pool->closing || needs_poller(pool))) {
    if (needs_poller(pool))
      poll_waiting(pool, POLL_INTERVAL);
    else
      condition_wait(&pool->has_work, &pool->queue.mutex, NEVER);
  }
  Link *link = list_pop(&pool->queue.items);
  shared_queue_signal(&pool->queue, pool->queue.items || pool->closing);
  return link ? call_of(link) : NULL;
}

static int add_thread(ThreadPool *pool);

/* A thread that takes a call may be gone for long, so it finds another for the work it leaves. A
 * call that came straight from thread_pool_submit has had a thread woken for it already. */
static void hand_over(ThreadPool *pool) {
  if (pool->unannounced > pool->queued) pool->unannounced = pool->queued;
  if (pool->closing || (!pool->unannounced && !needs_poller(pool))) return;
  if (pool->unannounced) pool->unannounced--;
  /* An idle thread may have been woken for another of the queued calls. */
  bool needs_thread = pool->idle == 0 || pool->queued > (size_t)pool->idle;
  if (needs_thread && pool->count < MAX_THREADS) add_thread(pool);
  condition_wake_one(&pool->has_work);
}

static void *run_thread(void *argument) {
  PoolThread *self = argument;
  ThreadPool *pool = self->pool;
  mutex_lock(&pool->queue.mutex);
  bool may_spin = true;
  for (Call *call; (call = next_call(pool, may_spin));) {
    may_spin = !call->is_slow;
    pool->queued--;
    pool->idle--;
    self->busy = true;
    bool closing = pool->closing;
    hand_over(pool);
    mutex_unlock(&pool->queue.mutex);
    call->wait.events = 0;
    if (!call->skip && !closing) call->work(call);
    mutex_lock(&pool->queue.mutex);
    /* With the mutex held, so that whoever hears of it finds this thread idle. */
    self->busy = false;
    pool->idle++;
    if (call->wait.events)
      add_waiting(pool, call);
    else
      end_call(pool, call);
  }
  unlock_and_release(pool);
  return NULL;
}

static int add_thread(ThreadPool *pool) {
  PoolThread *self = &pool->threads[pool->count];
  *self = (PoolThread){.pool = pool};
  int error = thread_start(&self->thread, run_thread, self, NULL);
  if (error) return error;
  pool->count++;
  pool->idle++;
  pool->references++;
  return 0;
}

static void deliver_call(struct Loop *loop, Completion *completion) {
  Call *call = CONTAINER_OF(completion, Call, completion);
  if (loop) call->pool->undelivered--;
  call->deliver(loop, completion);
}

int thread_pool_submit(ThreadPool *pool, Call *call) {
  pool->undelivered += !call->detached;
  call->pool = pool;
  call->deliver = call->completion.deliver;
  call->completion.deliver = deliver_call;
  call->delays_exit = false;
  forget_parent();
  if (!HAS_THREADS) {
    for (call->work(call); call->wait.events; call->work(call)) {
      file_wait_any(&call->wait, clock_now() + POLL_INTERVAL);
      call->wait.events = 0;
    }
    post_back(pool, call);
    return 0;
  }
  mutex_lock(&pool->queue.mutex);
  bool needs_thread = pool->queued >= (size_t)pool->idle && pool->count < MAX_THREADS;
  int error = needs_thread ? add_thread(pool) : 0;
  if (pool->count == 0) {
    pool->undelivered -= !call->detached;
    call->completion.deliver = call->deliver;
    mutex_unlock(&pool->queue.mutex);
    return error;
  }
  pool->changes += call->changes_files;
  call->delays_exit = call->changes_files && !exiting;
  if (call->delays_exit) exit_changes++;
  for (size_t i = 0; i < COUNT_OF(call->claims) && call->claims[i].key; i++)
    add_claim(pool, call, &call->claims[i]);
  if (call->predecessors) {
    mutex_unlock(&pool->queue.mutex);
    return 0;
  }
  if (++pool->queued > pool->spinning) condition_wake_one(&pool->has_work);
  shared_queue_push_and_unlock(&pool->queue, &call->completion.link);
  return 0;
}

void thread_pool_release(Call *call) {
  ThreadPool *pool = call->pool;
  mutex_lock(&pool->queue.mutex);
  call->keeps_claims = false;
  if (call->ended) drop_claims(pool, call);
  if (pool->queue.items) shared_queue_signal(&pool->queue, true);
  hand_over(pool);
  mutex_unlock(&pool->queue.mutex);
}

bool thread_pool_is_claimed(ThreadPool *pool, uint64_t key) {
  mutex_lock(&pool->queue.mutex);
  bool claimed = latest_like(pool, &(Claim){.key = key});
  mutex_unlock(&pool->queue.mutex);
  return claimed;
}

void thread_pool_finish(ThreadPool *pool) {
  mutex_lock(&pool->queue.mutex);
  while (pool->changes) condition_wait(&pool->progress, &pool->queue.mutex, NEVER);
  mutex_unlock(&pool->queue.mutex);
}

void thread_pool_close(ThreadPool *pool) {
  Thread idle[MAX_THREADS];
  int count = 0;
  mutex_lock(&pool->queue.mutex);
  pool->closing = true;
  shared_queue_signal(&pool->queue, true);
  for (Link *link; (link = list_pop(&pool->queue.items));) end_call(pool, call_of(link));
  for (int i = 0; i < pool->count; i++) {
    if (pool->threads[i].busy)
      thread_detach(pool->threads[i].thread);
    else
      idle[count++] = pool->threads[i].thread;
  }
  condition_wake_all(&pool->has_work);
  unlock_and_release(pool);
  for (int i = 0; i < count; i++) thread_join(idle[i]);
}
