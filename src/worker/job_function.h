/* A job's function on the worker's side. Its upvalues are copies, so a change to them would be
 * lost, and is looked for after the job. The same check lets the next job with the very same
 * function and upvalues use this copy again, which spares loading it. */
#ifndef EVLOOP_WORKER_JOB_FUNCTION_H
#define EVLOOP_WORKER_JOB_FUNCTION_H

#include "worker/message.h"

BEGIN_INTERNAL

#define KEPT_COPIES 8

typedef struct Copies {
  int anchors[KEPT_COPIES];
  int next;
} Copies;

/* Pushes a record of the copy, the function and the arguments. Returns the number of arguments.
 * With no `copies`, the function is the job's own, and the record is nil. */
int job_function_push(lua_State *L, Loop *loop, const Message *message, Copies *copies);

/* Raises if anything in the copy whose record is at the absolute `index` has changed. */
void job_function_check(lua_State *L, int index);

END_INTERNAL

#endif
