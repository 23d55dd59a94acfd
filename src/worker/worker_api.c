/* The methods that every kind of worker has, and those of jobs. */
#include "worker/pool/worker_pool.h"

void worker_refuse(lua_State *L) {
  error_push(L, "closed", "the worker is closed");
  lua_error(L);
  UNREACHABLE();
}

/* Giving work. A worker is a table, whose first item is its pool or its queue. */

typedef enum Place { BACK, FRONT, HERE } Place;

static const char *const method_names[] = {"work", "at_next_step", "asap"};

static int complain(lua_State *L, const char *format, Place place, int argument) {
  const char *type = luaL_typename(L, argument);
  trace_push_where(L);
  lua_pushfstring(L, format, method_names[place], type);
  lua_concat(L, 2);
  return lua_error(L);
}

/* Takes a job, a method and the arguments of that. If it fails, so does a job that nobody has. */
static int give_late(lua_State *L, Loop *loop) {
  JobPromise *job = lua_touserdata(L, 1);
  LoopFunction *method = (LoopFunction *)(uintptr_t)lua_tointeger(L, 2);
  if (loop_pcall(L, loop, method, lua_gettop(L) - 2, 0) == LUA_OK) return 0;
  if (!job_can_begin(job) || job->queued) return lua_error(L);
  promise_pin(L, loop, &job->promise, 1);
  promise_reject(L, loop, &job->promise);
  return 0;
}

/* A finaliser gets its job at once. Only the giving is put off, as any call that MUTATES is. */
static int put_off_giving(lua_State *L, Loop *loop, LoopFunction *method) {
  if (lua_isfunction(L, 2)) local_job_new(L, loop, 2, false);
  lua_pushvalue(L, 2);
  loop_push_function(L, loop, give_late, MUTATES, 0);
  lua_pushvalue(L, 2);
  lua_pushinteger(L, (lua_Integer)(uintptr_t)method);
  lua_rotate(L, 1, 4);
  lua_call(L, lua_gettop(L) - 2, 0);
  return 1;
}

static void give_to_queue(lua_State *L, Loop *loop, Place place) {
  queue_accept(L, loop, 1, 2);
  if (place != HERE) {
    queue_add(L, loop, 1, 2, place == FRONT);
  } else if (job_is_local(lua_touserdata(L, 2))) {
    job_return_to(L, 2, 1);
    job_begin(L, loop, 2);
  }
}

static int give(lua_State *L, Loop *loop, Place place, LoopFunction *method) {
  WorkerPool **pool = NULL;
  Queue *queue = NULL;
  if (lua_istable(L, 1) && lua_rawgeti(L, 1, 1) == LUA_TUSERDATA &&
      !(pool = object_test(L, loop, -1, &worker_pool_class)))
    queue = object_test(L, loop, -1, &queue_class);
  if (UNLIKELY(!pool && !queue))
    return complain(L, "bad argument to '%s' (worker expected, got %s; call it with a colon)",
                    place, 1);
  bool in_finaliser = loop_in_finaliser(L, loop);
  if (!in_finaliser) lua_copy(L, -1, 1);
  lua_pop(L, 1);
  bool is_function = lua_isfunction(L, 2);
  if (!is_function && !job_promise_test(L, loop, 2))
    return complain(L, "bad argument #1 to '%s' (function or job expected, got %s)", place, 2);
  if (queue) loop_check_open(L, loop);
  if (pool ? !*pool || (*pool)->closing : queue_is_closed(queue)) worker_refuse(L);
  if (UNLIKELY(in_finaliser)) return put_off_giving(L, loop, method);

  if (is_function && queue) local_job_new(L, loop, 2, false);
  if (!is_function || queue) job_take_arguments(L, 2);
  if (queue)
    give_to_queue(L, loop, place);
  else if (is_function || job_can_begin(lua_touserdata(L, 2)))
    job_send(L, loop, *pool, place != BACK);
  else
    return 1;
  if (UNLIKELY(lua_getiuservalue(L, 1, NEW_JOBS) == LUA_TTABLE)) {
    lua_pushvalue(L, -2);
    lua_pushinteger(L, (lua_Integer)loop_next_id(loop));
    lua_rawset(L, -3);
  }
  lua_pop(L, 1);
  return 1;
}

/* Takes a queue or a pool's object, and its NEW_JOBS. */
static int record_jobs(lua_State *L, Loop *loop) {
  if (!object_test(L, loop, 1, &worker_pool_class)) object_check(L, loop, 1, &queue_class);
  lua_settop(L, 2);
  lua_setiuservalue(L, 1, NEW_JOBS);
  return 0;
}

static int work(lua_State *L, Loop *loop) { return give(L, loop, BACK, work); }
static int at_next_step(lua_State *L, Loop *loop) { return give(L, loop, FRONT, at_next_step); }
static int asap(lua_State *L, Loop *loop) { return give(L, loop, HERE, asap); }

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
  job_begin(L, loop, 1);
  return 0;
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

INTERNAL const Function worker_functions[] = {{"worker_work", work, READS},
                                              {"worker_at_next_step", at_next_step, READS},
                                              {"worker_asap", asap, READS},
                                              {"worker_record_jobs", record_jobs, MUTATES},
                                              {"job", new_job, READS},
                                              {"job_perform", perform, MUTATES},
                                              {"job_state", state, READS},
                                              {"job_recurs", recurs, ALWAYS},
                                              {"job_metatable", set_metatable, READS},
                                              {0}};
