/* A member's life: its thread, its state, and its bell. lua/evloop/internal/member.lua has the loop
 * that it runs, and perform.c the steps of that. */
#include "worker/pool/crew.h"

#include "platform/relay.h"

#include <errno.h>
#include <lualib.h>
#include <stdlib.h>

int luaopen_evloop_core(lua_State *L);

LoopKey member_key;

void member_ring(Member *member) {
  member->asleep = false;
  if (!member->bell_in_mail && member->inbox)
    member->bell_in_mail = inbox_post(member->inbox, &member->bell);
}

void member_end_nap(lua_State *L, Member *member) {
  if (member->nap) promise_fulfil(L, member->loop, member->nap, 0);
}

static void stop_task(lua_State *L, Loop *loop, Member *member, bool overdue) {
  stop_allow_clean_up(member);
  anchor_push(L, member->task);
  promise_cancel(L, loop, -1);
  if (overdue) task_close_if_suspended(L, loop, lua_touserdata(L, -1));
  lua_pop(L, 1);
}

static void on_bell(Loop *loop, Completion *completion) {
  Member *member = CONTAINER_OF(completion, Member, bell);
  if (!loop) return;
  mutex_lock(&member->crew->mutex);
  member->bell_in_mail = false;
  bool overdue = member->stop_since != NEVER && clock_now() >= member->stop_since + STOP_TIMEOUT;
  mutex_unlock(&member->crew->mutex);
  if (member->must_stop && member->task) stop_task(loop_state(loop), loop, member, overdue);
  member_end_nap(loop_state(loop), member);
}

static void copy_fields(lua_State *L, int from, int to) {
  for (lua_pushnil(L); lua_next(L, from);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, to);
  }
}

/* The environment is two tables: fields for `package`, and loaders for `package.preload`. */
static void adopt_environment(lua_State *L, Member *member) {
  lua_settop(L, 0);
  message_unpack(L, member->loop, member->crew->environment, 0, 0);
  lua_getglobal(L, LUA_LOADLIBNAME);
  copy_fields(L, 2, 4);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  copy_fields(L, 3, 5);
}

/* Returns the function that advances the member. */
static int set_up(lua_State *L) {
  Member *member = lua_touserdata(L, 1);
  Crew *crew = member->crew;
  luaL_openlibs(L);
  lua_gc(L, LUA_GCGEN, 0, 0); /* as `lua` does; most of what a job makes dies with it */
  luaL_requiref(L, "evloop.core", luaopen_evloop_core, false);
  Loop *loop = member->loop = loop_find(L);
  loop_set(loop, &member_key, member);
  loop_driver(loop)->forbidden = (Forbidden){.thread = true, .signals = !crew->interrupts};
  adopt_environment(L, member);
  lua_getglobal(L, "require");
  lua_pushliteral(L, "evloop.internal.member");
  lua_call(L, 1, 1);
  Interrupt *interrupt = crew->interrupts ? interrupt_open(stop_on_interrupt, member) : NULL;
  if (interrupt) interrupt_aim_here(interrupt);
  mutex_lock(&crew->mutex);
  member->inbox = loop_reactor(loop)->inbox;
  member->interrupt = interrupt;
  mutex_unlock(&crew->mutex);
  return 1;
}

static void note_failure(Member *member, const char *reason) {
  mutex_lock(&member->crew->mutex);
  snprintf(member->failure, sizeof member->failure, "%s", reason ? reason : "an error object");
  mutex_unlock(&member->crew->mutex);
}

static bool call(Member *member, int arguments) {
  if (lua_pcall(member->L, arguments, 1, 0) == LUA_OK) return true;
  note_failure(member, lua_type(member->L, -1) == LUA_TSTRING ? lua_tostring(member->L, -1) : NULL);
  return false;
}

static bool open_state(Member *member) {
  member->L = luaL_newstate();
  if (!member->L) {
    note_failure(member, "not enough memory");
    return false;
  }
  lua_pushcfunction(member->L, set_up);
  lua_pushlightuserdata(member->L, member);
  return call(member, 1);
}

void member_lose_recurring(Member *member) {
  for (Link *link; (link = list_pop(&member->recurring));) {
    Job *job = CONTAINER_OF(link, Job, completion.link);
    message_free(job->message);
    job->message = NULL;
    job->failed = true;
    if (!inbox_post(member->crew->inbox, &job->completion)) job_free(job);
  }
}

static void close_state(Member *member) {
  Crew *crew = member->crew;
  mutex_lock(&crew->mutex);
  Interrupt *interrupt = member->interrupt;
  member->inbox = NULL;
  member->interrupt = NULL;
  mutex_unlock(&crew->mutex);
  if (interrupt) interrupt_close(interrupt);
  member->must_stop = false;
  if (member->L) lua_close(member->L);
  member->L = NULL;
  code_release(member->copies.code);
}

void member_end(void *argument) {
  Member *member = argument;
  Crew *crew = member->crew;
  if (crew->forks != library_forks) return; /* a job has forked, and this is the child */
  close_state(member);
  thread_block_signals();
  if (crew->interrupts) relay_release();
  mutex_lock(&crew->mutex);
  if (member->job) list_prepend(&member->recurring, &member->job->completion.link);
  member->running = member->job = NULL;
  member_lose_recurring(member);
  member->asleep = false;
  backlog_rouse(crew); /* it may have been woken for a job */
  bool given_up = member->given_up;
  member->ended = true;
  if (!given_up && !crew->notice_in_mail) {
    crew->references++;
    crew->notice_in_mail = inbox_post(crew->inbox, &crew->notice);
    if (!crew->notice_in_mail) crew->references--;
  }
  condition_wake_all(&crew->member_ended);
  mutex_unlock(&crew->mutex);
  if (given_up) free(member);
  crew_release(crew);
}

bool member_step(Member *member) {
  if (!member->L && (member->ended || !open_state(member))) {
    if (!member->ended) member_end(member);
    return false;
  }
  lua_settop(member->L, 1);
  lua_pushvalue(member->L, 1);
  if (call(member, 0) && !lua_isnil(member->L, -1)) return lua_toboolean(member->L, -1);
  member_end(member);
  return false;
}

static void live(void *argument) {
  Member *member = argument;
  relay_from_here();
  thread_restore_signals(&member->signal_mask);
  if (open_state(member)) call(member, 0);
}

static void *run_member(void *member) {
  thread_ensure(live, member_end, member);
  return NULL;
}

int member_start(Crew *crew) {
  Member *member = calloc(1, sizeof *member);
  if (!member) return ENOMEM;
  member->crew = crew;
  member->bell.deliver = on_bell;
  member->stop_since = NEVER;
  stop_reset(member);
  snprintf(member->failure, sizeof member->failure, "its thread ended");
  crew->references++;
  if (crew->interrupts) relay_retain();
  mutex_lock(&crew->mutex);
  int error =
      HAS_THREADS ? thread_start(&member->thread, run_member, member, &member->signal_mask) : 0;
  if (!error) list_append(&crew->members, &member->link);
  mutex_unlock(&crew->mutex);
  if (error) {
    if (crew->interrupts) relay_release();
    crew->references--;
    free(member);
  }
  return error;
}
