#include "reactor/reactor.h"

#include <errno.h>

/* A wake-up costs several microseconds of CPU, which is more than ten timers do. */
#define REST_PER_TIMER (25 * MICROSECOND)
#define LONGEST_REST MILLISECOND

/* This leaves room to add the longest delay without overflow. */
#define END_OF_VIRTUAL_TIME (INT64_MAX / 2)

#define AUDIT_DELAY (50 * MILLISECOND)
#define AUDIT_DELAY_PER_WATCH (100 * MICROSECOND)

int reactor_open(Reactor *reactor) {
  *reactor = (Reactor){.alarm = AT_ONCE, .recall = WAKER_CLOSED};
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

static void discard_mail(List list) {
  for (Link *link; (link = list_pop(&list));) {
    Mail *mail = OWNER_OF(link, Mail, link);
    mail->deliver(NULL, mail);
  }
}

int reactor_submit(Reactor *reactor, Call *call) {
  reactor->mail_is_near = true;
  if (!reactor->pool) reactor->pool = pool_open(reactor->inbox);
  return reactor->pool ? pool_submit(reactor->pool, call) : ENOMEM;
}

void reactor_close(Reactor *reactor, bool forked) {
  if (!forked) {
    discard_mail(reactor->mail);
    discard_mail(inbox_close(reactor->inbox));
    if (reactor->pool) pool_close(reactor->pool);
    mutex_destroy(&reactor->mutex);
  }
  inbox_release(reactor->inbox);
  waker_close(&reactor->recall);
  poller_close(reactor->watches.poller);
  watches_free(&reactor->watches);
  timers_free(&reactor->timers);
}

Nanos reactor_deadline(const Reactor *reactor) {
  if (reactor->watches.ready || reactor->mail || reactor->inbox->has_mail) return AT_ONCE;
  return later(reactor_next_timer(reactor), reactor->rest_until);
}

bool reactor_catch_mail(Reactor *reactor) {
  if (reactor->mail_is_near) reactor->mail_is_near = thread_spin_until(&reactor->inbox->has_mail);
  return reactor->mail_is_near;
}

static void sleep_on_poller(Reactor *reactor, Nanos deadline) {
  Inbox *inbox = reactor->inbox;
  if (reactor_catch_mail(reactor) && !reactor->watches.polled && !reactor->stirred) return;
  bool observed = inbox->wants_waking;
  if (!observed) inbox->wants_waking = true;
  watches_poll(&reactor->watches, inbox->has_mail ? AT_ONCE : deadline);
  if (!observed) atomic_store_explicit(&inbox->wants_waking, false, memory_order_relaxed);
}

void reactor_poll(Reactor *reactor, Nanos limit) {
  Nanos deadline = limit == AT_ONCE ? AT_ONCE : earlier(limit, reactor_deadline(reactor));
  if (deadline == NEVER || clock_left(deadline) > 0)
    sleep_on_poller(reactor, deadline);
  else if (reactor->watches.polled || reactor->stirred)
    watches_poll(&reactor->watches, AT_ONCE);
  reactor->stirred = false;
  if (!reactor->mail) reactor->mail = inbox_take(reactor->inbox);
}

void reactor_freeze(Reactor *reactor) {
  /* On a whole millisecond, differences of the time come out exact in floating point. */
  if (!reactor->frozen) reactor->frozen_at = (reactor_now(reactor) / MILLISECOND + 1) * MILLISECOND;
  reactor->frozen++;
  reactor->frozen_since = clock_now();
  reactor->rest_until = AT_ONCE;
}

void reactor_thaw(Reactor *reactor) {
  if (!reactor->frozen || --reactor->frozen) return;
  reactor->lead = reactor->frozen_at - clock_now();
  reactor_expect(reactor, reactor_next_timer(reactor));
}

void reactor_poll_virtually(Reactor *reactor, Nanos limit, bool jump) {
  Nanos next = timers_next(&reactor->timers);
  Nanos left = next > END_OF_VIRTUAL_TIME ? NEVER : later(next - reactor->frozen_at, 0);
  jump = jump && left != NEVER;
  reactor_poll(reactor, jump ? AT_ONCE : earlier(limit, time_after(reactor->frozen_since, left)));
  Nanos now = clock_now();
  if (!jump)
    reactor->frozen_at += earlier(now - reactor->frozen_since, left);
  else if (!reactor->watches.ready && !reactor->mail)
    reactor->frozen_at += left;
  reactor->frozen_since = now;
}

void reactor_rest(Reactor *reactor, Nanos now, size_t fired) {
  if (fired > 1 && !reactor->frozen)
    reactor->rest_until =
        now - reactor->lead + earlier((Nanos)fired * REST_PER_TIMER, LONGEST_REST);
}

static void audit(struct Loop *loop, Timer *timer) {
  (void)loop;
  watches_audit(&OWNER_OF(timer, Reactor, audit)->watches);
}

void reactor_suspect(Reactor *reactor) {
  Nanos foreign = (Nanos)reactor->watches.foreign;
  if (!foreign || timer_running(&reactor->audit)) return;
  reactor->audit.fire = audit;
  reactor->audit.deadline = reactor_now(reactor) + AUDIT_DELAY + foreign * AUDIT_DELAY_PER_WATCH;
  timer_start(reactor, &reactor->audit);
}

Mail *reactor_take_mail(Reactor *reactor) {
  Link *link = list_pop(&reactor->mail);
  return link ? OWNER_OF(link, Mail, link) : NULL;
}

bool timer_start(Reactor *reactor, Timer *timer) {
  timer_stop(reactor, timer);
  if (!timers_add(&reactor->timers, timer)) return false;
  if (RARELY(reactor->alarm != AT_ONCE)) reactor_expect(reactor, reactor_next_timer(reactor));
  return true;
}

int reactor_admit_observer(Reactor *reactor) {
  int error = waker_open(&reactor->recall);
  if (!error) reactor->inbox->wants_waking = true;
  return error;
}

void reactor_dismiss_observer(Reactor *reactor) {
  reactor->inbox->wants_waking = reactor->exposed;
  reactor->alarm = AT_ONCE;
  waker_close(&reactor->recall);
  if (reactor->exposed) poller_wake(reactor->watches.poller);
}

int reactor_expose(Reactor *reactor, Nanos deadline) {
  int fd = poller_descriptor(reactor->watches.poller);
  if (fd < 0 || reactor->exposed) return fd;
  reactor->exposed = true;
  reactor->inbox->wants_waking = true;
  reactor_publish(reactor, reactor->inbox->has_mail ? AT_ONCE : deadline);
  return fd;
}

void reactor_publish(Reactor *reactor, Nanos deadline) {
  reactor->alarm = deadline;
  if (reactor->exposed) poller_set_alarm(reactor->watches.poller, deadline);
  mutex_lock(&reactor->mutex);
  bool asleep = reactor->observing && deadline < reactor->published;
  reactor->published = deadline;
  if (asleep) reactor->observing = false;
  mutex_unlock(&reactor->mutex);
  if (asleep) waker_signal(&reactor->recall);
}

void reactor_withdraw(Reactor *reactor) {
  reactor->alarm = AT_ONCE;
  reactor->stirred = true;
}

/* Returns the deadline to sleep until, or AT_ONCE if the sleeping is over. */
static Nanos next_sleep(Reactor *reactor, bool stirred) {
  mutex_lock(&reactor->mutex);
  Nanos deadline = stirred || clock_left(reactor->published) == 0 ? AT_ONCE : reactor->published;
  reactor->observing = deadline != AT_ONCE;
  mutex_unlock(&reactor->mutex);
  return deadline;
}

void reactor_observe(Reactor *reactor) {
  bool stirred = false;
  for (Nanos deadline; (deadline = next_sleep(reactor, stirred)) != AT_ONCE;)
    stirred = poller_observe(reactor->watches.poller, &reactor->recall, deadline);
}
