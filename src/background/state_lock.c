#include "background/state_lock.h"

void state_lock_init(StateLock *lock, Poller *poller) {
  *lock = (StateLock){.poller = poller, .held = true};
  mutex_init(&lock->mutex);
  condition_init(&lock->changed);
}

void state_lock_destroy(StateLock *lock) {
  condition_destroy(&lock->changed);
  mutex_destroy(&lock->mutex);
}

/* The mutex is held for these two. */

static void grant(StateLock *lock, Ticket *ticket) {
  /* Its owner may be spinning, and the ticket gone as soon as it is granted. */
  const Waker *waker = ticket->waker;
  lock->held = true;
  ticket->granted = true;
  if (waker)
    waker_signal(waker);
  else
    condition_wake_all(&lock->changed);
}

static void enqueue(StateLock *lock, Ticket *ticket) {
  list_append(&lock->queue, &ticket->link);
  lock->contended = true;
  if (lock->in_poll) poller_wake(lock->poller);
  lock->in_poll = false;
}

void state_lock_request(StateLock *lock, Ticket *ticket) {
  mutex_lock(&lock->mutex);
  if (!ticket->granted && !ticket->revoked && !link_in_use(&ticket->link)) {
    if (lock->held)
      enqueue(lock, ticket);
    else
      grant(lock, ticket);
  }
  mutex_unlock(&lock->mutex);
}

bool state_lock_wait(StateLock *lock, Ticket *ticket, Nanos deadline) {
  if (ticket->waker) {
    while (!ticket->granted)
      if (!waker_wait(ticket->waker)) return false;
    return true;
  }
  mutex_lock(&lock->mutex);
  while (!ticket->granted && !ticket->revoked && clock_left(deadline) > 0)
    condition_wait(&lock->changed, &lock->mutex, deadline);
  bool granted = ticket->granted;
  mutex_unlock(&lock->mutex);
  return granted;
}

void state_lock_revoke(StateLock *lock, Ticket *ticket) {
  mutex_lock(&lock->mutex);
  ticket->revoked = true;
  list_discard(&lock->queue, &ticket->link);
  lock->contended = lock->queue != NULL;
  condition_wake_all(&lock->changed);
  mutex_unlock(&lock->mutex);
}

void state_lock_release(StateLock *lock) {
  mutex_lock(&lock->mutex);
  Link *next = list_pop(&lock->queue);
  lock->contended = lock->queue != NULL;
  lock->held = lock->in_poll = false;
  if (next) grant(lock, CONTAINER_OF(next, Ticket, link));
  mutex_unlock(&lock->mutex);
}

void state_lock_acquire(StateLock *lock, bool held) {
  Ticket ticket = {0};
  state_lock_request(lock, &ticket);
  if (held) state_lock_release(lock);
  if (!thread_spin_until(&ticket.granted)) state_lock_wait(lock, &ticket, NEVER);
}

bool state_lock_begin_poll(StateLock *lock) {
  mutex_lock(&lock->mutex);
  bool may = lock->in_poll = !lock->queue;
  mutex_unlock(&lock->mutex);
  return may;
}
