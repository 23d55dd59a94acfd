/* How the threads that run main code let go of the state lock, and get it back. */
#include "background/background.h"

#include "background/stock/file_reader.h"
#include "platform/relay.h"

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

void background_park(Background *background, const Blocker *blocker) {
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

void background_unlock(Background *background) {
  background_wake_parked(background, false);
  safe_points_leave(&background->safe_points);
  state_lock_release(&background->lock);
}

bool background_lock(Background *background) {
  state_lock_acquire(&background->lock);
  if (background->closed) {
    state_lock_release(&background->lock);
    return false;
  }
  safe_points_arrive(&background->safe_points, NULL);
  return true;
}
