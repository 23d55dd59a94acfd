/* A job on its owner's side: its promise, its way into the queue, and its outcome's way back. */
#include "worker/crew.h"

#include "scheduler/census.h"
#include "scheduler/error.h"
#include "scheduler/liveness.h"
#include "scheduler/trace.h"

#include <stdlib.h>

void job_free(Job *job) {
  message_free(job->message);
  free(job);
}

void job_withdraw(lua_State *L, Loop *loop, Promise *promise) {
  (void)L, (void)loop;
  JobPromise *owner = (JobPromise *)promise;
  Job *job = owner->job;
  Crew *crew = owner->crew;
  if (!link_in_use(&owner->link)) return;
  list_remove(&crew->unfinished, &owner->link);
  if (RARELY(crew->closing) && !crew->members && crew->loop) crew_review_soon(crew);
  if (!job) return;
  owner->job = NULL;
  job->promise = NULL;
  mutex_lock(&crew->mutex);
  bool queued = !job->taken;
  job->cancelled = true;
  if (queued) list_remove(&crew->queue, &job->mail.link);
  if (job->performer && job->performer->running == job && crew->loop)
    crew_stop_member(crew, job->performer);
  mutex_unlock(&crew->mutex);
  if (queued) job_free(job);
}

static const Kind job_kind = {.name = "job", .settled = job_withdraw};

static int unpack_outcome(lua_State *L) {
  Loop *loop = lua_touserdata(L, 1);
  const Job *job = lua_touserdata(L, 2);
  if (!job->message) {
    error_push(L, loop, "closed", "the worker was lost while it had this job");
    return lua_error(L);
  }
  int count = message_unpack(L, loop, job->message, 0, 0);
  if (!job->failed) return count;
  lua_pushliteral(L, "on a worker, ");
  lua_insert(L, -2);
  if (lua_rawlen(L, -1) > 0) {
    lua_concat(L, 2);
    trace_set(L, loop, 3, lua_gettop(L) - 1);
  } else {
    lua_pop(L, 2);
  }
  return lua_error(L);
}

static void deliver(Loop *loop, Mail *mail) {
  Job *job = OWNER_OF(mail, Job, mail);
  JobPromise *owner = loop ? job->promise : NULL;
  if (!owner) {
    job_free(job);
    return;
  }
  lua_State *L = loop->co;
  owner->job = NULL;
  promise_push(L, &owner->promise);
  int index = lua_gettop(L);
  lua_pushcfunction(L, unpack_outcome);
  lua_pushlightuserdata(L, loop);
  lua_pushlightuserdata(L, job);
  lua_pushvalue(L, index);
  int status = lua_pcall(L, 3, LUA_MULTRET, 0);
  job_free(job);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  promise_settle(L, loop, &owner->promise, index, status == LUA_OK ? FULFILLED : REJECTED,
                 lua_gettop(L) - index);
  lua_settop(L, index - 1);
}

static void enqueue(Crew *crew, Job *job, bool front) {
  job->ticket = crew_ticket(crew, front);
  mutex_lock(&crew->mutex);
  if (front)
    list_prepend(&crew->queue, &job->mail.link);
  else
    list_append(&crew->queue, &job->mail.link);
  crew_wake_one(crew);
  mutex_unlock(&crew->mutex);
  if (!atomic_load_explicit(&crew->stirred, memory_order_relaxed)) crew->stirred = true;
}

/* The function is at `first`, and its arguments follow. */
static Promise *submit(lua_State *L, Loop *loop, int first, bool front, bool recurring) {
  Crew *crew = crew_check(L, loop);
  check_callable(L, first);
  Packing packing = {.first = first,
                     .count = lua_gettop(L) - first + 1,
                     .job = true,
                     .noun = "argument %d",
                     .head = sizeof(Job)};
  JobPromise *owner = promise_new(L, loop, &job_kind, sizeof *owner, 1);
  *owner = (JobPromise){.promise = owner->promise, .crew = crew};
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, 1);
  anchors_reserve(L, loop);
  Message *message = message_pack(L, loop, packing);
  Job *job = (Job *)(void *)message - 1;
  if (!*(Crew **)lua_touserdata(L, 1) || crew->closing) { /* finalisers may have run */
    message_free(message);
    free(job);
    error_push(L, loop, "closed", "the worker is closed");
    lua_error(L);
    UNREACHABLE();
  }
  *job =
      (Job){.mail.deliver = deliver, .recurring = recurring, .message = message, .promise = owner};
  owner->job = job;
  owner->promise.flags |= UNDER_WAY;
  promise_pin(L, loop, &owner->promise, -1);
  list_append(&crew->unfinished, &owner->link);
  enqueue(crew, job, front);
  loop->reactor.mail_is_near = true;
  if (RARELY(!crew->members)) crew_review(L, loop, crew);
  return &owner->promise;
}

/* Takes whether it goes to the front, whether it recurs, the function and its arguments. */
int job_submit(lua_State *L) {
  submit(L, loop_enter(L), 4, lua_toboolean(L, 2), lua_toboolean(L, 3));
  return 1;
}

/* Takes a function and its arguments, and returns their promise disguised as a job. */
int job_work(lua_State *L) {
  Loop *loop = loop_enter(L);
  if (!loop->disguise) return luaL_error(L, "evloop.worker has not been loaded");
  submit(L, loop, 2, false, false)->flags |= DISGUISED;
  loop_push(L, loop, KEPT_DISGUISE);
  lua_setmetatable(L, -2);
  return 1;
}

/* Takes the metatable for disguised promises, and returns the one that is in use. */
int job_disguise(lua_State *L) {
  Loop *loop = loop_enter(L);
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 1);
  if (!loop->disguise) {
    loop->disguise = lua_topointer(L, 1);
    loop_keep(L, loop, KEPT_DISGUISE);
  }
  loop_push(L, loop, KEPT_DISGUISE);
  return 1;
}

/* Lists the promises of the jobs that are pending, or have failed unobserved. */
int job_list_unfinished(lua_State *L) {
  Loop *loop = loop_enter(L);
  lua_newtable(L);
  const Crew *crew = crew_check(L, loop);
  lua_Integer count = 0;
  loop_push(L, loop, KEPT_UNOBSERVED);
  for (lua_pushnil(L); lua_next(L, -2);) {
    lua_copy(L, -2, -1);
    const JobPromise *owner = lua_touserdata(L, -1);
    if (owner->promise.kind == &job_kind && owner->crew == crew)
      lua_rawseti(L, -4, ++count);
    else
      lua_pop(L, 1);
  }
  lua_pop(L, 1);
  LIST_EACH(link, crew->unfinished) {
    promise_push(L, &OWNER_OF(link, JobPromise, link)->promise);
    lua_rawseti(L, -2, ++count);
  }
  census_sort(L);
  return 1;
}

int job_is_busy(lua_State *L) {
  const JobPromise *owner = (JobPromise *)promise_check(L, loop_enter(L), 1);
  lua_pushboolean(L, owner->promise.kind == &job_kind && owner->job && owner->job->busy);
  return 1;
}
