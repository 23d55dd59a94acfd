#include "worker/job/queue.h"

#include "worker/pool/worker_pool.h"
#include "worker/worker_api.h"

/* Its user values. JOBS has them at the keys from `first` to `last`, and so has ORDERS in a
 * worker's queue. GIVEN is the weak set of jobs that it may not have seen succeed. CURRENT is the
 * job of its run. PAUSE is what a run calls first; without it, that waits for the next turn. */
enum { JOBS = 1, ORDERS, GIVEN, CURRENT, PAUSE, USER_VALUES = PAUSE };

struct Queue {
  Promise listener; /* only there to own the waiter */
  Waiter run;       /* `on` is the task, or NULL */
  int anchor;       /* while there is a run */
  lua_Integer first, last;
  bool pauses, closed;
};

static bool is_empty(const Queue *queue) { return queue->first > queue->last; }

static bool is_workers_own(const Loop *loop, const Queue *queue) {
  return worker_of_loop(loop) && worker_of_loop(loop)->queue == queue;
}

static void note_given(lua_State *L, int queue, int job, bool given) {
  lua_getiuservalue(L, queue, GIVEN);
  lua_pushvalue(L, job);
  if (given)
    lua_pushboolean(L, true);
  else
    lua_pushnil(L);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

/* Runs */

/* Pops a value into a place of JOBS or ORDERS. */
static void put(lua_State *L, int queue, int list, lua_Integer place) {
  lua_getiuservalue(L, queue, list);
  lua_insert(L, -2);
  lua_rawseti(L, -2, place);
  lua_pop(L, 1);
}

static JobPromise *take_first(lua_State *L, const Loop *loop, Queue *queue, int index) {
  lua_getiuservalue(L, index, JOBS);
  lua_rawgeti(L, -1, queue->first);
  lua_pushnil(L);
  lua_rawseti(L, -3, queue->first);
  lua_replace(L, -2);
  if (is_workers_own(loop, queue)) {
    lua_pushnil(L);
    put(L, index, ORDERS, queue->first);
  }
  queue->first++;
  if (is_empty(queue)) queue->first = 1, queue->last = 0;
  return lua_touserdata(L, -1);
}

/* The arguments are the loop and the queue. A recurring job that is in somebody else's run comes
 * back after that, so the queue neither waits for it nor polls it. */
static int perform_first(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  Loop *loop = lua_touserdata(L, 1);
  Queue *queue = lua_touserdata(L, 2);
  for (; !is_empty(queue); lua_settop(L, 2)) {
    const JobPromise *job = take_first(L, loop, queue, 2);
    if (job_is_local(job)) job_return_to(L, 3, 2);
    if (!job_can_begin(job)) continue;
    lua_pushvalue(L, 3);
    lua_setiuservalue(L, 2, CURRENT);
    return job_perform_in_task(L, loop);
  }
  return 0;
}

static int run_body(lua_State *L) {
  if (((const Queue *)lua_touserdata(L, 2))->pauses) {
    lua_getiuservalue(L, 2, PAUSE);
    lua_callk(L, 0, 0, 0, perform_first);
  }
  return perform_first(L, LUA_OK, 0);
}

Task *queue_push_run(lua_State *L, Loop *loop, int index) {
  Queue *queue = lua_touserdata(L, index);
  lua_pushcfunction(L, run_body);
  lua_pushlightuserdata(L, loop);
  lua_pushvalue(L, index);
  Task *task = task_create(L, loop, NO_SPAWNER, 2);
  if (UNLIKELY(queue->run.on)) {
    promise_reject_cancelled(L, loop, task_promise(task));
    return NULL;
  }
  promise_share(task_promise(task));
  if (!queue->anchor) queue->anchor = anchor_new(L, loop, index);
  promise_join(L, loop, task_promise(task), &queue->run);
  return task;
}

static void schedule(lua_State *L, Loop *loop, Queue *queue, int index) {
  if (queue->run.on || is_empty(queue) || !loop_is_open(loop)) return;
  if (is_workers_own(loop, queue)) {
    worker_end_idle_wait(L, worker_of_loop(loop));
    return;
  }
  Task *task = queue_push_run(L, loop, index);
  if (task && queue->pauses)
    task_queue(loop, task);
  else if (task)
    task_queue_next_turn(loop, task);
  lua_pop(L, 1);
}

/* Or a run that is cancelled along with all the jobs would always have a successor. */
static void drop_ended_jobs(lua_State *L, const Loop *loop, Queue *queue, int index) {
  lua_getiuservalue(L, index, JOBS);
  while (lua_rawgeti(L, -1, queue->first) != LUA_TNIL && !job_is_local(lua_touserdata(L, -1))) {
    take_first(L, loop, queue, index);
    lua_pop(L, 2);
  }
  lua_pop(L, 2);
}

/* If the job has been cancelled, nobody else hears of a failure of its clean-up. */
static void run_ended(lua_State *L, Loop *loop, Waiter *run) {
  Queue *queue = CONTAINER_OF(run, Queue, run);
  Promise *task = run->on;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  anchor_push(L, queue->anchor);
  int index = lua_gettop(L);
  anchor_drop(L, loop, queue->anchor);
  queue->anchor = 0;
  run->on = NULL;
  if (promise_state(task) == REJECTED) {
    drop_ended_jobs(L, loop, queue, index);
  } else if (lua_getiuservalue(L, index, CURRENT) != LUA_TNIL && !job_recurs(L, index + 1)) {
    note_given(L, index, index + 1, false);
  }
  lua_pushnil(L);
  lua_setiuservalue(L, index, CURRENT);
  schedule(L, loop, queue, index);
  lua_settop(L, index - 1);
}

void queue_fail_current(lua_State *L, Loop *loop, int index) {
  lua_getiuservalue(L, index, CURRENT);
  lua_insert(L, -2);
  int job = lua_gettop(L) - 1;
  if (!lua_isnil(L, job)) promise_settle(L, loop, lua_touserdata(L, job), REJECTED, 1);
  lua_settop(L, job - 1);
}

/* Jobs */

void queue_accept(lua_State *L, Loop *loop, int index, int job) {
  loop_check_open(L, loop);
  if (((const Queue *)lua_touserdata(L, index))->closed) worker_refuse(L);
  note_given(L, index, job, true);
}

/* A job is pinned while it waits, so that it is listed with all that is pending. */
void queue_add(lua_State *L, Loop *loop, int index, int job, bool front) {
  Queue *queue = lua_touserdata(L, index);
  JobPromise *local = lua_touserdata(L, job);
  if (!job_is_local(local)) return;
  lua_Integer place = front && !is_empty(queue) ? queue->first - 1 : queue->last + 1;
  if (is_workers_own(loop, queue)) {
    lua_pushinteger(L, worker_pool_next_order(worker_of_loop(loop)->pool, front));
    put(L, index, ORDERS, place);
  }
  lua_pushvalue(L, job);
  put(L, index, JOBS, place);
  *(place < queue->first ? &queue->first : &queue->last) = place;
  promise_pin(L, loop, &local->promise, job);
  schedule(L, loop, queue, index);
}

int64_t queue_first_order(lua_State *L, const Queue *queue, int anchor) {
  if (is_empty(queue) || queue->run.on) return NO_ORDER;
  anchor_push(L, anchor);
  lua_getiuservalue(L, -1, ORDERS);
  lua_rawgeti(L, -1, queue->first);
  int64_t order = lua_tointeger(L, -1);
  lua_pop(L, 3);
  return order;
}

/* Lua functions */

/* Lists the jobs that are pending or have failed. */
static int list_unfinished(lua_State *L, Loop *loop) {
  object_check(L, loop, 1, &queue_class);
  lua_newtable(L);
  lua_Integer count = 0;
  lua_getiuservalue(L, 1, GIVEN);
  for (lua_pushnil(L); lua_next(L, -2);) {
    lua_copy(L, -2, -1);
    if (promise_state(lua_touserdata(L, -1)) == FULFILLED)
      lua_pop(L, 1);
    else
      lua_rawseti(L, -4, ++count);
  }
  lua_pop(L, 1);
  promises_sort(L);
  return 1;
}

/* Returns the task of its run, or nothing. */
static int current_run(lua_State *L, Loop *loop) {
  const Queue *queue = object_check(L, loop, 1, &queue_class);
  if (queue->run.on) promise_push(L, queue->run.on);
  return queue->run.on != NULL;
}

static int close_queue(lua_State *L, Loop *loop) {
  ((Queue *)object_check(L, loop, 1, &queue_class))->closed = true;
  return 0;
}

static const Function methods[] = {{"unfinished", list_unfinished, READS},
                                   {"run", current_run, READS},
                                   {"close", close_queue, MUTATES},
                                   {0}};
const Class queue_class = {"worker", methods, NULL};

/* Takes its PAUSE, or nil. */
static int new_queue(lua_State *L, Loop *loop) {
  static const Kind listening = {.name = "worker", .on_input = run_ended};
  lua_settop(L, 1);
  Queue *queue = object_new(L, loop, &queue_class, sizeof *queue, USER_VALUES);
  queue->listener = (Promise){.kind = &listening};
  queue->run.owner = &queue->listener;
  queue->first = 1;
  queue->pauses = !lua_isnil(L, 1);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, 2, PAUSE);
  for (int value = JOBS; value <= GIVEN; value++) {
    table_push_new(L, value == GIVEN ? "k" : NULL);
    lua_setiuservalue(L, 2, value);
  }
  return 1;
}

INTERNAL const Function queue_functions[] = {{"job_queue", new_queue, READS}, {0}};
