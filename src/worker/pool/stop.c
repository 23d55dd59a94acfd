/* Stopping a job that spins, and so never sees its cancellation. As for a safe point, the owner
 * sends a signal whose handler sets a hook. The hook suspends the task, which no pcall can catch,
 * and the scheduler then closes it, which runs its <close> handlers. */
#include "worker/pool/crew.h"

/* How long those handlers are left alone. */
#define CLEAN_UP_TIME (STOP_TIMEOUT / 3)

/* After this many errors that the job has caught, every line raises one. */
#define MAX_CATCHES 10

static void on_line(lua_State *L, lua_Debug *event);

static void arm(lua_State *L) {
  if (L) lua_sethook(L, on_line, LUA_MASKLINE, 0);
}

static bool is_cleaning_up(const Member *member) {
  return clock_now() < member->caught_at + CLEAN_UP_TIME;
}

void stop_allow_clean_up(Member *member) {
  if (member->caught_at < 0) member->caught_at = clock_now();
}

/* The job's coroutine, if the running task is one that the job is in the middle of spawning. */
static lua_State *spawning_job(lua_State *L, const Member *member) {
  if (!member->task) return NULL;
  anchor_push(L, member->task);
  const Promise *job = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return job != task_promise(task_current(member->loop)) ? task_running_coroutine(job) : NULL;
}

static void suspend(lua_State *L, Member *member) {
  lua_State *spawner = member->catches ? spawning_job(L, member) : NULL;
  lua_sethook(L, NULL, 0, 0);
  arm(spawner);
  if (!spawner) member->caught_at = clock_now();
  member->catches = 1;
  task_suspend_and_close(L, member->loop);
}

/* Only an error leads out of a generator or a C call. The first may run handlers on its way, which
 * must not be suspended. After the next, the hook is waiting where the job catches it. */
static void raise_cancelled(lua_State *L, Member *member) {
  if (member->catches++ == 0) member->caught_at = clock_now();
  error_push_cancellation(L, member->loop);
  lua_error(L);
}

static void on_line(lua_State *L, lua_Debug *event) {
  (void)event;
  Loop *loop = loop_find(L);
  lua_pop(L, 1);
  Member *member = member_of_loop(loop);
  if (!member || !member->must_stop || !loop_in_task(loop) || is_cleaning_up(member))
    lua_sethook(L, NULL, 0, 0);
  else if (task_can_suspend(L, loop))
    suspend(L, member);
  else if (atomic_exchange(&member->may_raise, false) || member->catches > MAX_CATCHES)
    raise_cancelled(L, member);
}

/* A task that has waited since the last signal is cleaning up, not spinning. */
void stop_on_interrupt(void *argument, bool in_system_call) {
  (void)in_system_call;
  Member *member = argument;
  Loop *loop = member->loop;
  bool spins = member->turns_seen == loop_turns(loop);
  member->turns_seen = loop_turns(loop);
  if (!spins || !member->must_stop || !loop_in_task(loop) || is_cleaning_up(member)) return;
  member->may_raise = true;
  arm(task_running_coroutine(task_promise(task_current(loop))));
  arm(*loop_coroutine(loop));
}
