/* How a thread, or a host's poller, sleeps on the reactor's behalf. The owner publishes a deadline,
 * and wakes the sleeper if that is earlier than the last. The sleeper takes no event. */
#include "reactor/reactor.h"

int reactor_add_observer(Reactor *reactor) { return waker_open(&reactor->observer_waker); }

void reactor_remove_observer(Reactor *reactor) {
  reactor->alarm = AT_ONCE;
  waker_close(&reactor->observer_waker);
  if (reactor->exposed) poller_wake(reactor->watches.poller);
}

int reactor_expose(Reactor *reactor, Nanos deadline) {
  int fd = poller_descriptor(reactor->watches.poller);
  if (fd < 0 || reactor->exposed) return fd;
  reactor->exposed = true;
  reactor->inbox->sleepers++;
  reactor_publish(reactor, inbox_has_completions(reactor->inbox) ? AT_ONCE : deadline);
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
  if (asleep) waker_signal(&reactor->observer_waker);
}

void reactor_withdraw(Reactor *reactor) {
  reactor->alarm = AT_ONCE;
  reactor->saw_event = true;
}

/* Returns the deadline to sleep until, or AT_ONCE if the sleeping is over. */
static Nanos next_sleep(Reactor *reactor, bool saw_event) {
  mutex_lock(&reactor->mutex);
  Nanos deadline = saw_event || clock_left(reactor->published) == 0 ? AT_ONCE : reactor->published;
  reactor->observing = deadline != AT_ONCE;
  mutex_unlock(&reactor->mutex);
  return deadline;
}

void reactor_observe(Reactor *reactor) {
  reactor->inbox->sleepers++;
  bool saw_event = inbox_has_completions(reactor->inbox);
  for (Nanos deadline; (deadline = next_sleep(reactor, saw_event)) != AT_ONCE;)
    saw_event = poller_observe(reactor->watches.poller, &reactor->observer_waker, deadline);
  reactor->inbox->sleepers--;
}
