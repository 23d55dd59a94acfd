#include "worker/job/job_promise.h"

#include <string.h>

/* A local job's user values. ARGUMENTS is the one argument, or a list of them. RETURNS lists the
 * queues that a recurring job goes back to, and is nil for any other. */
enum { FUNCTION = 2, ARGUMENTS, RETURNS, USER_VALUES = RETURNS };

typedef struct LocalJob {
  JobPromise head;
  Waiter run; /* `on` is its task, or NULL between runs */
  int count;  /* of arguments */
} LocalJob;

static const Kind local_kind;

void *job_promise_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, int user_values) {
  JobPromise *job = promise_new_disguised(L, loop, kind, size, user_values);
  *job = (JobPromise){.promise = job->promise};
  return job;
}

JobPromise *job_promise_test(lua_State *L, const Loop *loop, int index) {
  Promise *promise = promise_test(L, loop, index);
  return promise && promise_is_disguised(promise) ? (JobPromise *)promise : NULL;
}

void local_job_new(lua_State *L, Loop *loop, int index, bool recurring) {
  LocalJob *job = job_promise_new(L, loop, &local_kind, sizeof *job, USER_VALUES);
  job->run = (Waiter){.owner = &job->head.promise};
  job->count = 0;
  user_value_copy(L, -1, FUNCTION, index);
  lua_replace(L, index);
  if (!recurring) return;
  lua_newtable(L);
  lua_setiuservalue(L, index, RETURNS);
}

bool job_is_local(const JobPromise *job) {
  return promise_kind(&job->promise) == &local_kind && promise_pending(&job->promise);
}

bool job_can_begin(const JobPromise *job) {
  return job_is_local(job) && !((const LocalJob *)job)->run.on;
}

bool job_recurs(lua_State *L, int index) {
  bool recurs = lua_getiuservalue(L, index, RETURNS) == LUA_TTABLE;
  lua_pop(L, 1);
  return recurs;
}

/* The call */

void job_take_arguments(lua_State *L, int index) {
  LocalJob *job = lua_touserdata(L, index);
  int count = lua_gettop(L) - index;
  if (count > 1) values_pack(L, count);
  if (count > 0 && job_can_begin(&job->head)) {
    lua_setiuservalue(L, index, ARGUMENTS);
    job->count = count;
  } else {
    lua_settop(L, index);
  }
}

int job_push_call(lua_State *L, int index) {
  int count = ((const LocalJob *)lua_touserdata(L, index))->count;
  lua_getiuservalue(L, index, FUNCTION);
  if (count > 0) lua_getiuservalue(L, index, ARGUMENTS);
  return count > 1 ? values_unpack(L) : count;
}

void job_forget_call(lua_State *L, int index) {
  for (int value = FUNCTION; value <= ARGUMENTS; value++) {
    lua_pushnil(L);
    lua_setiuservalue(L, index, value);
  }
}

/* Runs */

void job_return_to(lua_State *L, int index, int queue) {
  if (lua_getiuservalue(L, index, RETURNS) == LUA_TTABLE) {
    lua_pushvalue(L, queue);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  }
  lua_pop(L, 1);
}

static int call_ended(lua_State *L, int status, lua_KContext below) {
  (void)status;
  return lua_gettop(L) - (int)below;
}

int job_perform_in_task(lua_State *L, Loop *loop) {
  int index = lua_gettop(L);
  LocalJob *job = lua_touserdata(L, index);
  promise_join(L, loop, task_promise(task_current(loop)), &job->run);
  lua_callk(L, job_push_call(L, index), LUA_MULTRET, index, call_ended);
  return call_ended(L, LUA_OK, index);
}

void job_begin(lua_State *L, Loop *loop, int index) {
  LocalJob *job = lua_touserdata(L, index);
  if (!job_can_begin(&job->head)) return;
  anchor_reserve(L, loop);
  Task *task = task_create(L, loop, NO_SPAWNER, job_push_call(L, index));
  promise_pin(L, loop, &job->head.promise, index);
  promise_join(L, loop, task_promise(task), &job->run);
  job->head.queued = true;
  task_start(L, loop, task);
  lua_pop(L, 1);
}

Recurrence job_recurrence(lua_State *L, int first, int count) {
  const char *word = count > 0 && lua_type(L, first) == LUA_TSTRING ? lua_tostring(L, first) : "";
  if (strcmp(word, "continue") == 0) return RECURRENCE_CONTINUE;
  if (strcmp(word, "done") == 0) return RECURRENCE_DONE;
  lua_pushliteral(L, "a recurring job must return worker.CONTINUE or worker.DONE");
  return RECURRENCE_WRONG;
}

static void go_back(lua_State *L, Loop *loop, LocalJob *job, int index) {
  job->run.on = NULL;
  promise_unpin(L, loop, &job->head.promise);
  lua_getiuservalue(L, index, RETURNS);
  int list = lua_gettop(L);
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, list); i > 0; i--, lua_pop(L, 1)) {
    lua_rawgeti(L, list, i);
    lua_pushnil(L);
    lua_rawseti(L, list, i);
    queue_add(L, loop, list + 1, index, false);
  }
}

/* The fulfilled task is above the job. */
static void recur(lua_State *L, Loop *loop, LocalJob *job, int index) {
  Promise *promise = &job->head.promise;
  int count = promise_push_values(L, job->run.on, index + 1);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  switch (job_recurrence(L, index + 2, count)) {
  case RECURRENCE_CONTINUE:
    go_back(L, loop, job, index);
    break;
  case RECURRENCE_DONE:
    promise_resolve(L, loop, promise, index, count - 1);
    break;
  case RECURRENCE_WRONG:
    promise_settle(L, loop, promise, REJECTED, 1);
  }
}

static void run_ended(lua_State *L, Loop *loop, Waiter *run) {
  promise_push(L, run->owner);
  int index = lua_gettop(L);
  promise_push(L, run->on);
  if (promise_state(run->on) == FULFILLED && job_recurs(L, index))
    recur(L, loop, (LocalJob *)run->owner, index);
  else
    promise_settle_like(L, loop, run->owner);
  lua_settop(L, index - 1);
}

static Waiter *run_of(lua_State *L, Promise *promise, Waiter *previous) {
  (void)L;
  Waiter *run = &((LocalJob *)promise)->run;
  return !previous && link_in_use(&run->link) ? run : NULL;
}

/* The job ends at once, and its task after its clean-up. */
static void cancel_run(lua_State *L, Loop *loop, Promise *promise) {
  const Waiter *run = run_of(L, promise, NULL);
  if (run) promise_push(L, run->on);
  promise_reject_cancelled(L, loop, promise);
  if (run) promise_cancel(L, loop, -1);
  lua_pop(L, run != NULL);
}

static const Kind local_kind = {
    .name = "job", .on_cancel = cancel_run, .next_input = run_of, .on_input = run_ended};
