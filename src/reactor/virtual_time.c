/* The timers' clock, frozen: see reactor_freeze. */
#include "reactor/reactor.h"

/* This leaves room to add the longest delay without overflow. */
#define END_OF_VIRTUAL_TIME (INT64_MAX / 2)

void reactor_freeze(Reactor *reactor) {
  /* On a whole millisecond, differences of the time come out exact in floating point. */
  if (!reactor->frozen) reactor->frozen_at = (reactor_now(reactor) / MILLISECOND + 1) * MILLISECOND;
  reactor->frozen++;
  reactor->frozen_since = clock_now();
  reactor->coalesce_until = AT_ONCE;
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
  else if (!reactor->watches.ready && !reactor->completions)
    reactor->frozen_at += left;
  reactor->frozen_since = now;
}
