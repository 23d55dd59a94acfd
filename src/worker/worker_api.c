#include "worker/worker_api.h"

#include "platform/relay.h"
#include "worker/job/queue.h"
#include "worker/pool/worker_pool.h"

void workers_init(void) { relay_offer_home(); }

void worker_refuse(lua_State *L) {
  error_push(L, "closed", "the worker is closed");
  lua_error(L);
  UNREACHABLE();
}

/* Giving work. A worker is a table, whose first item is its pool or its queue. */

typedef enum Place { BACK, FRONT, AT_HAND } Place;

static const char *const method_names[] = {"work", "at_next_step", "asap"};

static int complain(lua_State *L, const char *format, Place place, int argument) {
  const char *type = luaL_typename(L, argument);
  trace_push_where(L);
  lua_pushfstring(L, format, method_names[place], type);
  lua_concat(L, 2);
  return lua_error(L);
}

static void give_to_queue(lua_State *L, Loop *loop, Place place) {
  queue_accept(L, loop, 1, 2);
  if (place != AT_HAND) {
    queue_add(L, loop, 1, 2, place == FRONT);
  } else if (job_is_local(lua_touserdata(L, 2))) {
    job_return_to(L, 2, 1);
    job_begin(L, loop, 2);
  }
}

static int give(lua_State *L, Loop *loop, Place place) {
  WorkerPool **pool = NULL;
  bool is_worker = lua_istable(L, 1) && lua_rawgeti(L, 1, 1) == LUA_TUSERDATA &&
                   ((pool = object_test(L, loop, -1, &worker_pool_class)) ||
                    object_test(L, loop, -1, &queue_class));
  if (UNLIKELY(!is_worker))
    return complain(L, "bad argument to '%s' (worker expected, got %s; call it with a colon)",
                    place, 1);
  lua_replace(L, 1);
  if (lua_isfunction(L, 2) && pool) {
    job_send_function(L, loop, pool, place != BACK);
    return 1;
  }
  if (lua_isfunction(L, 2))
    local_job_new(L, loop, 2, false);
  else if (!job_promise_test(L, loop, 2))
    return complain(L, "bad argument #1 to '%s' (function or job expected, got %s)", place, 2);
  job_take_arguments(L, 2);
  if (pool)
    job_send_local(L, loop, pool, place != BACK);
  else
    give_to_queue(L, loop, place);
  lua_settop(L, 2);
  return 1;
}

static int work(lua_State *L, Loop *loop) { return give(L, loop, BACK); }
static int at_next_step(lua_State *L, Loop *loop) { return give(L, loop, FRONT); }
static int asap(lua_State *L, Loop *loop) { return give(L, loop, AT_HAND); }

/* Jobs */

static JobPromise *check_job(lua_State *L, const Loop *loop) {
  JobPromise *job = job_promise_test(L, loop, 1);
  if (!job) luaL_typeerror(L, 1, "job");
  return job;
}

/* Takes the function, and whether it recurs. */
static int new_job(lua_State *L, Loop *loop) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  local_job_new(L, loop, 1, lua_toboolean(L, 2));
  lua_settop(L, 1);
  return 1;
}

static int perform(lua_State *L, Loop *loop) {
  check_job(L, loop);
  lua_settop(L, 1);
  job_begin(L, loop, 1);
  return 1;
}

static int state(lua_State *L, Loop *loop) {
  const JobPromise *job = check_job(L, loop);
  if (promise_pending(&job->promise)) {
    bool busy = job->job ? job->job->busy : !job_can_begin(job);
    lua_pushstring(L, busy ? "busy" : "pending");
    return 1;
  }
  promise_push_first(L, &job->promise, 1);
  bool cancelled = promise_state(&job->promise) == REJECTED && error_is_cancellation(L, loop, -1);
  lua_pushstring(L, cancelled ? "cancelled" : "performed");
  return 1;
}

static int recurs(lua_State *L, Loop *loop) {
  check_job(L, loop);
  lua_pushboolean(L, job_recurs(L, 1));
  return 1;
}

/* Takes the metatable for jobs, and returns the one that is in use. */
static int set_metatable(lua_State *L, Loop *loop) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 1);
  promise_set_disguise(L, loop);
  return 1;
}

INTERNAL const Function worker_functions[] = {{"worker_work", work, MUTATES},
                                              {"worker_at_next_step", at_next_step, MUTATES},
                                              {"worker_asap", asap, MUTATES},
                                              {"job", new_job, READS},
                                              {"job_perform", perform, MUTATES},
                                              {"job_state", state, READS},
                                              {"job_recurs", recurs, ALWAYS},
                                              {"job_metatable", set_metatable, READS},
                                              {0}};
