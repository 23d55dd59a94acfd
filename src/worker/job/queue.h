/* The *queue* of a worker that performs its jobs in this Lua state. While it has jobs it has one
 * task, its *round*, which takes the first and performs it. In a member's state, the member starts
 * the rounds of the run loop's queue, in between the crew's jobs. */
#ifndef EVLOOP_WORKER_JOB_QUEUE_H
#define EVLOOP_WORKER_JOB_QUEUE_H

#include "scheduler/task.h"

BEGIN_INTERNAL

#define NO_TICKET INT64_MAX

typedef struct Queue Queue;

extern const Class queue_class;

/* `index` is the queue's place on the stack, and `job` the job's. Both are absolute. */

/* The worker is given the job, which counts as its own from now on. Raises if it is closed. */
void queue_accept(lua_State *L, Loop *loop, int index, int job);

/* Does nothing unless the job is held. */
void queue_add(lua_State *L, Loop *loop, int index, int job, bool front);

/* For a member: the ticket of the first job, or NO_TICKET if there is none, or a round is on. */
int64_t queue_first_ticket(lua_State *L, const Queue *queue, int anchor);

/* Pushes the task of a new round, which the caller starts. NULL if a finaliser has made one. */
Task *queue_push_round(lua_State *L, Loop *loop, int index);

/* Pops an error, and fails the job of the current round with it. */
void queue_fail_current(lua_State *L, Loop *loop, int index);

END_INTERNAL

#endif
