/* How a thread, or a host's poller, sleeps on the reactor's behalf. The owner publishes a deadline,
 * and recalls the sleeper if that is earlier than the last. The sleeper takes no event. */
#include "reactor/reactor.h"

int reactor_admit_observer(Reactor *reactor) { return waker_open(&reactor->recall); }

void reactor_dismiss_observer(Reactor *reactor) {
  reactor->alarm = AT_ONCE;
  waker_close(&reactor->recall);
  if (reactor->exposed) poller_wake(reactor->watches.poller);
}

int reactor_expose(Reactor *reactor, Nanos deadline) {
  int fd = poller_descriptor(reactor->watches.poller);
  if (fd < 0 || reactor->exposed) return fd;
  reactor->exposed = true;
  reactor->inbox->sleepers++;
  reactor_publish(reactor, reactor->inbox->has_completions ? AT_ONCE : deadline);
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
  reactor->inbox->sleepers++;
  bool stirred = reactor->inbox->has_completions;
  for (Nanos deadline; (deadline = next_sleep(reactor, stirred)) != AT_ONCE;)
    stirred = poller_observe(reactor->watches.poller, &reactor->recall, deadline);
  reactor->inbox->sleepers--;
}
