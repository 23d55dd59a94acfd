/* While a queue has jobs it has one task, its *run*, which takes the first and performs it. A
 * worker thread starts the runs of its run loop's queue itself, in between the pool's jobs. */
#include "worker/pool/worker_pool.h"

/* Its user values. JOBS has them at the keys from `first` to `last`, and so has ORDERS in a
 * worker's queue. GIVEN is the weak set of jobs that it may not have seen succeed. CURRENT is the
 * job of its run. PAUSE is what a run calls first; without it, that waits for the next turn. */
enum { JOBS = NEW_JOBS + 1, ORDERS, GIVEN, CURRENT, PAUSE, USER_VALUES = PAUSE };

struct Queue {
  Promise listener; /* only there to own the waiter */
  Waiter run;       /* `on` is the task, or NULL */
  Deferred retry;   /* of starting the next run, if memory ran out for that */
  int anchor;       /* while there is a run or a retry */
  lua_Integer first, last;
  bool pauses, closed;
};

bool queue_is_closed(const Queue *queue) { return queue->closed; }
static bool is_empty(const Queue *queue) { return queue->first > queue->last; }

static bool is_workers_own(const Loop *loop, const Queue *queue) {
  return worker_of_loop(loop) && worker_of_loop(loop)->queue == queue;
}

/* Runs */

static void drop_first(lua_State *L, const Loop *loop, Queue *queue, int index) {
  for (int list = JOBS; list <= (is_workers_own(loop, queue) ? ORDERS : JOBS); list++) {
    lua_getiuservalue(L, index, list);
    lua_pushnil(L);
    lua_rawseti(L, -2, queue->first);
    lua_pop(L, 1);
  }
  queue->first++;
  if (is_empty(queue)) queue->first = 1, queue->last = 0;
}

/* Drops the jobs at the front that have ended or gone to a pool. Pushes the next, if there is one.
 */
static JobPromise *push_first(lua_State *L, const Loop *loop, Queue *queue, int index) {
  for (; !is_empty(queue); drop_first(L, loop, queue, index)) {
    lua_getiuservalue(L, index, JOBS);
    lua_rawgeti(L, -1, queue->first);
    JobPromise *job = lua_touserdata(L, -1);
    if (job_is_local(job)) return job;
    lua_pop(L, 2);
  }
  return NULL;
}

/* The arguments are the loop and the queue. A job stays in the queue until nothing can fail for
 * want of memory. A recurring job that is in somebody else's run comes back after that. */
static int perform_first(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  Loop *loop = lua_touserdata(L, 1);
  Queue *queue = lua_touserdata(L, 2);
  for (JobPromise *job; (job = push_first(L, loop, queue, 2)); lua_settop(L, 2)) {
    int index = lua_gettop(L);
    promise_pin(L, loop, &job->promise, index);
    context_pass_on(L, loop, index, task_current(loop));
    job_return_to(L, index, 2);
    drop_first(L, loop, queue, 2);
    if (!job_can_begin(job)) continue;
    user_value_copy(L, 2, CURRENT, index);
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
  anchor_reserve(L, loop);
  Task *task = task_create(L, loop, NO_SPAWNER, 2);
  promise_share(task_promise(task));
  if (!queue->anchor) queue->anchor = anchor_new(L, loop, index);
  promise_join(L, loop, task_promise(task), &queue->run);
  return task;
}

static void schedule(lua_State *L, Loop *loop, Queue *queue, int index) {
  if (queue->run.on || !loop_is_open(loop)) return;
  if (is_workers_own(loop, queue)) {
    worker_end_idle_wait(L, worker_of_loop(loop));
    return;
  }
  Task *task = queue_push_run(L, loop, index);
  if (queue->pauses)
    task_queue(loop, task);
  else
    task_queue_next_turn(loop, task);
  lua_pop(L, 1);
}

/* If memory runs out here, this is still deferred work, and so is tried again. */
static void start_next(lua_State *L, Loop *loop, Deferred *retry) {
  Queue *queue = CONTAINER_OF(retry, Queue, retry);
  deferred_add(loop, retry);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  anchor_push(L, queue->anchor);
  int index = lua_gettop(L);
  if (!is_empty(queue)) schedule(L, loop, queue, index);
  lua_settop(L, index - 1);
  deferred_remove(loop, retry);
  if (queue->run.on) return;
  anchor_drop(L, loop, queue->anchor);
  queue->anchor = 0;
}

/* If the job has been cancelled, nobody else hears of a failure of its clean-up. */
static void run_ended(lua_State *L, Loop *loop, Waiter *run) {
  Queue *queue = CONTAINER_OF(run, Queue, run);
  anchor_push(L, queue->anchor);
  int index = lua_gettop(L);
  if (promise_state(run->on) == REJECTED) {
    push_first(L, loop, queue, index); /* jobs that were cancelled along with it need no next run */
  } else if (lua_getiuservalue(L, index, CURRENT) != LUA_TNIL && !job_recurs(L, index + 1)) {
    lua_getiuservalue(L, index, GIVEN);
    lua_pushvalue(L, index + 1);
    lua_pushnil(L);
    lua_rawset(L, -3);
  }
  lua_pushnil(L);
  lua_setiuservalue(L, index, CURRENT);
  lua_settop(L, index - 1);
  run->on = NULL;
  start_next(L, loop, &queue->retry);
}

void queue_fail_current(lua_State *L, Loop *loop, int index, int error) {
  if (lua_getiuservalue(L, index, CURRENT) == LUA_TNIL) return;
  lua_pushvalue(L, error);
  promise_reject(L, loop, lua_touserdata(L, -2));
}

/* Jobs */

void queue_accept(lua_State *L, Loop *loop, int index, int job) {
  if (job_is_local(lua_touserdata(L, job))) context_capture(L, loop, job);
  lua_getiuservalue(L, index, GIVEN);
  lua_pushvalue(L, job);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

/* A job is pinned while it waits, so that it is listed with all that is pending. */
void queue_add(lua_State *L, Loop *loop, int index, int job, bool front) {
  Queue *queue = lua_touserdata(L, index);
  JobPromise *local = lua_touserdata(L, job);
  if (!job_is_local(local)) return;
  schedule(L, loop, queue, index);
  anchor_reserve(L, loop);
  lua_Integer place = front && !is_empty(queue) ? queue->first - 1 : queue->last + 1;
  if (is_workers_own(loop, queue)) {
    lua_getiuservalue(L, index, ORDERS);
    lua_pushinteger(L, worker_pool_next_order(worker_of_loop(loop)->pool, front));
    lua_rawseti(L, -2, place);
    lua_pop(L, 1);
  }
  lua_getiuservalue(L, index, JOBS);
  lua_pushvalue(L, job);
  lua_rawseti(L, -2, place);
  lua_pop(L, 1);
  *(place < queue->first ? &queue->first : &queue->last) = place;
  promise_pin(L, loop, &local->promise, job);
  local->queued = true;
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

/* Lists the jobs that are pending or have failed, but none whose giving ran out of memory. */
static int list_unfinished(lua_State *L, Loop *loop) {
  object_check(L, loop, 1, &queue_class);
  lua_newtable(L);
  lua_Integer count = 0;
  lua_getiuservalue(L, 1, GIVEN);
  for (lua_pushnil(L); lua_next(L, -2);) {
    lua_copy(L, -2, -1);
    const JobPromise *job = lua_touserdata(L, -1);
    if (promise_state(&job->promise) == FULFILLED || (job_is_local(job) && !job->queued))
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
const Class queue_class = {.name = "worker", .methods = methods};

/* Takes its PAUSE, or nil. */
static int new_queue(lua_State *L, Loop *loop) {
  static const Kind listening = {.name = "worker", .on_input = run_ended};
  lua_settop(L, 1);
  Queue *queue = object_new(L, loop, &queue_class, sizeof *queue, USER_VALUES);
  queue->listener = (Promise){.kind = &listening};
  queue->run.owner = &queue->listener;
  queue->retry.run = start_next;
  queue->first = 1;
  queue->pauses = !lua_isnil(L, 1);
  user_value_copy(L, 2, PAUSE, 1);
  for (int value = JOBS; value <= GIVEN; value++) {
    table_push_new(L, value == GIVEN ? "k" : NULL);
    lua_setiuservalue(L, 2, value);
  }
  return 1;
}

INTERNAL const Function queue_functions[] = {{"job_queue", new_queue, READS}, {0}};
