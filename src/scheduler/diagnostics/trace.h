/* Tracebacks that cross awaits. A task records only the line that spawned it. The rest is built
 * when it fails: its own stack, linked to the trace of the failure that it was awaiting. Frames of
 * C and of evloop's own Lua code are left out. */
#ifndef EVLOOP_SCHEDULER_DIAGNOSTICS_TRACE_H
#define EVLOOP_SCHEDULER_DIAGNOSTICS_TRACE_H

#include "scheduler/core/task.h"

BEGIN_INTERNAL

/* How many frames a coroutine has. */
int trace_depth(lua_State *co);

/* The message handler of a task's body. */
int trace_handler(lua_State *L);

/* Records where Lua code rejects a promise. Both indices are absolute. */
void trace_rejection(lua_State *L, Loop *loop, int promise, int error);

/* Pops a text, and makes it the trace of a promise. Both indices are absolute. */
void trace_set(lua_State *L, Loop *loop, int promise, int error);

/* The running task is about to raise the error of the promise at `index`. */
void trace_note_cause(lua_State *L, Loop *loop, int index);

/* Gives an anchored promise the trace of the promise on top. */
void trace_forward(lua_State *L, Loop *loop, const Promise *promise);

/* The error on top ended this task. If it is a cancellation that replaced a real failure, as
 * happens when a <close> handler awaits, puts that failure back. */
void trace_restore_failure(lua_State *L, Loop *loop, const Promise *task);

/* Whether the task at `index` failed with an error of its own, not one that it awaited. */
bool trace_raised_here(lua_State *L, Loop *loop, int index);

/* Each of these pushes text. */

/* The traceback of the rejected promise at `index`; empty if it has none. */
void trace_push_failure(lua_State *L, Loop *loop, int index);

/* A heading, and a line for each frame of a coroutine. */
void trace_push_stack(lua_State *L, Loop *loop, lua_State *co, const char *heading);

/* Where an anchored task is suspended, and where it was spawned. */
void trace_push_wait(lua_State *L, Loop *loop, const Task *task);

/* " at file:line" of that place, or nothing. */
void trace_push_place(lua_State *L, Loop *loop, const Task *task);

/* As luaL_where, for the innermost frame of the user's code. */
void trace_push_where(lua_State *L, Loop *loop);

/* The prefix and " spawned at file:line", or nothing. */
void trace_push_spawn(lua_State *L, Loop *loop, const Task *task, const char *prefix);

END_INTERNAL

#endif
