/* A job as Lua code holds it: a promise with a metatable of its own. One that is given to a pool
 * belongs to job.c from then on. Until then it is *local*, with its function and arguments, and any
 * task of this state may perform a *run* of it. */
#ifndef EVLOOP_WORKER_JOB_JOB_PROMISE_H
#define EVLOOP_WORKER_JOB_JOB_PROMISE_H

#include "scheduler/task.h"

BEGIN_INTERNAL

/* Once it is sent, its first user value is the pool's object. */
typedef struct JobPromise {
  Promise promise;
  Link link;
  struct WorkerPool *pool;
  struct Job *job; /* NULL once it is back, or withdrawn */
  bool queued;     /* a local job has been in a queue, or has begun */
} JobPromise;

/* Pushes one of `size` bytes. */
void *job_promise_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, int user_values);

/* Returns NULL if the value is not a job. */
JobPromise *job_promise_test(lua_State *L, const Loop *loop, int index);

/* Every index below is absolute. */

/* Replaces the function at `index` with a local job. */
void local_job_new(lua_State *L, Loop *loop, int index, bool recurring);

/* Whether any job is local and pending; and whether it is also not in a run. */
bool job_is_local(const JobPromise *job);
bool job_can_begin(const JobPromise *job);

bool job_recurs(lua_State *L, int index);

/* Pops all that is above the job. Those are its arguments, if there are any and it can begin. */
void job_take_arguments(lua_State *L, int index);

/* For a local job: pushes its function and arguments, and returns the number of those. */
int job_push_call(lua_State *L, int index);
void job_forget_call(lua_State *L, int index);

/* If the local job recurs, it joins that queue again after its current or next run. */
void job_return_to(lua_State *L, int index, int queue);

/* For the body of a task, with a pinned job that can begin on top: makes the task its run. Use as
 * `return job_perform_in_task(...)`. */
int job_perform_in_task(lua_State *L, Loop *loop);

/* Starts a task for a run of the job, if it can begin. */
void job_begin(lua_State *L, Loop *loop, int index);

/* What the first of a run's results says. Pushes an error if it says neither. */
typedef enum Recurrence { RECURRENCE_CONTINUE, RECURRENCE_DONE, RECURRENCE_WRONG } Recurrence;
Recurrence job_recurrence(lua_State *L, int first, int count);

/* queue.c. The *queue* of a worker that performs its jobs in this Lua state. `index` is its place
 * on the stack, and `job` the job's. */

typedef struct Queue Queue;
extern const Class queue_class;
bool queue_is_closed(const Queue *queue);

/* The worker is given the job, which counts as its own from now on. */
void queue_accept(lua_State *L, Loop *loop, int index, int job);

/* Does nothing unless the job is local. */
void queue_add(lua_State *L, Loop *loop, int index, int job, bool front);

/* For a thread: the order number of the first job, or NO_ORDER if there is none, or a run is on. */
#define NO_ORDER INT64_MAX
int64_t queue_first_order(lua_State *L, const Queue *queue, int anchor);

/* Pushes the task of a new run, which the caller starts. */
Task *queue_push_run(lua_State *L, Loop *loop, int index);

/* Fails the job of the current run with the value at `error`. It leaves that job, or nil, on top.
 */
void queue_fail_current(lua_State *L, Loop *loop, int index, int error);

/* The first user value of a queue, and of a pool's object: nil, or a table in which each job that
 * it is given becomes a key, whose value counts up. */
#define NEW_JOBS 1

END_INTERNAL

#endif
