#include "background/safepoint.h"

#include "background/background.h"
#include "background/stack_check.h"
#include "scheduler/exiting.h"
#include "scheduler/internal_code.h"

#include <errno.h>

/* How long the hook waits for the start of a loop iteration. */
#define MOST_EVENTS 100
#define LONGEST_WAIT MILLISECOND

static void on_event(lua_State *L, lua_Debug *event);

static bool hook_is_foreign(lua_State *L) { return lua_gethook(L) && lua_gethook(L) != on_event; }

/* A count hook would split a statement, and a line hook does not. The return event comes first
 * after a long C call, so that the line after that call is not the one that gets skipped. */
static void arm(SafePoints *points, lua_State *L) {
  if (!L || hook_is_foreign(L)) return;
  if (!lua_gethook(L)) points->rearmed = true;
  lua_sethook(L, on_event, LUA_MASKLINE | LUA_MASKRET, 0);
}

static void disarm(lua_State *L) {
  if (L && lua_gethook(L) == on_event) lua_sethook(L, NULL, 0, 0);
}

/* Runs in the signal handler, on the thread that holds the lock. */
static void on_interrupt(void *argument) {
  SafePoints *points = argument;
  if (hook_is_foreign(points->loop->main)) return;
  arm(points, points->loop->main);
  arm(points, points->loop->generator);
  arm(points, points->followed);
}

static void disarm_all(SafePoints *points) {
  disarm(points->loop->main);
  disarm(points->loop->generator);
  disarm(points->followed);
}

static bool wanted(const SafePoints *points) {
  const Loop *loop = points->loop;
  return points->requested_at != NEVER && !loop->current && !loop->turning && !loop_forked(loop);
}

static void lend(SafePoints *points, lua_State *L) {
  Nanos start = clock_now();
  bool allowed = !in_finaliser(L) && !hook_is_foreign(points->loop->main) && !hook_is_foreign(L) &&
                 stack_check(L, points->loop);
  points->events = 0;
  points->frame = NULL;
  points->hooked = NULL;
  if (allowed && wanted(points)) {
    int saved_errno = errno;
    points->lent_at = start;
    lua_State *generator = safe_points_leave(points);
    state_lock_yield(points->lock);
    safe_points_arrive(points, generator);
    if (points->loop->shared && points->interrupt) safe_points_follow(points, L);
    errno = saved_errno;
  } else {
    /* The check takes long on a deep stack, and must not come round before main code has had as
     * much time for itself. */
    points->refused_until = 2 * clock_now() - start;
  }
}

/* Whether this line begins a loop iteration: it is not after the last one of the same call. */
static bool starts_iteration(SafePoints *points, const lua_Debug *event) {
  if (points->frame && points->frame != event->i_ci) return false;
  bool again = points->frame && event->currentline <= points->line;
  points->frame = event->i_ci;
  points->line = event->currentline;
  return again;
}

static bool is_good_place(SafePoints *points, lua_State *L, lua_Debug *event) {
  /* Lua does not track lines without a hook, so the first event may be anywhere in one. */
  bool first = atomic_exchange(&points->rearmed, false) || points->hooked != L;
  points->hooked = L;
  points->events++;
  if (event->event != LUA_HOOKLINE) {
    if (points->frame == event->i_ci) points->frame = NULL;
    return false;
  }
  bool iteration = starts_iteration(points, event);
  if (first) return false;
  if (!iteration && points->events < MOST_EVENTS &&
      clock_now() - points->requested_at < LONGEST_WAIT)
    return false;
  lua_getinfo(L, "S", event);
  return !is_internal_source(L, points->loop, event);
}

static void on_event(lua_State *L, lua_Debug *event) {
  Loop *loop = loop_find(L);
  lua_pop(L, 1);
  SafePoints *points = loop->driver.follow ? &loop->background->safe_points : NULL;
  /* A new coroutine inherits the hook of the one that made it. */
  if (!points || !wanted(points) ||
      (L != loop->main && L != loop->generator && L != points->followed)) {
    disarm(L);
  } else if (is_good_place(points, L, event)) {
    disarm(L);
    if (clock_now() >= points->refused_until) lend(points, L);
  }
}

void safe_points_offer(SafePoints *points, lua_State *L) {
  if (wanted(points)) arm(points, L);
}

void safe_points_follow(SafePoints *points, lua_State *L) {
  interrupt_aim_here(points->interrupt);
  if (L == points->loop->main || L == points->followed) return;
  /* The handler must never see a coroutine that the slot does not hold. */
  points->followed = NULL;
  lua_pushthread(L);
  lua_rawseti(L, LUA_REGISTRYINDEX, points->followed_slot);
  points->followed = L;
  if (lua_gethook(points->loop->main) == on_event) safe_points_offer(points, L);
}

void safe_points_init(SafePoints *points, Loop *loop, StateLock *lock, int slot) {
  *points = (SafePoints){
      .loop = loop, .lock = lock, .requested_at = NEVER, .followed_slot = slot, .lent_at = NEVER};
}

int safe_points_enable(SafePoints *points) {
  points->interrupt = interrupt_open(on_interrupt, points);
  return points->interrupt ? 0 : ENOMEM;
}

void safe_points_disable(SafePoints *points) {
  if (!points->interrupt) return;
  interrupt_close(points->interrupt);
  points->interrupt = NULL;
  points->requested_at = NEVER;
  disarm_all(points);
}

lua_State *safe_points_leave(SafePoints *points) {
  lua_Debug frame;
  if (!lua_getstack(points->loop->main, 0, &frame))
    points->main_user = 0;
  else if (!points->main_user)
    points->main_user = thread_identity();
  loop_let_go(points->loop);
  if (points->interrupt) {
    interrupt_dodge(points->interrupt);
    disarm_all(points);
  }
  return atomic_exchange(&points->loop->generator, NULL);
}

void safe_points_arrive(SafePoints *points, lua_State *generator) {
  loop_take_in_hand(points->loop);
  points->loop->generator = generator;
  if (points->interrupt) interrupt_aim_here(points->interrupt);
}

bool safe_points_request(SafePoints *points) {
  if (!points->interrupt) return false;
  if (points->requested_at == NEVER) points->requested_at = clock_now();
  interrupt_send(points->interrupt);
  return true;
}

Nanos safe_points_served(SafePoints *points) {
  Nanos lent_at = points->lent_at;
  points->requested_at = points->lent_at = NEVER;
  return lent_at;
}
