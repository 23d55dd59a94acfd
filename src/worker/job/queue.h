/* The *queue* of a worker that performs its jobs in this Lua state. While it has jobs it has one
 * task, its *run*, which takes the first and performs it. In a worker's state, the worker starts
 * the runs of the run loop's queue, in between the pool's jobs. */
#ifndef EVLOOP_WORKER_JOB_QUEUE_H
#define EVLOOP_WORKER_JOB_QUEUE_H

#include "scheduler/task.h"

BEGIN_INTERNAL

#define NO_ORDER INT64_MAX

typedef struct Queue Queue;

extern const Class queue_class;

/* `index` is the queue's place on the stack, and `job` the job's. Both are absolute. */

/* The worker is given the job, which counts as its own from now on. Raises if it is closed. */
void queue_accept(lua_State *L, Loop *loop, int index, int job);

/* Does nothing unless the job is local. */
void queue_add(lua_State *L, Loop *loop, int index, int job, bool front);

/* For a worker: the order number of the first job, or NO_ORDER if there is none, or a run is on. */
int64_t queue_first_order(lua_State *L, const Queue *queue, int anchor);

/* Pushes the task of a new run, which the caller starts. NULL if a finaliser has made one. */
Task *queue_push_run(lua_State *L, Loop *loop, int index);

/* Pops an error, and fails the job of the current run with it. */
void queue_fail_current(lua_State *L, Loop *loop, int index);

END_INTERNAL

#endif
