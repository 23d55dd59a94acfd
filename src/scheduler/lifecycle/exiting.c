/* os.exit runs no finaliser, so nothing would send the bytes that are still queued. An atexit
 * handler finishes the work of each loop whose state the exiting thread has, and then the output
 * and the changes to files of all the others. */
#include "scheduler/diagnostics/diagnostics.h"

#include "platform/errors.h"

/* Guarded by the library's lock. */
static List loops;
static bool registered;

/* Load these before calling them: GCC does not make the read in a direct call atomic. */
static void (*_Atomic flush_output)(Loop *loop);
static void (*_Atomic report_changes)(void);

void exiting_set_report(void (*report)(void)) { report_changes = report; }

void exiting_set_flush(void (*flush)(Loop *loop)) { flush_output = flush; }

/* A loop does not wait for the reports of others, or a blocked stderr would keep every state from
 * closing. A loop of NULL stands for all. */
static void finish_output(Loop *loop) {
  if (!loop || timer_running(&loop->failures.report_timer)) reports_finish();
  void (*flush)(Loop *) = flush_output;
  if (flush) flush(loop);
}

void exiting_finish(Loop *loop) {
  Nanos give_up_at = clock_now() + EXIT_TIMEOUT;
  LIST_EACH(link, loop->handles) {
    Handle *handle = CONTAINER_OF(link, Handle, link);
    if (handle->kind->finish) handle->kind->finish(loop, handle, &give_up_at);
  }
  finish_output(loop);
  if (loop->reactor.pool) thread_pool_finish(loop->reactor.pool);
}

static Loop *take_own_loop(void) {
  Loop *found = NULL;
  library_lock();
  LIST_EACH(link, loops) {
    Loop *loop = CONTAINER_OF(link, Loop, exit_link);
    if (!found && loop->owner == thread_identity() && !loop_forked(loop)) found = loop;
  }
  if (found) list_remove(&loops, &found->exit_link);
  library_unlock();
  return found;
}

/* No task could finish any more, so on_error's handler is called as when the state closes. */
static void report_unobserved(Loop *loop) {
  if (!loop->failures.unobserved || loop->phase != LOOP_OPEN || !lua_checkstack(loop->co, 2))
    return;
  loop->phase = LOOP_CLOSING;
  failures_report_at_end(loop->co, loop);
  loop->phase = LOOP_OPEN;
}

/* The errors are in states that are still running, so only their number can be told. */
static void count_foreign_failures(void) {
  size_t total = 0;
  library_lock();
  LIST_EACH(link, loops) {
    const Loop *loop = CONTAINER_OF(link, Loop, exit_link);
    if (!loop_forked(loop)) total += loop->failures.counted_at_exit;
  }
  library_unlock();
  if (total)
    error_print("evloop: other threads had %zu unobserved failure(s) at the exit\n", total);
}

/* Nothing is freed: a host's own exit handler or static destructor may yet close the state. */
static void on_exit_call(void) {
  for (Loop *loop; (loop = take_own_loop());) {
    loop_make_late_calls(loop->co, loop);
    report_unobserved(loop);
    exiting_finish(loop);
  }
  thread_pool_begin_exit();
  finish_output(NULL);
  thread_pool_finish_all();
  void (*report)(void) = report_changes;
  if (report) report();
  count_foreign_failures();
}

void exiting_register(Loop *loop) {
  loop_set_owner(loop);
  library_lock();
  if (!registered) registered = library_at_exit(on_exit_call);
  list_append(&loops, &loop->exit_link);
  library_unlock();
}

void exiting_unregister(Loop *loop) {
  library_lock();
  list_discard(&loops, &loop->exit_link);
  library_unlock();
}
