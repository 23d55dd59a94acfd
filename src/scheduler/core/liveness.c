/* What keeps the loop alive: tasks that are ready, and operations that the reactor will settle. An
 * unref'd promise is *weak*, and so is what is waited for only on its behalf. Weak ones keep
 * nothing alive. */
#include "scheduler/diagnostics/diagnostics.h"

#include "platform/array.h"

#include <stdlib.h>

/* Work that somebody else started is not made weak by being waited for. */
static bool waits_weakly(const Waiter *waiter) {
  return waiter->owner->flags & WEAK &&
         (waiter->on->traits & PASSIVE || waiter->owner->traits & SUPERVISOR ||
          waiter->on->starter == promise_author(waiter->owner));
}

/* A waiter that is found to be strong becomes a *witness*. There is no need to search again until
 * a witness leaves or turns weak. */
static bool take_as_witness(Link *link) {
  const Waiter *waiter = CONTAINER_OF(link, Waiter, link);
  if (waits_weakly(waiter)) return false;
  waiter->owner->flags |= WITNESS;
  waiter->on->flags |= HAS_WITNESS;
  return true;
}

static void doubt_witness(const Waiter *waiter) {
  if (waiter->owner->flags & WITNESS) waiter->on->flags &= ~HAS_WITNESS;
}

/* A promise's `unchecked` says how many of its newest waiters may be strong, so that a crowd of
 * weak ones is not searched for each that joins it. It is 0, or wraps round to that, if any may be.
 */
static bool has_strong_waiter(Promise *promise) {
  if (promise->flags & HAS_WITNESS) return true;
  size_t left = promise->unchecked ? promise->unchecked : SIZE_MAX;
  Link *newer = promise->waiters;
  for (Link *older = newer; older && left-- > 0; older = list_after(promise->waiters, older)) {
    newer = newer->previous;
    if (take_as_witness(older) || take_as_witness(newer)) return true;
  }
  promise->unchecked = 1;
  return false;
}

static bool should_be_weak(Promise *promise) {
  return promise->flags & UNREFERENCED || (promise->waiters && !has_strong_waiter(promise));
}

static void reweigh(lua_State *L, Loop *loop, Promise *promise) {
  if (!promise_pending(promise) || should_be_weak(promise) == ((promise->flags & WEAK) != 0))
    return;
  promise->flags ^= WEAK;
  liveness_count(loop, promise);
  EACH_INPUT(input, L, promise) {
    if (!link_in_use(&input->link)) continue;
    if (promise->flags & WEAK)
      doubt_witness(input);
    else
      input->on->unchecked = 0;
    promise_visit_anchored(L, loop, input->on, reweigh);
  }
}

void liveness_joined(lua_State *L, Loop *loop, const Waiter *waiter) {
  liveness_count(loop, waiter->on);
  if (waiter->on->unchecked) waiter->on->unchecked++;
  if (waits_weakly(waiter) == ((waiter->on->flags & WEAK) != 0)) return;
  promise_visit_anchored(L, loop, waiter->on, reweigh);
}

void liveness_left(lua_State *L, Loop *loop, const Waiter *waiter) {
  doubt_witness(waiter);
  bool weak = waiter->on->flags & WEAK;
  if (waiter->on->waiters ? weak : !weak) return;
  promise_visit_anchored(L, loop, waiter->on, reweigh);
}

void promise_unref(lua_State *L, Loop *loop, Promise *promise) {
  promise->flags |= promise->anchor ? UNREFERENCED : UNREFERENCED | WEAK;
  loop->used.unref = true;
  if (promise->anchor) promise_visit_anchored(L, loop, promise, reweigh);
}

bool promise_is_weak(const Promise *promise) { return promise->flags & WEAK; }

static bool any_strong(List tasks) {
  LIST_EACH(link, tasks) {
    if (!(CONTAINER_OF(link, Waiter, link)->owner->flags & WEAK)) return true;
  }
  return false;
}

bool loop_alive(const Loop *loop) {
  return loop->alive > 0 || loop->agenda.deferred || any_strong(loop->agenda.ready) ||
         any_strong(loop->agenda.yielded);
}

typedef struct Search {
  Promise **seen;
  size_t count, capacity;
} Search;

/* Returns true if the search is over: running out of memory must not look like a deadlock. */
static bool consider(Search *search, Promise *promise) {
  if (promise->flags & MARKED) return false;
  if (promise_active(promise) || task_runnable(promise)) return true;
  if (!ARRAY_RESERVE(search->seen, search->capacity, search->count + 1)) return true;
  promise->flags |= MARKED;
  search->seen[search->count++] = promise;
  return false;
}

bool liveness_reaches(lua_State *L, Promise *promise) {
  Search search = {0};
  bool found = consider(&search, promise);
  for (size_t next = 0; !found && next < search.count; next++) {
    EACH_INPUT(input, L, search.seen[next]) {
      if (!found && link_in_use(&input->link)) found = consider(&search, input->on);
    }
  }
  for (size_t i = 0; i < search.count; i++) search.seen[i]->flags &= ~MARKED;
  free(search.seen);
  return found;
}
