/* How the threads that run main code let go of the state lock, and get it back. */
#include "background/background.h"

#include "background/stock/stock.h"
#include "platform/interrupt.h"

/* A thread that has let go of the lock until its blocked call is over. */
typedef struct Parked {
  Link link;
  const Blocker *blocker;
  Ticket ticket;
} Parked;

void background_wake_parked(Background *background, bool all) {
  Loop *loop = background->loop;
  /* Ctrl-C may have been delivered to the loop thread. Main code looks into each new hook once. */
  lua_Hook hook = blocking_foreign_hook(loop);
  if (background->file_reader) file_reader_notice_hook(background->file_reader, hook);
  LIST_EACH(link, background->parked) {
    Parked *parked = CONTAINER_OF(link, Parked, link);
    if (all || (hook && hook != parked->blocker->hook) ||
        blocker_over(loop_state(loop), loop, parked->blocker))
      state_lock_request(&background->lock, &parked->ticket);
  }
}

static void park(Background *background, const Blocker *blocker) {
  Loop *loop = background->loop;
  StateLock *lock = &background->lock;
  Parked parked = {.blocker = blocker};
  bool takes_waker = !background->waker_in_use;
  if (takes_waker) parked.ticket.waker = &background->waker;
  background->waker_in_use = true;
  list_append(&background->parked, &parked.link);
  reactor_expect(loop_reactor(loop), AT_ONCE);

  lua_State *generator = safe_points_leave(&background->safe_points);
  state_lock_release(lock);
  relay_renew();
  while (!state_lock_wait(lock, &parked.ticket, NEVER)) state_lock_request(lock, &parked.ticket);
  safe_points_arrive(&background->safe_points, generator);

  list_remove(&background->parked, &parked.link);
  if (takes_waker) background->waker_in_use = false;
}

/* A host's other threads must not wait for the lock while this one runs tasks. */
static bool may_take_turns(const Loop *loop) {
  return !background_is_shared(loop) || !background_of(loop)->lock.contended;
}

static bool has_work_now(Loop *loop, Blocker *blocker) {
  if (!may_take_turns(loop)) return false;
  if (turn_is_due(loop) || reactor_spin_for_completion(loop_reactor(loop))) return true;
  /* A descriptor may be ready too, if a task has run since the last poll. */
  bool should_poll = loop_reactor(loop)->watches.polled &&
                     (!blocker->has_polled || blocker->resumes != loop_resumes(loop));
  blocker->has_polled = true;
  blocker->resumes = loop_resumes(loop);
  return should_poll;
}

/* Blocked main code takes the turns that need no sleep itself, which saves two threads a wake-up.
 */
int background_block(lua_State *L, Loop *loop, Blocker *blocker) {
  Background *background = background_of(loop);
  if (!loop_driver(loop)->threaded) background_join(background);
  if (!loop_driver(loop)->threaded || has_work_now(loop, blocker))
    return blocking_take_turns(L, loop, blocker);
  park(background, blocker);
  if (!loop_driver(loop)->threaded) background_join(background);
  if (background_is_shared(loop) && loop_driver(loop)->follow) loop_driver(loop)->follow(L, loop);
  return LUA_OK;
}

bool background_on_main_turn(Loop *loop) {
  atomic_uint *main_turns = &background_of(loop)->main_turns;
  atomic_store_explicit(main_turns, atomic_load_explicit(main_turns, memory_order_relaxed) + 1,
                        memory_order_relaxed);
  return may_take_turns(loop);
}

void background_unlock(Background *background) {
  background_wake_parked(background, false);
  safe_points_leave(&background->safe_points);
  state_lock_release(&background->lock);
}

bool background_lock(Background *background) {
  state_lock_acquire(&background->lock, false);
  if (background->closed) {
    state_lock_release(&background->lock);
    return false;
  }
  safe_points_arrive(&background->safe_points, NULL);
  return true;
}
