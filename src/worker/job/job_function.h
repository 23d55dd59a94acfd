/* A job's function on the worker's side. Its upvalues are copies, so a change to them would be
 * lost, and is looked for after the job. The same check lets the next job with the very same
 * function and upvalues use this copy again, which spares loading it. */
#ifndef EVLOOP_WORKER_JOB_JOB_FUNCTION_H
#define EVLOOP_WORKER_JOB_JOB_FUNCTION_H

#include "worker/serialize/message.h"

BEGIN_INTERNAL

/* *Code* is a packed function that has no upvalue but _ENV. Many jobs share it, so that it is not
 * copied for each. It is counted, for any thread. */
typedef struct Code {
  atomic_size_t references;
  Message *message; /* the rest of this block */
} Code;

/* From a job's message. Returns NULL if its function is not such, or there is no memory. */
Code *code_new(const Message *message);
Code *code_retain(Code *code);
void code_release(Code *code); /* NULL is allowed */

#define MAX_COPIES 8

typedef struct Copies {
  int anchors[MAX_COPIES];
  int next;
  Code *code; /* the last that a job came with; it is held */
  int code_anchor;
} Copies;

/* Pushes the function, from `code` if there is one, and the arguments. Returns the number of those.
 * If the copy has to be checked, `*record` gets an anchor for that. With no `record`, the function
 * is the job's own, and is not kept. */
int job_function_push(lua_State *L, Loop *loop, Code *code, const Message *message, Copies *copies,
                      int *record);

/* Raises if anything in the copy whose record is at the absolute `index` has changed. */
void job_function_check(lua_State *L, int index);

END_INTERNAL

#endif
