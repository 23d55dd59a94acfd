/* What tells a programmer where things stand: reports of failures, tracebacks and listings. */
#ifndef EVLOOP_SCHEDULER_DIAGNOSTICS_DIAGNOSTICS_H
#define EVLOOP_SCHEDULER_DIAGNOSTICS_DIAGNOSTICS_H

#include "scheduler/core/task_state.h"

BEGIN_INTERNAL

/* failures.c: those that nobody has received. Nothing there waits for the collector. */

/* Lists an anchored, rejected promise to be reported, unless it is observed or was cancelled. */
PromiseCallback failure_note;

/* Whether the error only says that the state is closing, and so is no failure. The index is
 * negative. */
bool error_is_from_closing(lua_State *L, const Loop *loop, int index);

/* Reports every failure that is listed. The second never raises. */
void failures_report_all(lua_State *L, Loop *loop);
void failures_report_at_end(lua_State *L, Loop *loop);

/* trace.c: tracebacks that cross awaits. A task records only the line that spawned it. The rest is
 * built when it fails: its own stack, linked to the trace of the failure that it was awaiting.
 * Frames of C and of evloop's own Lua code are left out. */

/* The message handler of a task's body. */
int trace_handler(lua_State *L);

/* Records where Lua code rejects a promise. Both indices are absolute. */
void trace_rejection(lua_State *L, Loop *loop, int promise, int error);

/* The running task is about to raise the error of the promise at `index`. */
void trace_note_cause(lua_State *L, Loop *loop, int index);

/* Gives an anchored promise the trace of the promise on top. */
void trace_forward(lua_State *L, const Promise *promise);

/* The error on top ended this task. If it is a cancellation that replaced a real failure, as
 * happens when a <close> handler awaits, puts that failure back. */
void trace_restore_failure(lua_State *L, Loop *loop, const Promise *task);

/* If an anchored task has a trace, forgets it, and pushes its error and its traceback. */
void trace_take_failure(lua_State *L, const Promise *task);

/* Whether the task at `index` failed with an error of its own, not one that it awaited. */
bool trace_raised_here(lua_State *L, int index);

/* Pushes a heading, and a line for each frame of a coroutine. */
void trace_push_stack(lua_State *L, lua_State *co, const char *heading);

/* Pushes where an anchored task is suspended, and where it was spawned. */
void trace_push_wait(lua_State *L, const Task *task);

/* Pushes " at file:line" of that place, or nothing. */
void trace_push_place(lua_State *L, const Task *task);

/* Pushes the prefix and " spawned at file:line", or nothing. */
void trace_push_spawn(lua_State *L, const Task *task, const char *prefix);

/* pending_list.c: the anchors already know all that is pending, so nothing is recorded on the way.
 */

/* The next anchored, pending promise, or NULL at the end. Start with `*slot` at 0. [-0, +0, -] */
Promise *pending_list_next(lua_State *L, const Loop *loop, int *slot);

/* Pushes a list of every anchored, pending promise, oldest first. */
void pending_list_push(lua_State *L, Loop *loop);

/* Pushes a name such as "timer 0x5581c0". */
const char *pending_list_push_name(lua_State *L, const Promise *promise);

/* Pushes the line that describes the promise at `index`. */
void pending_list_push_line(lua_State *L, Loop *loop, int index);

/* Pushes the lines for up to `most` pending promises, each after a newline. */
void pending_list_push_listing(lua_State *L, Loop *loop, lua_Integer most);

/* debug_hooks.c */

/* Gives the coroutine on top the hook that debug.sethook has set on L. Outside a task that is
 * otherwise the main coroutine's, as the loop makes some tasks on main code's behalf. Lua copies a
 * hook to a new coroutine, but not its Lua function. [-0, +0, m] */
void debug_hooks_copy(lua_State *L, Loop *loop);

/* uncaught.c */

void uncaught_init(lua_State *L, Loop *loop);

/* Main code is about to make a task or to wait, so Ctrl-C has to reach tasks from now on. */
void uncaught_prepare(lua_State *L, Loop *loop);

/* Main code is about to raise the error of the promise at index 1. */
void uncaught_note_failure(lua_State *L, Loop *loop);

/* reports.c. Waits until stderr has taken every report. */
void reports_finish(void);

END_INTERNAL

#endif
