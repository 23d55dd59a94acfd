#include "worker/job/job_promise.h"

#include "worker/job/queue.h"

#include <string.h>

/* A held job's user values. ARGUMENTS is the one argument, or a list of them. RETURNS lists the
 * queues that a recurring job goes back to, and is nil for any other. */
enum { FUNCTION = 2, ARGUMENTS, RETURNS, USER_VALUES = RETURNS };

typedef struct HeldJob {
  JobPromise head;
  Waiter round; /* `on` is its task, or NULL between rounds */
  int count;    /* of arguments */
} HeldJob;

static const Kind held_kind;

static void *push_disguised(lua_State *L, Loop *loop, const Kind *kind, size_t size, int values) {
  JobPromise *job = promise_new_disguised(L, loop, kind, size, values);
  *job = (JobPromise){.promise = job->promise};
  return job;
}

JobPromise *job_promise_new(lua_State *L, Loop *loop, const Kind *kind) {
  return push_disguised(L, loop, kind, sizeof(JobPromise), 1);
}

JobPromise *job_promise_test(lua_State *L, const Loop *loop, int index) {
  Promise *promise = promise_test(L, loop, index);
  return promise && promise_is_disguised(promise) ? (JobPromise *)promise : NULL;
}

void held_job_new(lua_State *L, Loop *loop, int index, bool recurring) {
  HeldJob *job = push_disguised(L, loop, &held_kind, sizeof *job, USER_VALUES);
  job->round = (Waiter){.owner = &job->head.promise};
  job->count = 0;
  lua_pushvalue(L, index);
  lua_setiuservalue(L, -2, FUNCTION);
  lua_replace(L, index);
  if (!recurring) return;
  lua_newtable(L);
  lua_setiuservalue(L, index, RETURNS);
}

bool job_is_held(const JobPromise *job) {
  return promise_kind(&job->promise) == &held_kind && promise_pending(&job->promise);
}

bool job_can_begin(const JobPromise *job) {
  return job_is_held(job) && !((const HeldJob *)job)->round.on;
}

bool job_recurs(lua_State *L, int index) {
  bool recurs = lua_getiuservalue(L, index, RETURNS) == LUA_TTABLE;
  lua_pop(L, 1);
  return recurs;
}

/* The call */

void job_take_arguments(lua_State *L, int index) {
  HeldJob *job = lua_touserdata(L, index);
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
  int count = ((const HeldJob *)lua_touserdata(L, index))->count;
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

/* Rounds */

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
  HeldJob *job = lua_touserdata(L, index);
  promise_pin(L, loop, &job->head.promise, index);
  promise_join(L, loop, task_promise(task_current(loop)), &job->round);
  lua_callk(L, job_push_call(L, index), LUA_MULTRET, index, call_ended);
  return call_ended(L, LUA_OK, index);
}

/* The job may have changed since the task was made. */
static int round_body(lua_State *L) {
  return job_can_begin(lua_touserdata(L, 2)) ? job_perform_in_task(L, lua_touserdata(L, 1)) : 0;
}

void job_begin(lua_State *L, Loop *loop, int index) {
  if (!job_can_begin(lua_touserdata(L, index))) return;
  lua_pushcfunction(L, round_body);
  lua_pushlightuserdata(L, loop);
  lua_pushvalue(L, index);
  task_start(L, loop, task_create(L, loop, NO_SPAWNER, 2));
  lua_pop(L, 1);
}

Recurrence job_recurrence(lua_State *L, int first, int count) {
  const char *word = count > 0 && lua_type(L, first) == LUA_TSTRING ? lua_tostring(L, first) : "";
  if (strcmp(word, "continue") == 0) return RECURRENCE_CONTINUE;
  if (strcmp(word, "done") == 0) return RECURRENCE_DONE;
  lua_pushliteral(L, "a recurring job must return worker.CONTINUE or worker.DONE");
  return RECURRENCE_WRONG;
}

/* A finaliser may perform the job meanwhile, so each queue leaves the list before it is joined. */
static void go_back(lua_State *L, Loop *loop, HeldJob *job, int index) {
  job->round.on = NULL;
  promise_unpin(L, loop, &job->head.promise);
  lua_getiuservalue(L, index, RETURNS);
  int list = lua_gettop(L);
  for (lua_Unsigned left = lua_rawlen(L, list); left > 0; left--, lua_pop(L, 1)) {
    lua_Integer last = (lua_Integer)lua_rawlen(L, list);
    if (lua_rawgeti(L, list, last) == LUA_TNIL) return;
    lua_pushnil(L);
    lua_rawseti(L, list, last);
    queue_add(L, loop, list + 1, index, false);
  }
}

/* The fulfilled task is above the job. */
static void recur(lua_State *L, Loop *loop, HeldJob *job, int index) {
  Promise *promise = &job->head.promise;
  int count = promise_push_values(L, job->round.on, index + 1);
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

static void round_ended(lua_State *L, Loop *loop, Waiter *round) {
  promise_push(L, round->owner);
  int index = lua_gettop(L);
  promise_push(L, round->on);
  if (promise_state(round->on) == FULFILLED && job_recurs(L, index))
    recur(L, loop, (HeldJob *)round->owner, index);
  else
    promise_settle_like(L, loop, round->owner);
  lua_settop(L, index - 1);
}

static Waiter *round_of(lua_State *L, Promise *promise, Waiter *previous) {
  (void)L;
  Waiter *round = &((HeldJob *)promise)->round;
  return !previous && link_in_use(&round->link) ? round : NULL;
}

/* The job ends at once, and its task after its clean-up. */
static void cancel_round(lua_State *L, Loop *loop, Promise *promise) {
  const Waiter *round = round_of(L, promise, NULL);
  if (round) promise_push(L, round->on);
  promise_reject_cancelled(L, loop, promise);
  if (round) promise_cancel(L, loop, -1);
  lua_pop(L, round != NULL);
}

static const Kind held_kind = {
    .name = "job", .on_cancel = cancel_round, .next_input = round_of, .on_input = round_ended};
