#include "reactor/reactor.h"

#include "platform/interrupt.h"

#include <errno.h>

/* A wake-up costs several microseconds of CPU, which is more than ten timers do. */
#define COALESCE_PER_TIMER (25 * MICROSECOND)
#define MAX_COALESCE MILLISECOND

#define AUDIT_DELAY (50 * MILLISECOND)
#define AUDIT_DELAY_PER_WATCH (100 * MICROSECOND)

int reactor_open(Reactor *reactor) {
  *reactor = (Reactor){.timers.next = NEVER, .alarm = AT_ONCE, .observer_waker = WAKER_CLOSED};
  int error = poller_open(&reactor->watches.poller);
  if (error) return error;
  reactor->inbox = inbox_open(reactor->watches.poller);
  if (!reactor->inbox) {
    poller_close(reactor->watches.poller);
    return ENOMEM;
  }
  mutex_init(&reactor->mutex);
  return 0;
}

int reactor_submit(Reactor *reactor, Call *call) {
  if (!call->detached && !call->is_slow) reactor->expects_completion = true;
  if (!reactor->pool) reactor->pool = thread_pool_open(reactor->inbox);
  return reactor->pool ? thread_pool_submit(reactor->pool, call) : ENOMEM;
}

void reactor_close(Reactor *reactor, bool forked) {
  if (!forked) {
    inbox_close(reactor->inbox);
    shared_queue_drain(&reactor->inbox->queue, &reactor->completions);
    for (Completion *completion; (completion = reactor_take_completion(reactor));)
      completion->deliver(NULL, completion);
    if (reactor->pool) thread_pool_close(reactor->pool);
    mutex_destroy(&reactor->mutex);
  }
  inbox_release(reactor->inbox);
  waker_close(&reactor->observer_waker);
  poller_close(reactor->watches.poller);
  watches_free(&reactor->watches);
  timers_free(&reactor->timers);
  while (reactor->blocks.count) free(block_take(&reactor->blocks));
}

bool reactor_renew(Reactor *reactor) {
  Poller *poller;
  if (reactor->exposed || (reactor->pool && !thread_pool_renew(reactor->pool)) ||
      poller_open(&poller) != 0)
    return false;
  poller_close(reactor->watches.poller);
  watches_move(&reactor->watches, poller);
  reactor->inbox->poller = poller;
  reactor->inbox->sleepers = 0;
  mutex_init(&reactor->inbox->queue.mutex);
  mutex_init(&reactor->mutex);
  reactor->observing = false;
  reactor_remove_observer(reactor);
  return true;
}

Nanos reactor_deadline(const Reactor *reactor) {
  if (reactor->watches.ready || reactor->completions || inbox_has_completions(reactor->inbox))
    return AT_ONCE;
  return later(reactor_next_timer(reactor), reactor->coalesce_until);
}

bool reactor_spin_for_completion(Reactor *reactor) {
  if (reactor->expects_completion)
    reactor->expects_completion = thread_spin_until(&reactor->inbox->queue.signalled);
  return reactor->expects_completion;
}

static void sleep_on_poller(Reactor *reactor, Nanos deadline) {
  Inbox *inbox = reactor->inbox;
  if (reactor_spin_for_completion(reactor) && !reactor->watches.polled && !reactor->saw_event)
    return;
  if (!inbox_has_completions(inbox)) relay_renew();
  inbox->sleepers++;
  watches_poll(&reactor->watches, inbox_has_completions(inbox) ? AT_ONCE : deadline);
  inbox->sleepers--;
}

void reactor_poll(Reactor *reactor, Nanos limit) {
  Nanos deadline = limit == AT_ONCE ? AT_ONCE : earlier(limit, reactor_deadline(reactor));
  if (deadline == NEVER || clock_left(deadline) > 0)
    sleep_on_poller(reactor, deadline);
  else if ((reactor->watches.polled || reactor->saw_event) && !reactor->watches.ready)
    watches_poll(&reactor->watches, AT_ONCE);
  reactor->saw_event = false;
  if (!reactor->completions) shared_queue_drain(&reactor->inbox->queue, &reactor->completions);
}

void reactor_coalesce(Reactor *reactor, Nanos now, size_t fired) {
  if (fired > 1 && !reactor->frozen)
    reactor->coalesce_until =
        now - reactor->lead + earlier((Nanos)fired * COALESCE_PER_TIMER, MAX_COALESCE);
}

static void audit(struct Loop *loop, Timer *timer) {
  (void)loop;
  watches_audit(&CONTAINER_OF(timer, Reactor, audit)->watches);
}

void reactor_schedule_audit(Reactor *reactor) {
  Nanos foreign = (Nanos)reactor->watches.foreign;
  if (!foreign || timer_running(&reactor->audit)) return;
  reactor->audit.fire = audit;
  reactor->audit.deadline = reactor_now(reactor) + AUDIT_DELAY + foreign * AUDIT_DELAY_PER_WATCH;
  timer_start(reactor, &reactor->audit);
}

Completion *reactor_take_completion(Reactor *reactor) {
  Link *link = list_pop(&reactor->completions);
  return link ? CONTAINER_OF(link, Completion, link) : NULL;
}

bool timer_start(Reactor *reactor, Timer *timer) {
  timer_stop(reactor, timer);
  if (!timers_add(&reactor->timers, timer)) return false;
  if (UNLIKELY(reactor->alarm != AT_ONCE)) reactor_expect(reactor, reactor_next_timer(reactor));
  return true;
}
