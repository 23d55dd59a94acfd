/* How a member takes a job, starts it as a task, and sends its outcome back. */
#include "worker/crew.h"

#include "scheduler/blocking.h"
#include "scheduler/cancel.h"
#include "scheduler/error.h"
#include "scheduler/failures.h"
#include "scheduler/liveness.h"
#include "scheduler/promise_api.h"
#include "scheduler/trace.h"
#include "scheduler/turn.h"

#include <string.h>

static Member *check_member(lua_State *L, const Loop *loop) {
  if (!loop->member) luaL_error(L, "this is not a worker's state");
  return loop->member;
}

static Job *first_job(List list) { return list ? OWNER_OF(list, Job, mail.link) : NULL; }

static void return_job(Member *member, Job *job) {
  Crew *crew = member->crew;
  mutex_lock(&crew->mutex);
  job->performer = NULL;
  member->running = NULL;
  if (RARELY(member->stop_since != NEVER) && !crew->killed) {
    member->stop_since = NEVER;
    member->must_stop = false;
    stop_reset(member);
  }
  mutex_unlock(&crew->mutex);
  if (!inbox_post(crew->inbox, &job->mail)) job_free(job);
}

/* Taking */

typedef enum Finding { FOUND_JOB, FOUND_OWN, FOUND_NOTHING, FOUND_END } Finding;

/* The mutex is held. `own` is the ticket of the first job that the member has queued for itself. */
static Finding find_job(Member *member, int64_t own) {
  Crew *crew = member->crew;
  if (crew->killed || member->given_up) return FOUND_END;
  Job *shared = first_job(crew->queue), *again = first_job(member->recurring);
  Job *job = again && (!shared || again->ticket < shared->ticket) ? again : shared;
  if (!job || own < job->ticket)
    return own != INT64_MAX ? FOUND_OWN : crew->closing ? FOUND_END : FOUND_NOTHING;
  list_remove(job == again ? &member->recurring : &crew->queue, &job->mail.link);
  crew->stirred = crew->queue || crew->closing;
  member->running = member->job = job;
  member->asleep = false;
  job->performer = member;
  job->taken = true;
  atomic_store_explicit(&job->busy, true, memory_order_relaxed);
  if (crew->queue) crew_wake_one(crew);
  return FOUND_JOB;
}

/* One member spins for a moment before it sleeps: the next job often comes at once. */
static Finding take_job(Member *member, int64_t own) {
  Crew *crew = member->crew;
  mutex_lock(&crew->mutex);
  member->ready = true;
  Finding finding = find_job(member, own);
  if (HAS_THREADS && finding == FOUND_NOTHING && !crew->spinning && !turn_is_due(member->loop)) {
    crew->spinning = true;
    mutex_unlock(&crew->mutex);
    thread_spin_until(&crew->stirred);
    mutex_lock(&crew->mutex);
    crew->spinning = false;
    finding = find_job(member, own);
  }
  member->asleep = finding == FOUND_NOTHING;
  if (finding == FOUND_OWN && crew->queue) crew_wake_one(crew);
  mutex_unlock(&crew->mutex);
  return finding;
}

/* Starting */

static int push_call(lua_State *L, Member *member, Job *job) {
  Loop *loop = member->loop;
  if (!job->recurring) {
    int count = job_function_push(L, loop, job->message, &member->copies);
    member->record = anchor_new(L, loop, -count - 2);
    return count;
  }
  if (!job->call) {
    values_pack(L, job_function_push(L, loop, job->message, NULL) + 1);
    job->call = anchor_new(L, loop, -1);
  }
  anchor_push(L, job->call);
  lua_getfield(L, -1, "n");
  int count = (int)lua_tointeger(L, -1);
  luaL_checkstack(L, count + LUA_MINSTACK, NULL);
  for (int i = 1; i <= count; i++) lua_rawgeti(L, -i - 1, i);
  return count - 1;
}

static int create_task(lua_State *L) {
  Member *member = lua_touserdata(L, 1);
  int count = push_call(L, member, member->job);
  task_create(L, member->loop, sizeof(Task), NO_SPAWNER, count);
  return 1;
}

/* Pushes the job's promise. If the argument at index 2 is one, that stands for every job. */
static void start_job(lua_State *L, Member *member) {
  Loop *loop = member->loop;
  Task *task = NULL;
  if (member->job->cancelled) {
    loop_push(L, loop, KEPT_DONE);
  } else if (promise_test(L, loop, 2)) {
    lua_pushvalue(L, 2);
  } else {
    lua_pushcfunction(L, create_task);
    lua_pushlightuserdata(L, member);
    if (lua_pcall(L, 1, 1, 0) == LUA_OK)
      task = lua_touserdata(L, -1);
    else
      promise_wrap(L, loop, REJECTED);
  }
  member->task = anchor_new(L, loop, -1);
  failure_observe(L, loop, lua_touserdata(L, -1), -1);
  if (!task) return;
  atomic_store_explicit(&member->turns_seen, loop->turns - 1, memory_order_relaxed);
  task_start(L, loop, task);
}

/* Finishing */

static void check_recurrence(lua_State *L, int first, int count) {
  const char *word = count > 0 && lua_type(L, first) == LUA_TSTRING ? lua_tostring(L, first) : "";
  if (strcmp(word, "continue") != 0 && strcmp(word, "done") != 0)
    luaL_error(L, "a recurring job must return worker.CONTINUE or worker.DONE");
}

static void set_outcome(Job *job, Message *message, bool failed) {
  if (message != job->message) message_free(job->message);
  job->message = message;
  job->failed = failed;
}

/* Each of these has the member and a value as arguments. */

/* Returns whether the job goes on. */
static int pack_results(lua_State *L) {
  Member *member = lua_touserdata(L, 1);
  Job *job = member->job;
  if (member->record) {
    anchor_push(L, member->record);
    job_function_check(L, 3);
  }
  int first = lua_gettop(L) + 1;
  int count = promise_push_values(L, member->loop, lua_touserdata(L, 2), 2);
  if (job->recurring) check_recurrence(L, first, count);
  bool goes_on = job->recurring && *lua_tostring(L, first) == 'c';
  Packing packing = {first + job->recurring, count - job->recurring, .noun = "result %d"};
  if (job->message->is_tail && !job->message->channel_count) packing.spent = job->message;
  if (!goes_on) set_outcome(job, message_pack(L, member->loop, packing), false);
  lua_pushboolean(L, goes_on);
  return 1;
}

/* The traceback is a third argument. */
static int pack_failure(lua_State *L) {
  Member *member = lua_touserdata(L, 1);
  set_outcome(member->job, message_pack(L, member->loop, (Packing){2, 2, .noun = "the error"}),
              true);
  return 0;
}

/* Has an error and a traceback on top. One that cannot be copied is replaced by the reason. */
static void fail_job(lua_State *L, Member *member) {
  set_outcome(member->job, NULL, true);
  for (int attempt = 0; attempt < 2; attempt++) {
    lua_pushcfunction(L, pack_failure);
    lua_pushlightuserdata(L, member);
    lua_pushvalue(L, -4);
    lua_pushvalue(L, -4);
    if (lua_pcall(L, 3, 0, 0) == LUA_OK) return;
    lua_pushliteral(L, "; the error was: ");
    error_push_text(L, -4);
    lua_concat(L, 3);
    lua_replace(L, -3);
  }
}

/* The job's promise is on top. If that is pending, `reason` is the index of why it never will end.
 * Returns whether the job goes on. */
static bool record_outcome(lua_State *L, Member *member, int reason) {
  Loop *loop = member->loop;
  int index = lua_gettop(L);
  const Promise *promise = lua_touserdata(L, index);
  if (promise->flags & FULFILLED) {
    lua_pushcfunction(L, pack_results);
    lua_pushlightuserdata(L, member);
    lua_pushvalue(L, index);
    if (lua_pcall(L, 2, 1, 0) == LUA_OK) return lua_toboolean(L, -1);
    lua_pushliteral(L, "");
  } else if (promise->flags & REJECTED) {
    promise_push_first(L, loop, promise, index);
    trace_push_failure(L, loop, index);
  } else {
    promise_cancel(L, loop, index);
    lua_pushvalue(L, reason);
    lua_pushliteral(L, "");
  }
  fail_job(L, member);
  return false;
}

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
    list_append(&member->recurring, &job->mail.link);
  }
  mutex_unlock(&crew->mutex);
  return again;
}

static void finish_job(lua_State *L, Member *member, int reason) {
  Loop *loop = member->loop;
  Job *job = member->job;
  anchor_push(L, member->task);
  Promise *promise = lua_touserdata(L, -1);
  bool goes_on = false;
  if (!job->cancelled) {
    goes_on = record_outcome(L, member, reason);
  } else if (promise_pending(promise)) {
    promise_cancel(L, loop, lua_gettop(L));
  } else if (promise->flags & REJECTED) { /* the owner no longer listens, so it is reported here */
    promise->flags &= ~OBSERVED;
    failure_occurred(L, loop, promise, lua_gettop(L));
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
  if (loop->member->nap == promise) loop->member->nap = NULL;
}

static void push_nap(lua_State *L, Member *member) {
  static const Kind kind = {.name = "wait for a job",
                            .flags = PASSIVE | EXTERNAL | RESOLVABLE | CLOCKED,
                            .settled = nap_over};
  if (member->nap) {
    promise_push(L, member->nap);
    return;
  }
  Promise *nap = promise_new(L, member->loop, &kind, sizeof *nap, 1);
  promise_pin(L, member->loop, nap, -1);
  member->nap = nap;
}

/* Jobs that never wait must not keep the member's own tasks from their turns. */
static void step_now_and_then(lua_State *L, Member *member) {
  Nanos now = clock_ceiling();
  if (now - member->stepped_at < MILLISECOND) return;
  member->stepped_at = now;
  blocking_step(L, member->loop, NEVER);
}

/* Takes the ticket of the member's own first job, or nil, and the promise of a failed `init`, or
 * nil. Returns "performed"; "started" or "nothing", and a promise to wait for; "own"; or "end". */
static int perform(lua_State *L) {
  static const char *const words[] = {"started", "own", "nothing", "end"};
  Loop *loop = loop_enter(L);
  Member *member = check_member(L, loop);
  int64_t own = luaL_optinteger(L, 1, INT64_MAX);
  lua_settop(L, 2);
  if (member->job || loop->current) return luaL_error(L, "the worker is on a job already");
  drop(L, loop, &member->task);
  Finding finding = take_job(member, own);
  if (finding == FOUND_JOB) start_job(L, member);
  if (finding == FOUND_JOB && !promise_pending(lua_touserdata(L, -1))) {
    finish_job(L, member, 0);
    step_now_and_then(L, member);
    lua_pushliteral(L, "performed");
    return 1;
  }
  if (finding == FOUND_NOTHING) push_nap(L, member);
  lua_pushstring(L, words[finding]);
  lua_pushvalue(L, -2);
  return 2;
}

/* After the wait for a started job. Takes the error that ended the wait, if any. */
static int finish(lua_State *L) {
  Member *member = check_member(L, loop_enter(L));
  lua_settop(L, 1);
  if (member->job && member->task && !member->loop->current) finish_job(L, member, 1);
  return 0;
}

/* Takes a task that is not the crew's job, such as `init`, for a kill of the worker to cancel. */
static int attend_to(lua_State *L) {
  Loop *loop = loop_enter(L);
  Member *member = check_member(L, loop);
  promise_check(L, loop, 1);
  if (member->job) return 0;
  drop(L, loop, &member->task);
  member->task = anchor_new(L, loop, 1);
  if (member->must_stop) promise_cancel(L, loop, 1);
  return 0;
}

/* For a job that the member queues for itself. It also ends the nap. */
static int take_ticket(lua_State *L) {
  Loop *loop = loop_enter(L);
  Member *member = check_member(L, loop);
  lua_pushinteger(L, crew_ticket(member->crew, lua_toboolean(L, 1)));
  if (member->nap) promise_fulfil(L, loop, member->nap, 0);
  return 1;
}

static int unpack_init(lua_State *L) {
  Loop *loop = loop_enter(L);
  return message_unpack(L, loop, check_member(L, loop)->crew->init, 0, 0);
}

const luaL_Reg member_functions[] = {
    {"member_perform", perform},    {"member_finish", finish},    {"member_attend_to", attend_to},
    {"member_ticket", take_ticket}, {"member_init", unpack_init}, {NULL, NULL}};
