/* The wake-up thread only waits. When the loop has work it tells the host, and it does not look
 * again until the host has taken a turn. Lua never runs on it. */
#include "embed/host.h"

#include <errno.h>

/* Returns false if the thread is to stop. */
static bool wait_for_step(Host *host) {
  mutex_lock(&host->mutex);
  while (host->woken && !host->stopping) condition_wait(&host->stepped, &host->mutex, NEVER);
  mutex_unlock(&host->mutex);
  return !host->stopping;
}

static void *watch_loop(void *argument) {
  Host *host = argument;
  Reactor *reactor = loop_reactor(host->loop);
  do {
    reactor_observe(reactor);
    if (host->stopping) break;
    host->woken = true;
    host->wake(host->wake_data);
  } while (wait_for_step(host));
  return NULL;
}

static bool was_woken(const Loop *loop) { return host_of(loop)->woken; }

/* The new deadline has been published. If the thread saw something after the turn's poll, it sees
 * that again at once. */
static void on_turn_ended(Loop *loop) {
  Host *host = host_of(loop);
  if (!host->woken) return;
  mutex_lock(&host->mutex);
  host->woken = false;
  condition_wake_one(&host->stepped);
  mutex_unlock(&host->mutex);
}

static void stop(Host *host, Loop *loop) {
  mutex_lock(&host->mutex);
  host->stopping = true;
  condition_wake_one(&host->stepped);
  mutex_unlock(&host->mutex);
  reactor_publish(loop_reactor(loop), AT_ONCE);
  thread_join(host->thread);
  reactor_remove_observer(loop_reactor(loop));
  host->wake = NULL;
  loop_driver(loop)->wakeup_thread = NULL;
}

int host_set_wakeup(Host *host, void (*wake)(void *data), void *data) {
  static const WakeupThread wakeup_thread = {was_woken, on_turn_ended};
  Loop *loop = host_loop(host);
  if (!loop) return wake ? EBADF : 0;
  if (host->wake) stop(host, loop);
  if (!wake) return 0;
  if (!HAS_LOOP_THREAD) return ENOSYS;
  if (!background_try_stop(loop)) return EBUSY;
  int error = reactor_add_observer(loop_reactor(loop));
  if (error) return error;
  turn_publish(loop);
  host->wake = wake;
  host->wake_data = data;
  host->woken = host->stopping = false;
  error = thread_start(&host->thread, watch_loop, host, NULL);
  if (error) {
    host->wake = NULL;
    reactor_remove_observer(loop_reactor(loop));
  } else {
    loop_driver(loop)->wakeup_thread = &wakeup_thread;
  }
  return error;
}
