/* A crew's life, on its owner's side: starting and replacing members, stopping them, closing. */
#include "worker/crew.h"

#include "platform/errors.h"
#include "scheduler/cancel.h"
#include "scheduler/class.h"
#include "scheduler/error.h"
#include "scheduler/options.h"

#include <stdlib.h>
#include <string.h>

#define MOST_MEMBERS 1024
#define NAG_INTERVAL (5 * MILLISECOND)
#define SLOW_NAG_INTERVAL (50 * MILLISECOND)

/* A promise of the crew's end. */
typedef struct Closer {
  Promise promise;
  Link link;
  Crew *crew;
} Closer;

static Member *member_of(Link *link) { return OWNER_OF(link, Member, link); }

void crew_release(Crew *crew) {
  if (--crew->holders > 0) return;
  message_free(crew->environment);
  message_free(crew->init);
  inbox_release(crew->inbox);
  condition_destroy(&crew->member_ended);
  mutex_destroy(&crew->mutex);
  free(crew);
}

void crew_wake_one(Crew *crew) {
  if (crew->spinning) return;
  LIST_EACH(link, crew->members) {
    if (!member_of(link)->asleep) continue;
    member_ring(member_of(link));
    return;
  }
}

static void review_in(Crew *crew, Nanos delay) {
  Nanos deadline = loop_deadline(crew->loop, delay);
  if (timer_running(&crew->timer) && crew->timer.deadline <= deadline) return;
  timer_stop(&crew->loop->reactor, &crew->timer);
  crew->timer.deadline = deadline;
  timer_start(&crew->loop->reactor, &crew->timer);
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
    if (member->interrupt) interrupt_send(member->interrupt);
    bool overdue = clock_now() >= member->stop_since + PATIENCE_TO_STOP;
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
  timer_stop(&loop->reactor, &crew->timer);
  handle_remove(loop, &crew->handle);
  crew->loop = NULL;
}

/* Pops an error. A job that a member has taken comes back by itself. A finaliser may start a new
 * member meanwhile, and the queue is then that one's. */
static void reject_queued(lua_State *L, Loop *loop, Crew *crew) {
  while (!crew->members && crew->queue) {
    lua_pushvalue(L, -1);
    promise_reject(L, loop, job_promise(OWNER_OF(crew->queue, Job, mail.link)));
  }
  lua_pop(L, 1);
}

/* Replaces the members that are gone, unless one could not start: the next would fare no better.
 * The caller holds the crew. */
static void review(lua_State *L, Loop *loop, Crew *crew) {
  char failure[DESCRIPTION_SIZE] = "";
  int left = bury_ended(crew, failure);
  mutex_lock(&crew->mutex);
  bool needed = !crew->closing || (!crew->killed && crew->queue);
  mutex_unlock(&crew->mutex);
  for (; needed && !*failure && left < crew->size; left++) {
    int error = member_start(crew);
    if (error) snprintf(failure, sizeof failure, "%s", errno_text(error));
    if (error) break;
  }
  if (left > 0) return;
  if (crew->queue) {
    error_push(L, loop, "closed", "the worker could not start: %s", failure);
    reject_queued(L, loop, crew);
  }
  /* The last outcomes may still be in the mail. */
  if (!crew->closing || !crew->loop || crew->members || crew->unfinished) return;
  let_go(loop, crew);
  while (crew->closers) promise_fulfil(L, loop, &OWNER_OF(crew->closers, Closer, link)->promise, 0);
  crew->holders--;
}

/* Finalisers may end the crew and collect its object. */
void crew_review(lua_State *L, Loop *loop, Crew *crew) {
  crew->holders++;
  review(L, loop, crew);
  crew_release(crew);
}

static void on_notice(Loop *loop, Mail *mail) {
  Crew *crew = OWNER_OF(mail, Crew, notice);
  if (loop && crew->loop) {
    mutex_lock(&crew->mutex);
    crew->notice_in_mail = false;
    mutex_unlock(&crew->mutex);
    review(loop->co, loop, crew);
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
  Crew *crew = OWNER_OF(timer, Crew, timer);
  if (!HAS_THREADS) step_unattended(crew);
  mutex_lock(&crew->mutex);
  Nanos delay = nag(crew);
  mutex_unlock(&crew->mutex);
  if (delay != NEVER) review_in(crew, delay);
  crew_review(loop->co, loop, crew);
}

/* The handle */

static bool describe(Handle *handle, char text[DESCRIPTION_SIZE]) {
  const Crew *crew = OWNER_OF(handle, Crew, handle);
  size_t jobs = 0;
  LIST_EACH(link, crew->unfinished) jobs++;
  snprintf(text, DESCRIPTION_SIZE, "of %d thread(s), with %zu job(s)", crew->size, jobs);
  return jobs > 0;
}

static void wait_for_members(Crew *crew) {
  char failure[DESCRIPTION_SIZE];
  if (!HAS_THREADS) {
    LIST_EACH(link, crew->members) {
      if (!member_of(link)->ended) member_end(member_of(link));
    }
  }
  while (bury_ended(crew, failure) > 0) {
    mutex_lock(&crew->mutex);
    if (nag(crew) != NEVER)
      condition_wait(&crew->member_ended, &crew->mutex, clock_now() + NAG_INTERVAL);
    mutex_unlock(&crew->mutex);
  }
}

static void kill_crew(lua_State *L, Loop *loop, Crew *crew) {
  tell_to_end(crew, true);
  while (crew->unfinished)
    cancel_reject(L, loop, &OWNER_OF(crew->unfinished, JobPromise, link)->promise);
}

static void abort_crew(lua_State *L, Loop *loop, Handle *handle) {
  Crew *crew = OWNER_OF(handle, Crew, handle);
  crew->holders++;
  kill_crew(L, loop, crew);
  wait_for_members(crew);
  review(L, loop, crew);
  crew_release(crew);
}

static void abandon(Loop *loop, Handle *handle) {
  Crew *crew = OWNER_OF(handle, Crew, handle);
  if (loop_forked(loop)) {
    let_go(loop, crew);
    return;
  }
  size_t missed = 0;
  tell_to_end(crew, true);
  while (crew->unfinished) {
    JobPromise *promise = OWNER_OF(crew->unfinished, JobPromise, link);
    missed += !(promise->promise.flags & WEAK);
    job_withdraw(NULL, loop, &promise->promise);
  }
  if (missed)
    fprintf(stderr, "evloop: %zu job(s) cut short as the state closed; await them\n", missed);
  wait_for_members(crew);
  let_go(loop, crew);
  crew_release(crew);
}

/* Lua functions. The object holds the crew, and so does the loop until the members have ended. */

static void closer_settled(lua_State *L, Loop *loop, Promise *promise) {
  (void)L, (void)loop;
  list_discard(&((Closer *)promise)->crew->closers, &((Closer *)promise)->link);
}

/* Takes whether to kill it, and returns a promise of its end. */
static int end_crew(lua_State *L) {
  static const Kind kind = {.name = "worker's end", .flags = UNDER_WAY, .settled = closer_settled};
  Loop *loop = loop_enter(L);
  bool kill = lua_toboolean(L, 2);
  Closer *closer = promise_new(L, loop, &kind, sizeof *closer, 1);
  Crew *crew = crew_check(L, loop);
  closer->crew = crew;
  closer->link = (Link){0};
  promise_pin(L, loop, &closer->promise, -1);
  if (!crew->loop) {
    promise_fulfil(L, loop, &closer->promise, 0);
    return 1;
  }
  list_append(&crew->closers, &closer->link);
  crew->holders++;
  if (kill)
    kill_crew(L, loop, crew);
  else
    tell_to_end(crew, false);
  review(L, loop, crew);
  crew_release(crew);
  return 1;
}

/* Without threads. Returns whether there is work left, and whether it can go on at once. */
static int step_crew(lua_State *L) {
  Crew *crew = crew_check(L, loop_enter(L));
  bool more = false;
  if (!HAS_THREADS) {
    LIST_EACH(link, crew->members) more |= member_step(member_of(link));
  }
  lua_pushboolean(L, crew->unfinished || crew->closers);
  lua_pushboolean(L, more);
  return 2;
}

/* A worker that nobody can give work any more finishes what it has, and ends. */
static int collect(lua_State *L) {
  Crew **holder = object_check(L, loop_of(L), 1, &crew_class);
  if (!*holder || loop_forked(loop_of(L))) return 0;
  Crew *crew = *holder;
  *holder = NULL;
  crew->collected = true;
  if (crew->loop) tell_to_end(crew, false);
  if (crew->loop && (!HAS_THREADS || !crew->members)) crew_review_soon(crew);
  crew_release(crew);
  return 0;
}

static const luaL_Reg methods[] = {{"submit", job_submit},
                                   {"unfinished", job_list_unfinished},
                                   {"finish", end_crew},
                                   {"step", step_crew},
                                   {NULL, NULL}};
static const luaL_Reg metamethods[] = {{"__gc", collect}, {NULL, NULL}};
const Class crew_class = {"worker", methods, metamethods};

Crew *crew_check(lua_State *L, Loop *loop) {
  Crew **holder = object_check(L, loop, 1, &crew_class);
  if (!*holder) {
    error_push(L, loop, "closed", "the worker is closed");
    lua_error(L);
  }
  return *holder;
}

/* Takes the size of a pool or nil, the two tables of their environment, and the values for
 * `member_init`. */
static int new_crew(lua_State *L) {
  static const HandleKind kind = {
      .name = "worker", .describe = describe, .abort = abort_crew, .abandon = abandon};
  Loop *loop = loop_enter(L);
  bool is_pool = !lua_isnoneornil(L, 1);
  int size = !is_pool ? 1 : (int)check_in_range(L, 1, "the number of threads", 1, MOST_MEMBERS);
  luaL_checktype(L, 2, LUA_TTABLE);
  luaL_checktype(L, 3, LUA_TTABLE);
  int count = lua_gettop(L) - 3;
  if (loop->phase != LOOP_OPEN) return loop_refuse(L, loop);
  Crew **holder = object_new(L, loop, &crew_class, sizeof *holder, 0);
  Crew *crew = *holder = calloc(1, sizeof *crew);
  if (!crew) raise_no_memory(L);
  crew->holders = 1;
  crew->inbox = inbox_hold(loop->reactor.inbox);
  crew->interrupts = !loop->forbidden.signals;
  crew->forks = loop->forks;
  crew->notice.deliver = on_notice;
  crew->timer.fire = on_timer;
  crew->size = size;
  crew->is_pool = is_pool;
  mutex_init(&crew->mutex);
  condition_init(&crew->member_ended);
  crew->environment = message_pack(L, loop, (Packing){2, 2, .by_address = true, .noun = "package"});
  crew->init = message_pack(L, loop, (Packing){4, count, .noun = "init"});
  crew->holders++;
  crew->loop = loop;
  handle_add(loop, &crew->handle, &kind);
  crew_review(L, loop, crew);
  return 1;
}

static int can_copy_loader(lua_State *L) {
  message_free(
      message_pack(L, loop_enter(L), (Packing){1, 1, .by_address = true, .noun = "a loader"}));
  return 0;
}

static int cores(lua_State *L) {
  lua_pushinteger(L, thread_cores());
  return 1;
}

const luaL_Reg crew_functions[] = {{"crew", new_crew},
                                   {"check_loader", can_copy_loader},
                                   {"job_is_busy", job_is_busy},
                                   {"job_disguise", job_disguise},
                                   {"crew_work", job_work},
                                   {"cores", cores},
                                   {NULL, NULL}};
