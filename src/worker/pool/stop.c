/* Stopping a job that spins, and so never sees its cancellation. As for a safe point, the owner
 * sends a signal whose handler sets a hook. The hook suspends the task, which no pcall can catch,
 * and the scheduler then closes it, which runs its <close> handlers. */
#include "worker/pool/worker_pool.h"

/* How long those handlers are left alone. */
#define CLEAN_UP_TIME (STOP_TIMEOUT / 3)

/* After this many errors that the job has caught, every line raises one. */
#define MAX_CATCHES 10

static void on_line(lua_State *L, lua_Debug *event);

static void arm(lua_State *L) {
  if (L) lua_sethook(L, on_line, LUA_MASKLINE, 0);
}

static bool is_cleaning_up(const WorkerThread *worker) {
  return clock_now() < worker->caught_at + CLEAN_UP_TIME;
}

void stop_allow_clean_up(WorkerThread *worker) {
  if (worker->caught_at < 0) worker->caught_at = clock_now();
}

/* The job's coroutine, if the running task is one that the job is in the middle of spawning. */
static lua_State *spawning_job(lua_State *L, const WorkerThread *worker) {
  if (!worker->task) return NULL;
  anchor_push(L, worker->task);
  const Promise *job = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return job != task_promise(task_current(worker->loop)) ? task_running_coroutine(job) : NULL;
}

static void suspend(lua_State *L, WorkerThread *worker) {
  lua_State *spawner = worker->catches ? spawning_job(L, worker) : NULL;
  lua_sethook(L, NULL, 0, 0);
  arm(spawner);
  if (!spawner) worker->caught_at = clock_now();
  worker->catches = 1;
  task_suspend_and_close(L, worker->loop);
}

/* Only an error leads out of a generator or a C call. The first may run handlers on its way, which
 * must not be suspended. After the next, the hook is waiting where the job catches it. */
static void raise_cancelled(lua_State *L, WorkerThread *worker) {
  if (worker->catches++ == 0) worker->caught_at = clock_now();
  error_push_cancellation(L, worker->loop);
  lua_error(L);
}

static void on_line(lua_State *L, lua_Debug *event) {
  (void)event;
  Loop *loop = loop_find(L);
  lua_pop(L, 1);
  WorkerThread *worker = worker_of_loop(loop);
  if (!worker || !worker->must_stop || !loop_in_task(loop) || is_cleaning_up(worker))
    lua_sethook(L, NULL, 0, 0);
  else if (task_can_suspend(L, loop))
    suspend(L, worker);
  else if (atomic_exchange(&worker->may_raise, false) || worker->catches > MAX_CATCHES)
    raise_cancelled(L, worker);
}

/* A task that has waited since the last signal is cleaning up, not spinning. */
void stop_on_interrupt(void *argument, bool in_system_call) {
  (void)in_system_call;
  WorkerThread *worker = argument;
  Loop *loop = worker->loop;
  bool spins = worker->turns_seen == loop_turns(loop);
  worker->turns_seen = loop_turns(loop);
  if (!spins || !worker->must_stop || !loop_in_task(loop) || is_cleaning_up(worker)) return;
  worker->may_raise = true;
  arm(task_running_coroutine(task_promise(task_current(loop))));
  arm(*loop_coroutine(loop));
}
