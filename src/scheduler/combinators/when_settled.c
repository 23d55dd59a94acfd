/* For evloop's own Lua code: a promise that another has settled, which observes nothing, and does
 * not keep cancellation from passing down to the other. */
#include "scheduler/diagnostics/diagnostics.h"

typedef struct Watcher {
  Promise promise;
  Waiter input;
} Watcher;

static void on_input(lua_State *L, Loop *loop, Waiter *waiter) {
  promise_fulfil(L, loop, waiter->owner, 0);
}

static int when_settled(lua_State *L, Loop *loop) {
  static const Kind kind = {.name = "wait",
                            .traits = SUPERVISOR,
                            .on_cancel = promise_reject_cancelled,
                            .next_input = promise_sole_input,
                            .on_input = on_input};
  Promise *input = promise_check(L, loop, 1);
  Watcher *watcher = promise_new(L, loop, &kind, sizeof *watcher, 1);
  watcher->input = (Waiter){.owner = &watcher->promise};
  if (!promise_pending(input)) {
    watcher->promise.state = FULFILLED;
    return 1;
  }
  anchor_reserve(L, loop);
  promise_anchor(L, loop, input, 1);
  promise_pin(L, loop, &watcher->promise, -1);
  waiter_join(L, loop, input, &watcher->input);
  return 1;
}

INTERNAL const Function when_settled_functions[] = {{"when_settled", when_settled, MUTATES}, {0}};
