#include "background/background.h"

#include <errno.h>

/* How long the line hook looks for the start of a loop's iteration, and for the end of a `pairs`
 * loop that is too large to guard. */
#define MAX_EVENTS 100
#define MAX_TRAVERSAL_EVENTS 1000
#define SEARCH_TIMEOUT MILLISECOND

/* Setting a hook visits every frame. Requests come by the clock, however little processor time main
 * code gets, so arming again for the same request may take only this part of its time. The pause is
 * bounded, as the process may have been stopped while it was arming. */
#define ARMING_SHARE 8
#define MAX_ARMING_PAUSE SECOND

/* Guarding a `pairs` loop may take this part of the time that tasks have waited. */
#define GUARD_SHARE 8
#define MIN_GUARD_TIME (50 * MICROSECOND)

/* The return hook costs about RETURN_COST, and a nanosecond for each frame beneath the library,
 * whenever a function returns: a quarter of the time of a JSON encoder. It may take this part of a
 * library call's time, so a call that keeps calling is watched only for a part of each millisecond,
 * after a first stretch that covers the whole of a short call. Its end can then be missed, and the
 * next call begin, so tasks that have waited long get the hook for good. */
#define RETURN_SHARE 20
#define RETURN_COST 8
#define FIRST_RETURN_TIME (200 * MICROSECOND)
#define RATIONING_TIMEOUT SECOND

/* It is not in SafePoints, because finding those would double the return hook's cost. */
static SAFE_POINT_LOCAL Nanos returns_left;

static void on_line(lua_State *L, lua_Debug *event);
static void on_return(lua_State *L, lua_Debug *event);

bool safe_points_owns_hook(lua_Hook hook) { return hook == on_line || hook == on_return; }

static bool hook_is_foreign(lua_State *L) {
  lua_Hook hook = lua_gethook(L);
  return hook && !safe_points_owns_hook(hook);
}

/* A count hook would split a statement, and a line hook does not. The return event comes first
 * after a long C call, so that the line after that call is not the one that gets skipped. */
static void arm(lua_State *L, void *argument) {
  SafePoints *points = argument;
  if (!L || hook_is_foreign(L)) return;
  if (lua_gethook(L) != on_line) points->rearmed = true;
  lua_sethook(L, on_line, LUA_MASKLINE | LUA_MASKRET, 0);
}

static void disarm(lua_State *L) {
  if (L && safe_points_owns_hook(lua_gethook(L))) lua_sethook(L, NULL, 0, 0);
}

static void disarm_all(SafePoints *points) {
  disarm(loop_main(points->loop));
  disarm(*loop_coroutine(points->loop));
  disarm(points->followed);
}

/* Runs in the signal handler, on the thread that holds the lock. */
static void on_interrupt(void *argument, bool in_system_call) {
  SafePoints *points = argument;
  Loop *loop = points->loop;
  lua_State *generator = *loop_coroutine(loop);
  points->due_at = turn_deadline(loop);
  points->waits_for_io = loop_reactor(loop)->watches.polled > 0;
  lua_State *running = generator ? generator : loop_main(loop);
  bool hooked = hook_is_foreign(loop_main(loop)) || hook_is_foreign(running);
  if (loop_runner(loop) == TASK)
    stall_note(&points->stall, IN_TASK, in_system_call ? loop_task_coroutine(loop) : NULL, 0);
  else if (hooked || in_system_call)
    stall_note(&points->stall, hooked ? UNDER_FOREIGN_HOOK : IN_C_FUNCTION,
               in_system_call ? running : NULL, 0);
  if (hooked) return;
  Nanos began_at = clock_now();
  if (began_at < points->next_arming) return;
  loop_arm_running(loop, arm, points);
  arm(points->followed, points);
  points->next_arming =
      began_at + earlier(ARMING_SHARE * (clock_now() - began_at), MAX_ARMING_PAUSE);
}

static bool runs_main_code(const Loop *loop) {
  return loop_driver(loop)->follow && loop_runner(loop) == MAIN_CODE && !loop_forked(loop) &&
         !background_of(loop)->thread_has_lock;
}

/* Returns NULL if no safe point is wanted. A hook can outlast its request, and a new coroutine
 * inherits the hook of the one that made it. */
static SafePoints *requester(lua_State *L) {
  Loop *loop = loop_find(L);
  lua_pop(L, 1);
  SafePoints *points = runs_main_code(loop) ? &background_of(loop)->safe_points : NULL;
  return points && points->requested_at != NEVER ? points : NULL;
}

void safe_points_offer(lua_State *L) {
  SafePoints *points = requester(L);
  if (points) arm(L, points);
}

/* Runs `wait` without the lock, and takes that back. */
static void without_lock(SafePoints *points, lua_State *L, void (*wait)(void *), void *argument) {
  int saved_errno = errno;
  lua_State *generator = safe_points_leave(points);
  if (wait) {
    state_lock_release(points->lock);
    wait(argument);
    saved_errno = errno;
  }
  state_lock_acquire(points->lock, !wait);
  safe_points_arrive(points, generator);
  if (background_is_shared(points->loop) && points->interrupt) safe_points_follow(points, L);
  errno = saved_errno;
}

/* Waiting for a call to end */

/* The hook's count is the depth of the call that it waits for. */
static void on_return(lua_State *L, lua_Debug *event) {
  lua_Debug deeper;
  (void)event;
  if (lua_getstack(L, lua_gethookcount(L), &deeper)) {
    if (--returns_left < 0) disarm(L);
    return;
  }
  SafePoints *points = requester(L);
  disarm(L);
  if (!points) return;
  stall_note(&points->stall, IN_C_FUNCTION, NULL, 0);
  arm(L, points);
  points->rearmed = false;
  points->search.hooked = L;
}

static void wait_for_return(SafePoints *points, const CallChain *chain, const Refusal *refusal) {
  Search *search = &points->search;
  Nanos now = clock_now();
  Nanos share = search->credited_at ? (now - search->credited_at) / RETURN_SHARE : NEVER;
  Nanos cost = RETURN_COST + refusal->depth;
  returns_left = earlier(later(returns_left, 0) + earlier(share, FIRST_RETURN_TIME) / cost,
                         FIRST_RETURN_TIME / cost);
  if (now - points->requested_at > RATIONING_TIMEOUT) returns_left = NEVER / 2;
  search->credited_at = now;
  points->waits_for_call = true;
  /* The call may also yield to the own code that has resumed its coroutine. */
  for (int i = 0; i < chain->count; i++) {
    lua_State *co = chain->coroutines[i];
    if (i < refusal->coroutine)
      arm(co, points);
    else if (i == refusal->coroutine && !hook_is_foreign(co))
      lua_sethook(co, on_return, LUA_MASKRET, refusal->depth);
    else
      disarm(co);
  }
}

/* Looking for a line */

static Nanos guard_time(const SafePoints *points, Nanos now) {
  Nanos share = now < points->search.next_guard ? 0 : (now - points->requested_at) / GUARD_SHARE;
  return later(share, MIN_GUARD_TIME);
}

static void on_refusal(SafePoints *points, lua_State *L, const CallChain *chain,
                       const Refusal *refusal, Nanos began_at) {
  Search *search = &points->search;
  lua_State *co = chain->coroutines[refusal->coroutine];
  Nanos now = clock_now();
  stall_note(&points->stall, refusal->obstacle, co, refusal->level);
  search->overdue = true;
  if (refusal->obstacle == IN_DEEP_STACK) {
    points->refused_until = 2 * now - began_at;
  } else if (refusal->obstacle != IN_TRAVERSAL) {
    wait_for_return(points, chain, refusal);
  } else if (began_at >= search->next_guard) {
    search->next_guard = now + GUARD_SHARE * (now - began_at);
    if (co != L) return;
    search->traversal_depth = refusal->depth;
    search->traversal_slot = refusal->slot;
    search->events = 0;
    lua_sethook(L, on_line, LUA_MASKLINE, 0);
  }
}

static void try_to_lend(SafePoints *points, lua_State *L) {
  Nanos now = clock_now();
  disarm(L);
  points->search.traversal_depth = 0;
  if (now < points->refused_until || loop_in_finaliser(L, points->loop) ||
      hook_is_foreign(loop_main(points->loop)))
    return;
  CallChain chain;
  Refusal refusal;
  if (!stack_check(L, points, now + guard_time(points, now), &chain, &refusal)) {
    on_refusal(points, L, &chain, &refusal, now);
  } else if (requester(L)) { /* a finaliser or a searcher may have stopped the thread */
    points->lent_at = now;
    without_lock(points, L, NULL, NULL);
  }
}

static bool in_same_function(const Search *search, const lua_Debug *event) {
  return search->source == event->source && search->line_defined == event->linedefined;
}

/* Whether this line begins a loop's iteration: it is not after the last one of its function. */
static bool starts_iteration(Search *search, const lua_Debug *event) {
  if (search->source && !in_same_function(search, event)) return false;
  bool again = search->source && event->currentline <= search->line;
  search->source = event->source;
  search->line_defined = event->linedefined;
  search->line = event->currentline;
  return again;
}

static bool is_good_place(SafePoints *points, lua_State *L, lua_Debug *event) {
  Search *search = &points->search;
  /* Lua does not track lines without a hook, so the first event may be anywhere in one. */
  bool first = atomic_exchange(&points->rearmed, false) || search->hooked != L;
  search->hooked = L;
  search->events++;
  if (first) search->traversal_depth = 0;
  if (search->traversal_depth) {
    if (search->events > MAX_TRAVERSAL_EVENTS) disarm(L);
    return event->event == LUA_HOOKLINE &&
           !pairs_goes_on(L, event, search->traversal_depth, search->traversal_slot);
  }
  lua_getinfo(L, "S", event);
  if (event->event != LUA_HOOKLINE) {
    if (in_same_function(search, event)) search->source = NULL;
    return false;
  }
  bool iteration = starts_iteration(search, event);
  return !first && (iteration || search->overdue || search->events >= MAX_EVENTS ||
                    !own_code_has(&points->own, event) ||
                    clock_now() - points->requested_at >= SEARCH_TIMEOUT);
}

static void on_line(lua_State *L, lua_Debug *event) {
  int saved_errno = errno;
  SafePoints *points = requester(L);
  if (!points)
    disarm(L);
  else if (is_good_place(points, L, event))
    try_to_lend(points, L);
  errno = saved_errno;
}

/* Waiting in a stock function */

/* A host's other thread could close the state beneath a wait that evloop cannot end. */
bool safe_points_enabled(const Loop *loop) {
  return runs_main_code(loop) && loop_driver(loop)->threaded && !background_is_shared(loop);
}

bool safe_points_wait(lua_State *L, Loop *loop, void (*wait)(void *), void *argument) {
  if (!safe_points_enabled(loop) || loop_in_finaliser(L, loop)) return false;
  SafePoints *points = &background_of(loop)->safe_points;
  CallChain chain;
  Refusal refusal;
  if (!stack_check(L, points, NEVER, &chain, &refusal) || !safe_points_enabled(loop)) return false;
  without_lock(points, L, wait, argument);
  return true;
}

/* Setting up */

int safe_points_enable(SafePoints *points) {
  points->interrupt = interrupt_open(on_interrupt, points);
  return points->interrupt ? 0 : ENOMEM;
}

void safe_points_disable(SafePoints *points) {
  if (!points->interrupt) return;
  interrupt_close(points->interrupt);
  points->interrupt = NULL;
  points->requested_at = NEVER;
  points->search = (Search){0};
  disarm_all(points);
}

void safe_points_follow(SafePoints *points, lua_State *L) {
  interrupt_aim_here(points->interrupt);
  if (L == loop_main(points->loop) || L == points->followed) return;
  /* The handler must never see a coroutine that the slot does not hold. */
  points->followed = NULL;
  lua_pushthread(L);
  lua_rawseti(L, LUA_REGISTRYINDEX, points->followed_slot);
  points->followed = L;
  if (lua_gethook(loop_main(points->loop)) == on_line) arm(L, points);
}

lua_State *safe_points_leave(SafePoints *points) {
  lua_Debug frame;
  if (!lua_getstack(loop_main(points->loop), 0, &frame))
    points->main_user = 0;
  else if (!points->main_user)
    points->main_user = thread_identity();
  atomic_store_explicit(loop_owner(points->loop), 0, memory_order_relaxed);
  if (points->interrupt) {
    interrupt_clear_target(points->interrupt);
    disarm_all(points);
    /* The next request must not be put off: some system calls get only its first signal. */
    atomic_store_explicit(&points->next_arming, 0, memory_order_relaxed);
  }
  return atomic_exchange(loop_coroutine(points->loop), NULL);
}

void safe_points_arrive(SafePoints *points, lua_State *generator) {
  loop_set_owner(points->loop);
  *loop_coroutine(points->loop) = generator;
  if (points->interrupt) interrupt_aim_here(points->interrupt);
}

/* The loop thread's side */

bool safe_points_request(SafePoints *points) {
  if (points->requested_at == NEVER) {
    points->signalled = false;
    points->due_at = NEVER;
    points->requested_at = clock_now();
  }
  points->signalled |= interrupt_send(points->interrupt, points->signalled);
  return atomic_exchange(&points->waits_for_call, false) || !points->signalled;
}

Nanos safe_points_served(SafePoints *points) {
  Nanos lent_at = points->lent_at;
  points->requested_at = points->lent_at = NEVER;
  points->search = (Search){0};
  stall_note(&points->stall, IN_C_FUNCTION, NULL, 0);
  return lent_at;
}
