#include "scheduler/combinators/when_settled.h"

#include "scheduler/core/cancel.h"
#include "scheduler/diagnostics/failures.h"

typedef struct Quiet {
  Promise promise;
  Waiter input;
} Quiet;

static Waiter *inputs(lua_State *L, Promise *promise, Waiter *previous) {
  (void)L;
  return previous ? NULL : &((Quiet *)promise)->input;
}

/* A failure that had a waiter has not been noted as unobserved. If this is the last, it is now. */
static void heard(lua_State *L, Loop *loop, Waiter *waiter) {
  Promise *input = waiter->on;
  if (input->flags & REJECTED && !(input->flags & UNOBSERVED)) {
    promise_push(L, input);
    failure_occurred(L, loop, input, lua_gettop(L));
    lua_pop(L, 1);
  }
  promise_fulfil(L, loop, waiter->owner, 0);
}

static int when_settled(lua_State *L) {
  static const Kind kind = {.name = "wait",
                            .flags = SUPERVISOR,
                            .on_cancel = cancel_reject,
                            .next_input = inputs,
                            .on_input = heard};
  Loop *loop = loop_enter(L);
  Promise *input = promise_check(L, loop, 1);
  Quiet *quiet = promise_new(L, loop, &kind, sizeof *quiet, 1);
  quiet->input = (Waiter){.owner = &quiet->promise};
  if (!promise_pending(input)) {
    quiet->promise.flags |= FULFILLED;
    return 1;
  }
  promise_anchor(L, loop, input, 1);
  promise_pin(L, loop, &quiet->promise, -1);
  promise_join(L, loop, input, &quiet->input);
  return 1;
}

const luaL_Reg when_settled_functions[] = {{"when_settled", when_settled}, {NULL, NULL}};
