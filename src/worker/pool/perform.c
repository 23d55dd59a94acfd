/* How a member starts a job as a task, and sends it back when that has ended. */
#include "worker/pool/crew.h"

#include "worker/job/queue.h"

static Member *check_member(lua_State *L, const Loop *loop) {
  if (!member_of_loop(loop)) luaL_error(L, "this is not a worker's state");
  return member_of_loop(loop);
}

static void return_job(Member *member, Job *job) {
  Crew *crew = member->crew;
  mutex_lock(&crew->mutex);
  member->running = NULL;
  if (UNLIKELY(member->stop_since != NEVER) && !crew->killed) {
    member->stop_since = NEVER;
    member->must_stop = false;
    stop_reset(member);
  }
  mutex_unlock(&crew->mutex);
  if (!inbox_post(crew->inbox, &job->completion)) job_free(job);
}

/* Starting */

static int push_call(lua_State *L, Member *member, Job *job) {
  Loop *loop = member->loop;
  if (!job->recurring)
    return job_function_push(L, loop, job->code, job->message, &member->copies, &member->record);
  if (!job->call) {
    values_pack(L, job_function_push(L, loop, job->code, job->message, NULL, NULL) + 1);
    job->call = anchor_new(L, loop, -1);
  }
  anchor_push(L, job->call);
  return values_unpack(L) - 1;
}

static int create_task(lua_State *L) {
  Member *member = lua_touserdata(L, 1);
  int count = push_call(L, member, member->job);
  task_create(L, member->loop, NO_SPAWNER, count);
  return 1;
}

/* The promise on top is what the member is on from now. `task` is the same if it is to start. */
static void attend(lua_State *L, Member *member, Task *task) {
  Loop *loop = member->loop;
  member->task = anchor_new(L, loop, -1);
  if (!task) return;
  atomic_store_explicit(&member->turns_seen, loop_turns(loop) - 1, memory_order_relaxed);
  task_start(L, loop, task);
}

/* Pushes the job's promise. If `init_failed`, the promise at index 1 stands for it. */
static void start_job(lua_State *L, Member *member, bool init_failed) {
  Loop *loop = member->loop;
  Task *task = NULL;
  if (member->job->cancelled) {
    promise_push_done(L, loop);
  } else if (init_failed) {
    lua_pushvalue(L, 1);
  } else {
    lua_pushcfunction(L, create_task);
    lua_pushlightuserdata(L, member);
    if (lua_pcall(L, 1, 1, 0) == LUA_OK)
      task = lua_touserdata(L, -1);
    else
      promise_wrap(L, loop, REJECTED);
  }
  failure_observe(L, loop, -1);
  attend(L, member, task);
}

/* Pushes the task of a round of the jobs that the member has given itself. */
static void start_own(lua_State *L, Member *member) {
  anchor_push(L, member->queue_anchor);
  attend(L, member, queue_push_round(L, member->loop, lua_gettop(L)));
}

/* Finishing */

static void drop(lua_State *L, Loop *loop, int *anchor) {
  if (*anchor) anchor_drop(L, loop, *anchor);
  *anchor = 0;
}

/* Returns false if the job has been cancelled meanwhile. */
static bool queue_again(Member *member, Job *job) {
  Crew *crew = member->crew;
  mutex_lock(&crew->mutex);
  bool again = !job->cancelled;
  if (again) {
    member->running = NULL;
    job->busy = false;
    job->ticket = crew_ticket(crew, false);
    list_append(&member->recurring, &job->completion.link);
  }
  mutex_unlock(&crew->mutex);
  return again;
}

/* The job's promise is on top. */
static void finish_job(lua_State *L, Member *member, int reason) {
  Loop *loop = member->loop;
  Job *job = member->job;
  Promise *promise = lua_touserdata(L, -1);
  bool goes_on = false;
  if (!job->cancelled) {
    goes_on = outcome_record(L, member, reason);
  } else if (promise_pending(promise)) {
    promise_cancel(L, loop, lua_gettop(L));
  } else if (promise_state(promise) ==
             REJECTED) { /* the owner no longer listens, so it is reported here */
    failure_unobserve(L, loop, -1);
  }
  drop(L, loop, &member->task);
  drop(L, loop, &member->record);
  member->job = NULL;
  if (goes_on && queue_again(member, job)) return;
  drop(L, loop, &job->call);
  return_job(member, job);
}

/* Lua functions */

static void nap_over(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  if (member_of_loop(loop)->nap == promise) member_of_loop(loop)->nap = NULL;
}

static int64_t own_ticket(lua_State *L, const Member *member) {
  return queue_first_ticket(L, member->queue, member->queue_anchor);
}

static void push_nap(lua_State *L, Member *member) {
  static const Kind kind = {.name = "wait for a job",
                            .traits = PASSIVE | EXTERNAL | RESOLVABLE | UNHURRIED,
                            .on_settle = nap_over};
  if (member->nap) {
    promise_push(L, member->nap);
    return;
  }
  Promise *nap = promise_new(L, member->loop, &kind, sizeof *nap, 1);
  promise_pin(L, member->loop, nap, -1);
  member->nap = nap;
  if (own_ticket(L, member) != NO_TICKET) member_end_nap(L, member); /* a finaliser gave it a job */
}

/* Jobs that never wait must not keep the member's own tasks from their turns. */
static void step_now_and_then(lua_State *L, Member *member) {
  Nanos now = clock_ceiling();
  if (now - member->stepped_at < MILLISECOND) return;
  member->stepped_at = now;
  blocking_step(L, member->loop, NEVER);
}

/* Performs jobs for as long as they end at once, but only one if the member has no thread. Takes
 * the promise of a failed `init`, or nil. Returns "performed"; "started" or "nothing", and a
 * promise to wait for; or "end". */
static int perform(lua_State *L, Loop *loop) {
  static const char *const words[] = {"started", "started", "nothing", "end"};
  Member *member = check_member(L, loop);
  lua_settop(L, 1);
  bool init_failed = promise_test(L, loop, 1);
  if (member->job || loop_in_task(loop)) return luaL_error(L, "the worker is on a job already");
  drop(L, loop, &member->task);
  Finding finding;
  for (;; lua_settop(L, 1)) {
    finding = backlog_take(member, own_ticket(L, member));
    if (finding != FOUND_JOB) break;
    start_job(L, member, init_failed);
    if (promise_pending(lua_touserdata(L, 2))) break;
    finish_job(L, member, 0);
    step_now_and_then(L, member);
    if (HAS_THREADS && !init_failed) continue;
    lua_pushliteral(L, "performed");
    return 1;
  }
  if (finding == FOUND_OWN) start_own(L, member);
  if (finding == FOUND_NOTHING) push_nap(L, member);
  lua_pushstring(L, words[finding]);
  lua_pushvalue(L, -2);
  return 2;
}

/* After the wait for what was started. Takes the error that ended the wait, if any. */
static int finish(lua_State *L, Loop *loop) {
  Member *member = check_member(L, loop);
  lua_settop(L, 1);
  if (!member->task || loop_in_task(loop)) return 0;
  anchor_push(L, member->task);
  if (member->job) {
    finish_job(L, member, 1);
  } else if (promise_pending(lua_touserdata(L, 2))) {
    anchor_push(L, member->queue_anchor);
    lua_pushvalue(L, 1);
    queue_fail_current(L, loop, 3);
    promise_cancel(L, loop, 2);
  }
  return 0;
}

/* Takes the task of `init`, for a kill of the worker to cancel. */
static int attend_to(lua_State *L, Loop *loop) {
  Member *member = check_member(L, loop);
  promise_check(L, loop, 1);
  if (member->job) return 0;
  drop(L, loop, &member->task);
  lua_settop(L, 1);
  attend(L, member, NULL);
  if (member->must_stop) promise_cancel(L, loop, 1);
  return 0;
}

/* Takes the run loop's queue, whose rounds the member starts from now on. */
static int adopt_queue(lua_State *L, Loop *loop) {
  Member *member = check_member(L, loop);
  Queue *queue = object_check(L, loop, 1, &queue_class);
  if (member->queue) return 0;
  member->queue_anchor = anchor_new(L, loop, 1);
  member->queue = queue;
  return 0;
}

static int unpack_init(lua_State *L, Loop *loop) {
  return message_unpack(L, loop, check_member(L, loop)->crew->init, 0, 0);
}

INTERNAL const Function member_functions[] = {
    {"member_perform", perform, MUTATES},     {"member_finish", finish, MUTATES},
    {"member_attend_to", attend_to, MUTATES}, {"member_adopt", adopt_queue, MUTATES},
    {"member_init", unpack_init, READS},      {0}};
