/* The loop thread sleeps, without the lock, until there is something to do. Then it gets the lock,
 * takes turns, and lets go. While main code is parked and nobody wants the lock, it keeps it and
 * sleeps inside the turn, which costs no more than cooperative mode does. */
#include "background/background.h"

/* The longest that tasks run while somebody waits for the lock. */
#define SLICE (2 * MILLISECOND)

#define FIRST_RETRY MILLISECOND
#define LAST_RETRY (32 * MILLISECOND)

typedef struct Pace {
  Nanos main_until;    /* main code is not interrupted before then */
  unsigned main_turns; /* the Background's count, as last seen */
} Pace;

/* Main code that takes turns itself needs no interrupting. */
static bool main_code_takes_turns(Background *background, Pace *pace) {
  unsigned before = pace->main_turns;
  pace->main_turns = atomic_load_explicit(&background->main_turns, memory_order_relaxed);
  return pace->main_turns != before;
}

/* The thread also wakes for timers that have been stopped since, and main code may have run the
 * ready tasks itself. So it asks the timers, and the signal handler's view of the loop. */
static void check_for_stall(Background *background, Nanos waiting_since) {
  SafePoints *points = &background->safe_points;
  Reactor *reactor = loop_reactor(background->loop);
  Nanos long_ago = clock_now() - STALL_TIMEOUT;
  if (waiting_since > long_ago || points->stall.reported) return;
  if (earlier(points->due_at, timers_next(&reactor->timers)) <= long_ago ||
      inbox_has_completions(reactor->inbox) ||
      (points->waits_for_io &&
       poller_observe(reactor->watches.poller, &reactor->observer_waker, AT_ONCE)))
    stall_report(&points->stall);
}

/* An armed hook can be lost, or its safe point refused, so the request is repeated. Arming takes
 * long on a deep stack, so the repeats get rarer. Returns false if the thread is to stop. */
static bool acquire(Background *background, Pace *pace) {
  StateLock *lock = &background->lock;
  SafePoints *points = &background->safe_points;
  Ticket *ticket = &background->ticket;
  state_lock_request(lock, ticket);
  Nanos retry = FIRST_RETRY, waiting_since = NEVER;
  for (Nanos next = pace->main_until; !state_lock_wait(lock, ticket, next);) {
    if (ticket->revoked) return false;
    if (main_code_takes_turns(background, pace)) {
      retry = FIRST_RETRY;
      waiting_since = NEVER;
      next = clock_now() + retry;
    } else if (points->interrupt) {
      if (safe_points_request(points)) retry = FIRST_RETRY;
      if (waiting_since == NEVER && thread_spin_until(&ticket->granted)) break;
      waiting_since = earlier(waiting_since, clock_now());
      check_for_stall(background, waiting_since);
      next = clock_now() + retry;
      retry = earlier(retry * 2, LAST_RETRY);
    } else {
      next = NEVER;
    }
  }
  return true;
}

static bool keep_working(Loop *loop, Turn *turn) {
  Background *background = background_of(loop);
  StateLock *lock = &background->lock;
  background_wake_parked(background, false);
  turn->sleep_until = AT_ONCE;
  if (!loop_driver(loop)->threaded) return false;
  /* Only main code that stands at a safe point is kept waiting, and only for one slice. */
  if (lock->contended)
    return turn->stop_at != NEVER && clock_now() < turn->stop_at && turn_is_due(loop);
  if (turn_deadline(loop) == AT_ONCE) return true;
  turn->sleep_until = NEVER;
  return background->parked && state_lock_begin_poll(lock);
}

/* Returns false, with the lock still held, in the child of a fork. */
static bool work(Background *background) {
  Loop *loop = background->loop;
  /* Only while it has the lock: a handler may touch the Lua state, as that for Ctrl-C does. */
  thread_restore_signals(&background->signal_mask);
  Turn turn = {.stop_at = background->lock.contended ? clock_now() + SLICE : NEVER,
               .again = keep_working};
  /* An error of a turn waits for main code. */
  if (!turn_take_elsewhere(loop, &turn)) background_wake_parked(background, true);
  if (loop_forked(loop)) return false;
  shutdown_stay_first(loop_state(loop), loop);
  thread_block_signals(NULL);
  return true;
}

/* Returns whether the thread is to go on. */
static bool hand_back(Background *background, Pace *pace, Nanos paused_at) {
  Loop *loop = background->loop;
  bool running = loop_driver(loop)->threaded;
  background_wake_parked(background, !running);
  if (running) turn_publish(loop);
  /* Main code is left alone for as long as it was paused at the safe point. */
  if (paused_at != NEVER) pace->main_until = 2 * clock_now() - paused_at;
  pace->main_turns = background->main_turns;
  background->thread_has_lock = false;
  background->ticket.granted = false;
  state_lock_release(&background->lock);
  return running;
}

void *loop_thread_run(void *argument) {
  Background *background = argument;
  Reactor *reactor = loop_reactor(background->loop);
  Pace pace = {.main_turns = background->main_turns};
  for (bool running = true; running;) {
    reactor_observe(reactor);
    if (!acquire(background, &pace)) break;
    background->thread_has_lock = true;
    reactor_withdraw(reactor);
    Nanos paused_at = safe_points_served(&background->safe_points);
    running = work(background) && hand_back(background, &pace, paused_at);
  }
  return NULL;
}
