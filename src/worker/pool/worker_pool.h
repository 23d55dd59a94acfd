/* A *pool* is a queue of jobs and the *workers* that perform them, each a Lua state with a thread
 * of its own. create_worker makes a pool of one. In a build without threads, the loop
 * that owns the pool steps them while it is idle.
 *
 * worker_pool.c and job.c have what the owner does, and worker_thread.c and perform.c what a
 * worker does. A job goes out through dispatch.c, and comes back as a completion. Workers share no
 * Lua value with the owner, so they never need its lock. */
#ifndef EVLOOP_WORKER_POOL_WORKER_POOL_H
#define EVLOOP_WORKER_POOL_WORKER_POOL_H

#include "platform/interrupt.h"
#include "platform/library.h"
#include "scheduler/driver.h"
#include "worker/job/job_promise.h"
#include "worker/serialize/message.h"

BEGIN_INTERNAL

/* How long a job may take to stop, apart from its clean-up, before its worker is detached. */
#define STOP_TIMEOUT (500 * MILLISECOND)

/* *Code* is a packed function that has no upvalue but _ENV. Many jobs share it, so that it is not
 * copied for each. It is counted, for any thread. */
typedef struct Code {
  atomic_size_t references;
  Message *message; /* the rest of this block */
} Code;

#define MAX_COPIES 8

typedef struct Copies {
  int anchors[MAX_COPIES];
  int next;
  Code *code; /* the last that a job came with; it is held */
  int code_anchor;
} Copies;

typedef struct Job {
  Completion completion; /* its link also serves in the queues */
  int64_t order;
  Code *code;          /* NULL if the function is in the message */
  Message *message;    /* the function and arguments, and then the outcome */
  JobPromise *promise; /* the owner's; NULL once that has settled */
  bool recurring;
  bool taken; /* guarded by the pool's mutex */
  atomic_bool busy, cancelled;

  /* The performer's. */
  bool failed; /* the outcome is an error and its traceback; with no message, the worker was lost */
  int call;    /* the anchor of a recurring job's function and arguments */
} Job;

typedef struct WorkerThread {
  struct WorkerPool *pool;
  Thread thread;
  SignalMask signal_mask;

  /* Guarded by the pool's mutex. */
  Link link;
  Inbox *inbox;         /* NULL unless its state is open */
  Interrupt *interrupt; /* the same */
  Completion notifier;
  bool notifier_posted, asleep;
  const Job *running;
  List recurring; /* jobs between two runs */
  bool ready;     /* it has got past `init` */
  bool ended;
  bool detached;                  /* the owner has let go of it, and it frees itself */
  Nanos stop_since;               /* when the job that it is on was cancelled, or NEVER */
  char failure[DESCRIPTION_SIZE]; /* why it ended */

  /* Its own. */
  lua_State *L;
  Loop *loop;
  Job *job;
  int task, record;    /* anchors, for the job that it is on */
  struct Queue *queue; /* of its run loop, which has the jobs that it gives itself */
  int queue_anchor;
  Promise *idle_wait;
  Copies copies;
  Nanos stepped_at;

  atomic_bool must_stop; /* `stop_since` is set */
} WorkerThread;

typedef struct WorkerPool {
  atomic_int references;
  Inbox *inbox; /* the owner's */
  Message *environment, *init;
  bool interrupts;
  unsigned forks;

  /* See dispatch.c. The gaps keep apart what different threads write for every job. */
  CacheGap gap_before;
  _Atomic int64_t last_order;
  SharedQueue arrivals;   /* its signal also tells spinners of `queue` and `closing` */
  atomic_bool needs_wake; /* a worker has to be woken for a new job */
  CacheGap gap_after;

  Mutex mutex; /* guards these */
  Condition worker_ended;
  List queue, workers;
  bool closing, killed;
  int spinners;      /* workers that will see a new job without being woken */
  Completion notice; /* to the owner: a worker has ended */
  bool notice_posted;
  CacheGap gap;

  /* The owner's. */
  Loop *loop; /* NULL once it has let go */
  Handle handle;
  uint64_t serial; /* the loop's, as the pool was made */
  int size;
  bool replaces_stuck; /* its workers are alike, so one that is stuck can be replaced */
  bool collected;
  List unfinished, closers;
  Timer timer;
  const void *last_function; /* only to compare with */
  Code *code;                /* of the function in its object's user value */
  const void *code_function;
} WorkerPool;

extern LoopKey worker_key;

/* Returns NULL unless the loop is a worker's. */
static inline WorkerThread *worker_of_loop(const Loop *loop) { return loop_get(loop, &worker_key); }

static inline WorkerThread *worker_of(Link *link) { return CONTAINER_OF(link, WorkerThread, link); }
static inline Promise *job_promise(const Job *job) { return &job->promise->promise; }

/* Jobs are performed in the order of this number. */
static inline int64_t worker_pool_next_order(WorkerPool *pool, bool front) {
  int64_t order = atomic_fetch_add_explicit(&pool->last_order, 1, memory_order_relaxed) + 1;
  return front ? -order : order;
}

/* worker_pool.c */
extern const Class worker_pool_class;
WorkerPool *worker_pool_check(lua_State *L, Loop *loop);
void worker_pool_release(WorkerPool *pool);

/* Raises the error of a worker that is closed. */
_Noreturn void worker_refuse(lua_State *L);

/* Joins the workers that have ended, and replaces them or concludes the pool's end, which may free
 * it. */
void worker_pool_update(lua_State *L, Loop *loop, WorkerPool *pool);
void worker_pool_update_in(WorkerPool *pool, Nanos delay);

/* The mutex is held for these three. */
void worker_pool_stop_job(WorkerPool *pool, WorkerThread *worker);
void worker_notify(WorkerThread *worker);
void worker_fail_recurring(WorkerThread *worker);

/* dispatch.c */
void dispatch_add(WorkerPool *pool, Job *job, bool front);

/* `own` is the order number of the first job that the worker has queued for itself. */
typedef enum TakeResult { FOUND_JOB, FOUND_OWN, FOUND_NOTHING, FOUND_END } TakeResult;
TakeResult dispatch_take(WorkerThread *worker, int64_t own);

/* The mutex is held for these. The first completes `queue`, and the second gets a worker to come if
 * there are jobs. */
void dispatch_gather(WorkerPool *pool);
void dispatch_wake(WorkerPool *pool);

/* job.c */
void job_free(Job *job);
PromiseCallback job_withdraw;
int job_list_unfinished(lua_State *L, Loop *loop);

/* The pool's object is at index 1. Above it are a function and its arguments, or a local job that
 * can begin. Leaves the job on top. */
void job_send(lua_State *L, Loop *loop, WorkerPool *pool, bool front);

/* job_function.c. Makes Code from a job's message. Returns NULL if its function is not such, or
 * there is no memory. */
Code *code_new(const Message *message);
Code *code_retain(Code *code);
void code_release(Code *code); /* NULL is allowed */

/* Pushes the function, from `code` if there is one, and the arguments. Returns the number of those.
 * If the copy has to be checked, `*record` gets an anchor for that. With no `record`, the function
 * is the job's own, and is not kept. */
int job_function_push(lua_State *L, Loop *loop, Code *code, const Message *message, Copies *copies,
                      int *record);

/* Raises if anything in the copy whose record is at the absolute `index` has changed. */
void job_function_check(lua_State *L, int index);

/* worker_thread.c. Starting returns 0 or an errno value. */
int worker_thread_start(WorkerPool *pool);
void worker_thread_end(void *argument);
void worker_end_idle_wait(lua_State *L, WorkerThread *worker);

/* Without threads: advances a worker a little. Returns whether it could go on at once. */
bool worker_thread_step(WorkerThread *worker);

/* Whether a job that has to stop has used up its time. The mutex is held. */
bool worker_is_overdue(WorkerThread *worker);

END_INTERNAL

#endif
