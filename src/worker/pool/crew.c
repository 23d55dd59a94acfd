/* A crew's life, on its owner's side: starting and replacing members, stopping them, closing. */
#include "worker/pool/crew.h"

#include "platform/errors.h"

#include <stdlib.h>

#define NAG_INTERVAL (5 * MILLISECOND)
#define SLOW_NAG_INTERVAL (50 * MILLISECOND)

void crew_release(Crew *crew) {
  if (--crew->references > 0) return;
  message_free(crew->environment);
  message_free(crew->init);
  code_release(crew->code);
  inbox_release(crew->inbox);
  condition_destroy(&crew->member_ended);
  mutex_destroy(&crew->mutex);
  free(crew);
}

static void review_in(Crew *crew, Nanos delay) {
  Nanos deadline = loop_deadline(crew->loop, delay);
  if (timer_running(&crew->timer) && crew->timer.deadline <= deadline) return;
  timer_stop(loop_reactor(crew->loop), &crew->timer);
  crew->timer.deadline = deadline;
  timer_start(loop_reactor(crew->loop), &crew->timer);
}

void crew_review_soon(Crew *crew) { review_in(crew, 0); }

/* Stopping. The mutex is held for these. */

void crew_stop_member(Crew *crew, Member *member) {
  if (member->stop_since != NEVER) return;
  member->stop_since = clock_now();
  member->must_stop = true;
  member_ring(member);
  review_in(crew, NAG_INTERVAL);
}

static void give_up(Crew *crew, Member *member) {
  member->given_up = true;
  list_remove(&crew->members, &member->link);
  member_lose_recurring(member);
  thread_detach(member->thread);
}

/* Signals the members that have to stop. One that is stuck in a C call has the hook waiting for it;
 * it is left to itself if the crew can do without it. Returns when to do this again, or NEVER. */
static Nanos nag(Crew *crew) {
  Nanos delay = NEVER;
  for (Link *link = crew->members, *next; link; link = next) {
    next = list_after(crew->members, link);
    Member *member = member_of(link);
    if (member->stop_since == NEVER || member->ended) continue;
    if (member->interrupt) interrupt_send(member->interrupt, false);
    bool overdue = clock_now() >= member->stop_since + STOP_TIMEOUT;
    if (overdue) member_ring(member);
    if (!overdue)
      delay = NAG_INTERVAL;
    else if (HAS_THREADS && (crew->killed || crew->is_pool))
      give_up(crew, member);
    else if (delay == NEVER)
      delay = SLOW_NAG_INTERVAL;
  }
  return delay;
}

static void tell_to_end(Crew *crew, bool kill) {
  mutex_lock(&crew->mutex);
  crew->closing = true;
  crew->stirred = true;
  crew->killed |= kill;
  LIST_EACH(link, crew->members) {
    if (kill) crew_stop_member(crew, member_of(link));
    member_ring(member_of(link));
  }
  mutex_unlock(&crew->mutex);
}

/* Members that have ended */

/* Returns how many are left. `failure` gets the reason of one that could not even start. */
static int bury_ended(Crew *crew, char failure[DESCRIPTION_SIZE]) {
  List ended = NULL;
  int left = 0;
  mutex_lock(&crew->mutex);
  for (Link *link = crew->members, *next; link; link = next) {
    next = list_after(crew->members, link);
    left += !member_of(link)->ended;
    if (!member_of(link)->ended) continue;
    list_remove(&crew->members, link);
    list_append(&ended, link);
  }
  mutex_unlock(&crew->mutex);
  for (Link *link; (link = list_pop(&ended));) {
    Member *member = member_of(link);
    thread_join(member->thread);
    if (!member->ready) snprintf(failure, DESCRIPTION_SIZE, "%s", member->failure);
    free(member);
  }
  return left;
}

static void let_go(Loop *loop, Crew *crew) {
  timer_stop(loop_reactor(loop), &crew->timer);
  handle_remove(loop, &crew->handle);
  crew->loop = NULL;
}

/* Pops an error. A job that a member has taken comes back by itself. A finaliser may start a new
 * member meanwhile, and the queue is then that one's. */
static void reject_queued(lua_State *L, Loop *loop, Crew *crew) {
  while (!crew->members && crew->queue) {
    lua_pushvalue(L, -1);
    promise_reject(L, loop, job_promise(CONTAINER_OF(crew->queue, Job, completion.link)));
  }
  lua_pop(L, 1);
}

/* Replaces the members that are gone, unless one could not start: the next would fare no better.
 * The caller holds the crew. */
static void review(lua_State *L, Loop *loop, Crew *crew) {
  char failure[DESCRIPTION_SIZE] = "";
  int left = bury_ended(crew, failure);
  mutex_lock(&crew->mutex);
  backlog_gather(crew);
  bool needed = !crew->closing || (!crew->killed && crew->queue);
  mutex_unlock(&crew->mutex);
  for (; needed && !*failure && left < crew->size; left++) {
    int error = member_start(crew);
    if (error) snprintf(failure, sizeof failure, "%s", errno_text(error));
    if (error) break;
  }
  if (left > 0) return;
  if (crew->queue) {
    error_push(L, "closed", "the worker could not start: %s", failure);
    reject_queued(L, loop, crew);
  }
  /* The last outcomes may still be in the mail. */
  if (!crew->closing || !crew->loop || crew->members || crew->unfinished) return;
  let_go(loop, crew);
  while (crew->closers)
    promise_fulfil(L, loop, &CONTAINER_OF(crew->closers, Closer, link)->promise, 0);
  crew->references--;
}

/* Finalisers may end the crew and collect its object. */
void crew_review(lua_State *L, Loop *loop, Crew *crew) {
  crew->references++;
  review(L, loop, crew);
  crew_release(crew);
}

static void on_notice(Loop *loop, Completion *completion) {
  Crew *crew = CONTAINER_OF(completion, Crew, notice);
  if (loop && crew->loop) {
    mutex_lock(&crew->mutex);
    crew->notice_in_mail = false;
    mutex_unlock(&crew->mutex);
    review(loop_state(loop), loop, crew);
  }
  crew_release(crew);
}

/* Without threads, nothing else steps a member whose jobs nobody waits for. */
static void step_unattended(Crew *crew) {
  LIST_EACH(link, crew->members) {
    if (crew->collected || member_of(link)->stop_since != NEVER) member_step(member_of(link));
  }
  if (crew->collected) review_in(crew, NAG_INTERVAL);
}

static void on_timer(Loop *loop, Timer *timer) {
  Crew *crew = CONTAINER_OF(timer, Crew, timer);
  if (!HAS_THREADS) step_unattended(crew);
  mutex_lock(&crew->mutex);
  Nanos delay = nag(crew);
  mutex_unlock(&crew->mutex);
  if (delay != NEVER) review_in(crew, delay);
  crew_review(loop_state(loop), loop, crew);
}

/* The handle */

static bool describe(Handle *handle, char text[DESCRIPTION_SIZE]) {
  const Crew *crew = CONTAINER_OF(handle, Crew, handle);
  size_t jobs = 0;
  LIST_EACH(link, crew->unfinished) jobs++;
  snprintf(text, DESCRIPTION_SIZE, "of %d thread(s), with %zu job(s)", crew->size, jobs);
  return jobs > 0;
}

/* One round of waiting for a crew that has been killed. Returns false once it has no members. */
static bool press(Crew *crew, bool may_sleep) {
  char failure[DESCRIPTION_SIZE];
  if (!HAS_THREADS) {
    LIST_EACH(link, crew->members) {
      if (!member_of(link)->ended) member_end(member_of(link));
    }
  }
  if (bury_ended(crew, failure) == 0) return false;
  mutex_lock(&crew->mutex);
  if (nag(crew) != NEVER && may_sleep)
    condition_wait(&crew->member_ended, &crew->mutex, clock_now() + NAG_INTERVAL);
  mutex_unlock(&crew->mutex);
  return true;
}

static void kill_crew(lua_State *L, Loop *loop, Crew *crew) {
  tell_to_end(crew, true);
  while (crew->unfinished)
    promise_reject_cancelled(L, loop, &CONTAINER_OF(crew->unfinished, JobPromise, link)->promise);
}

static void abort_crew(lua_State *L, Loop *loop, Handle *handle) {
  Crew *crew = CONTAINER_OF(handle, Crew, handle);
  crew->references++;
  kill_crew(L, loop, crew);
  while (press(crew, true)) continue;
  review(L, loop, crew);
  crew_release(crew);
}

static void cut_short(Loop *loop, Crew *crew) {
  size_t missed = 0;
  tell_to_end(crew, true);
  while (crew->unfinished) {
    JobPromise *promise = CONTAINER_OF(crew->unfinished, JobPromise, link);
    missed += !promise_is_weak(&promise->promise);
    job_withdraw(NULL, loop, &promise->promise);
  }
  if (missed)
    fprintf(stderr, "evloop: %zu job(s) cut short as the state closed; await them\n", missed);
}

static const HandleKind crew_kind;

/* NULL if this entry of the loop's handles is something else. */
static Crew *crew_at(Handle *handle) {
  return handle->kind == &crew_kind ? CONTAINER_OF(handle, Crew, handle) : NULL;
}

/* Lets go of each crew that has ended, and returns whether any is left. */
static bool press_all(Loop *loop) {
  bool left = false;
  for (Handle *handle = handle_next(loop, NULL), *next; handle; handle = next) {
    next = handle_next(loop, handle);
    Crew *crew = crew_at(handle);
    if (crew && press(crew, !left)) {
      left = true;
    } else if (crew) {
      let_go(loop, crew);
      crew_release(crew);
    }
  }
  return left;
}

/* The first crew takes all the others with it, so that those that are stuck share one wait. */
static void abandon(Loop *loop, Handle *handle) {
  if (loop_forked(loop)) {
    let_go(loop, CONTAINER_OF(handle, Crew, handle));
    return;
  }
  for (Handle *other = NULL; (other = handle_next(loop, other));)
    if (crew_at(other)) cut_short(loop, crew_at(other));
  while (press_all(loop)) continue;
}

static const HandleKind crew_kind = {
    .name = "worker", .describe = describe, .abort = abort_crew, .abandon = abandon};

/* Beginning and ending */

void crew_init(Crew *crew, Loop *loop, int size, bool is_pool) {
  crew->references = 1;
  crew->inbox = inbox_retain(loop_reactor(loop)->inbox);
  crew->interrupts = !loop_driver(loop)->forbidden.signals;
  crew->forks = library_forks;
  crew->serial = loop_next_id(loop);
  crew->notice.deliver = on_notice;
  crew->timer.fire = on_timer;
  crew->size = size;
  crew->is_pool = is_pool;
  mutex_init(&crew->mutex);
  condition_init(&crew->member_ended);
}

void crew_start(lua_State *L, Loop *loop, Crew *crew) {
  crew->references++;
  crew->loop = loop;
  handle_add(loop, &crew->handle, &crew_kind);
  crew_review(L, loop, crew);
}

void crew_end(lua_State *L, Loop *loop, Crew *crew, bool kill) {
  crew->references++;
  if (kill)
    kill_crew(L, loop, crew);
  else
    tell_to_end(crew, false);
  review(L, loop, crew);
  crew_release(crew);
}

void crew_disown(Crew *crew) {
  crew->collected = true;
  if (crew->loop) tell_to_end(crew, false);
  if (crew->loop && (!HAS_THREADS || !crew->members)) crew_review_soon(crew);
  crew_release(crew);
}
