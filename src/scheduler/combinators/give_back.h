/* What a request takes for a combinator or a time-out is only on loan, because that promise, or one
 * further out, may never deliver it. Until Lua code could see it, it can be given back:
 *
 *   UNSEEN     it was taken with no waiter, because a request behind it was wanted
 *   UNCLAIMED  it is on loan to the promise's one waiter
 *   FORWARDED  it has become part of that waiter's outcome, which is on loan in turn
 *   RECALLED   the waiter will not deliver, so it is about to be given back
 *
 * Giving back makes every promise on the way pending again, so each can be awaited anew. */
#ifndef EVLOOP_SCHEDULER_COMBINATORS_GIVE_BACK_H
#define EVLOOP_SCHEDULER_COMBINATORS_GIVE_BACK_H

#include "scheduler/core/promise.h"

BEGIN_INTERNAL

/* The user value in which a combinator or time-out that TAKES keeps its input, or the list of them,
 * because the outcome replaces the first. */
#define LASTING_INPUTS 2

/* Whether what the promise is being fulfilled with would be on loan. */
static inline bool claim_stays_open(const Promise *promise) {
  return promise_has_one_waiter(promise) &&
         CONTAINER_OF(promise->waiters, Waiter, link)->owner->flags & TAKES;
}

/* A request has been fulfilled with something that can be given back. */
static inline void claim_open(Promise *request) {
  if (!request->waiters)
    request->flags |= UNSEEN;
  else if (claim_stays_open(request))
    request->flags |= UNCLAIMED;
}

/* A combinator or time-out begins to listen to an input, which may have settled already. */
static inline void claim_take_over(Promise *input) {
  bool unseen = input->flags & UNSEEN;
  promise_claim(input);
  if (unseen) input->flags |= UNCLAIMED;
}

/* The promise is being fulfilled with the outcome of this input. */
static inline void claim_forward(Promise *input, Promise *promise) {
  if (!(input->flags & UNCLAIMED)) return;
  promise_claim(input);
  if (!claim_stays_open(promise)) return;
  input->flags |= FORWARDED;
  promise->flags |= UNCLAIMED;
}

static inline void claim_recall(Promise *input) {
  promise_claim(input);
  input->flags |= RECALLED;
}

/* Has what the promise's recalled inputs took given back after the outermost visit, together with
 * all else that is recalled until then. */
PromiseCallback claims_give_back_soon;

END_INTERNAL

#endif
