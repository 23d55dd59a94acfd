/* await_all, await_any, await_all_settled, race and first. Each listens to its inputs from the
 * call, or, if one of them takes something, from when it is wanted itself: until then it is not
 * known that anybody will get what is taken. When its last waiter leaves it leaves them too, and it
 * takes them up again if awaited. It holds its inputs while it listens; see give_back.c. */
#include "scheduler/diagnostics/diagnostics.h"

#include <stdio.h>

/* Its user values. The outcome replaces the first, so one that TAKES has the inputs in the second
 * too. */
enum { VALUES = 1, LASTING_VALUES, KEYS, USER_VALUES = KEYS };

#define NONE SIZE_MAX

/* What tells the five apart. */
typedef struct Rule {
  Kind kind;
  bool decisive[REJECTED + 1]; /* the states in which one input settles the combinator */
  bool gives_key, tolerates_failures;
  /* Replaces an input with its entry in the result, once all have settled and none decided. */
  void (*entry)(lua_State *L, const Promise *input);
} Rule;

typedef struct Combinator {
  Promise promise;
  bool joined;
  size_t count, remaining;
  size_t winner;   /* NONE if the outcome is made of all the inputs */
  Waiter inputs[]; /* `on` is NULL for a value that is not a promise */
} Combinator;

static const Rule *rule_of(const Combinator *combinator) {
  return (const Rule *)combinator->promise.kind;
}

static PromiseState state_of(const Waiter *input) {
  return input->on ? input->on->state : FULFILLED;
}

static bool is_decisive(const Combinator *combinator, const Waiter *input) {
  return rule_of(combinator)->decisive[state_of(input)];
}

static void push_item(lua_State *L, const Combinator *combinator, int list, size_t position) {
  promise_push(L, &combinator->promise);
  if (lua_getiuservalue(L, -1, list) == LUA_TNIL)
    lua_pushinteger(L, (lua_Integer)position + 1);
  else
    lua_rawgeti(L, -1, (lua_Integer)position + 1);
  lua_replace(L, -3);
  lua_pop(L, 1);
}

/* Outcomes */

/* The key and the winner are on top. */
static void fulfil_with_key(lua_State *L, Loop *loop, Combinator *combinator) {
  const Promise *winner = combinator->inputs[combinator->winner].on;
  int values = 1;
  if (winner) {
    values = promise_push_values(L, winner, -1);
    lua_remove(L, -values - 1);
  }
  values_pack(L, values + 1);
  promise_fulfil_packed(L, loop, &combinator->promise);
}

static void decide(lua_State *L, Loop *loop, Promise *promise, size_t position) {
  Combinator *combinator = (Combinator *)promise;
  const Promise *winner = combinator->inputs[position].on;
  combinator->winner = position;
  bool with_key = rule_of(combinator)->gives_key && !(winner && winner->state == REJECTED);
  if (with_key) push_item(L, combinator, KEYS, position);
  push_item(L, combinator, VALUES, position);
  if (with_key)
    fulfil_with_key(L, loop, combinator);
  else if (winner)
    promise_forward(L, loop, promise);
  else
    promise_fulfil(L, loop, promise, 1);
}

static void entry_first_value(lua_State *L, const Promise *input) {
  if (!input) return;
  promise_push_first(L, input, -1);
  lua_replace(L, -2);
}

static void entry_record(lua_State *L, const Promise *input) {
  int index = lua_gettop(L);
  lua_createtable(L, 0, 3);
  table_set_string(L, "status", input && input->state == REJECTED ? "rejected" : "fulfilled");
  if (!input) lua_pushvalue(L, index);
  values_pack(L, input ? promise_push_values(L, input, index) : 1);
  lua_rawgeti(L, -1, 1);
  lua_setfield(L, -3, "value");
  lua_setfield(L, -2, "values");
  lua_replace(L, index);
}

/* Replaces the table of errors. Below it is the first that is no cancellation, if there is one. */
static void wrap_errors(lua_State *L, Loop *loop, size_t count) {
  if (error_is_cancellation(L, loop, -2)) {
    lua_pop(L, 1);
    return;
  }
  bool has_text = lua_isstring(L, -2);
  if (lua_istable(L, -2)) { /* no __tostring: Lua code must not run while promises settle */
    lua_pushliteral(L, "message");
    has_text = lua_rawget(L, -3) == LUA_TSTRING;
    lua_replace(L, -3);
  }
  char first[200]; /* cut short, or nested failures would each repeat all those below */
  snprintf(first, sizeof first, "%s", has_text ? lua_tostring(L, -2) : "a value that is not text");
  error_push(L, "all_failed", "all %I promises failed, the first with: %s", (lua_Integer)count,
             first);
  lua_insert(L, -2);
  lua_setfield(L, -2, "errors");
}

static void push_first_failure(lua_State *L, Loop *loop, size_t count) {
  lua_rawgeti(L, -1, 1);
  for (size_t i = 2; i <= count && error_is_cancellation(L, loop, -1); i++) {
    lua_pop(L, 1);
    lua_rawgeti(L, -1, (lua_Integer)i);
  }
}

/* Its failure is made of all its inputs', so it has failed at the call only if they all have. */
static void note_failed_inputs(Combinator *combinator) {
  for (size_t i = 0; i < combinator->count; i++) {
    if (!combinator->inputs[i].on) continue; /* cancellation has made it forget that one */
    promise_note_failed_input(&combinator->promise, combinator->inputs[i].on);
    if (!(combinator->promise.flags & FAILED_AT_CALL)) return;
  }
}

static void complete(lua_State *L, Loop *loop, Promise *promise) {
  Combinator *combinator = (Combinator *)promise;
  const Rule *rule = rule_of(combinator);
  combinator->winner = NONE;
  promise_push(L, promise);
  int self = lua_gettop(L);
  lua_getiuservalue(L, self, VALUES);
  lua_createtable(L, (int)combinator->count, 0);
  for (size_t i = 0; i < combinator->count; i++) {
    lua_rawgeti(L, self + 1, (lua_Integer)i + 1);
    const Promise *input = combinator->inputs[i].on;
    if (input && input->state == REJECTED) failure_observe(L, loop, -1);
    rule->entry(L, input);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  bool failed = rule->decisive[FULFILLED];
  if (failed) {
    note_failed_inputs(combinator);
    push_first_failure(L, loop, combinator->count);
    lua_insert(L, -2);
  }
  lua_getiuservalue(L, self, KEYS);
  items_rebuild(L, combinator->count);
  if (failed) wrap_errors(L, loop, combinator->count);
  promise_settle_at(L, loop, promise, self, failed ? REJECTED : FULFILLED, 1);
  lua_settop(L, self - 1);
}

/* Waiting */

static void on_input(lua_State *L, Loop *loop, Waiter *input) {
  Combinator *combinator = (Combinator *)input->owner;
  if (is_decisive(combinator, input))
    decide(L, loop, input->owner, (size_t)(input - combinator->inputs));
  else if (--combinator->remaining == 0)
    complete(L, loop, input->owner);
}

static void ask_input(lua_State *L, Loop *loop, Combinator *combinator, size_t position) {
  push_item(L, combinator, VALUES, position);
  promise_visit(L, loop, combinator->inputs[position].on->kind->on_poll);
}

/* A sleep that nobody has waited for does not know that its time has come. The earliest goes
 * first, so that it is the one to win. */
static void settle_overdue_sleeps(lua_State *L, Loop *loop, Combinator *combinator) {
  Nanos earliest = NEVER;
  size_t position = NONE;
  for (size_t i = 0; i < combinator->count; i++) {
    const Promise *input = combinator->inputs[i].on;
    Nanos since = input ? sleep_overdue_since(loop, input) : NEVER;
    if (since != NEVER && !rule_of(combinator)->decisive[FULFILLED])
      ask_input(L, loop, combinator, i);
    else if (since < earliest)
      earliest = since, position = i;
  }
  if (position != NONE) ask_input(L, loop, combinator, position);
}

/* Holds the inputs, counts those that are pending, and finds the first to have settled decisively.
 */
static size_t survey(Combinator *combinator) {
  size_t winner = NONE;
  combinator->remaining = 0;
  for (size_t i = 0; i < combinator->count; i++) {
    const Waiter *input = &combinator->inputs[i];
    combinator->remaining += !state_of(input);
    if (input->on) promise_hold(input->on);
    if (!is_decisive(combinator, input)) continue;
    const Promise *best = winner == NONE ? NULL : combinator->inputs[winner].on;
    if (winner == NONE || (best && (!input->on || input->on->id < best->id))) winner = i;
  }
  return winner;
}

/* It joins them all before it wants any, so that it hears whatever wanting one sets off. */
static void join_inputs(lua_State *L, Loop *loop, Combinator *combinator) {
  Waiter *inputs = combinator->inputs;
  combinator->promise.flags |= PINNED;
  promise_push(L, &combinator->promise);
  lua_getiuservalue(L, -1, VALUES);
  for (size_t i = 0; i < combinator->count; i++) {
    if (!inputs[i].on || state_of(&inputs[i])) continue;
    if (!inputs[i].on->anchor) {
      lua_rawgeti(L, -1, (lua_Integer)i + 1);
      promise_anchor(L, loop, inputs[i].on, -1);
      lua_pop(L, 1);
    }
    waiter_join(L, loop, inputs[i].on, &inputs[i]);
  }
  for (size_t i = 0; i < combinator->count && promise_pending(&combinator->promise); i++) {
    if (!inputs[i].on || !link_in_use(&inputs[i].link) || !inputs[i].on->kind->on_wait) continue;
    promise_visit_anchored(L, loop, inputs[i].on, promise_tell_wanted);
  }
  lua_pop(L, 2);
}

static void start_listening(lua_State *L, Loop *loop, Promise *promise) {
  Combinator *combinator = (Combinator *)promise;
  if (combinator->joined || !promise_pending(promise)) return;
  settle_overdue_sleeps(L, loop, combinator);
  if (combinator->joined || !promise_pending(promise)) return;
  combinator->joined = true;
  size_t winner = survey(combinator);
  if (winner != NONE)
    decide(L, loop, promise, winner);
  else if (combinator->remaining == 0)
    complete(L, loop, promise);
  else
    join_inputs(L, loop, combinator);
}

/* Lets go of the inputs that make up its outcome, or of the others. The last goes first, which is
 * the cheapest order for a source to take things back in. */
static void let_go(lua_State *L, Loop *loop, Combinator *combinator, bool of_outcome) {
  bool delivers = of_outcome || combinator->promise.state == FULFILLED;
  for (size_t i = combinator->count; i-- > 0;) {
    Promise *input = combinator->inputs[i].on;
    bool in_outcome = delivers && (combinator->winner == NONE || combinator->winner == i);
    if (!input || in_outcome != of_outcome || !promise_unhold(input)) continue;
    push_item(L, combinator, VALUES, i);
    promise_reclaim_later(L, loop);
  }
}

static void stop_listening(lua_State *L, Loop *loop, Promise *promise) {
  Combinator *combinator = (Combinator *)promise;
  if (!combinator->joined) return;
  combinator->joined = false;
  let_go(L, loop, combinator, false);
}

static void on_reopen(lua_State *L, Loop *loop, Promise *promise) {
  lua_getiuservalue(L, -2, LASTING_VALUES);
  lua_setiuservalue(L, -3, VALUES);
  let_go(L, loop, (Combinator *)promise, true);
}

static void on_abandon(lua_State *L, Loop *loop, Promise *promise) {
  promise->flags &= ~PINNED;
  promise_leave_inputs(L, loop, promise);
  stop_listening(L, loop, promise);
}

static void on_poll(lua_State *L, Loop *loop, Promise *promise) {
  if (((Combinator *)promise)->joined) return;
  start_listening(L, loop, promise);
  if (promise_pending(promise)) on_abandon(L, loop, promise);
}

/* Passing cancellation down makes it forget its inputs, so it lets go of them first. */
static void on_cancel(lua_State *L, Loop *loop, Promise *promise) {
  stop_listening(L, loop, promise);
  cancel_inputs(L, loop, promise);
  promise_reject_cancelled(L, loop, promise);
}

static Waiter *inputs_of(lua_State *L, Promise *promise, Waiter *previous) {
  (void)L;
  Combinator *combinator = (Combinator *)promise;
  Waiter *next = previous ? previous + 1 : combinator->inputs;
  return next < combinator->inputs + combinator->count ? next : NULL;
}

static int combine(lua_State *L, Loop *loop, const Rule *rule) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 1);
  size_t count = items_push(L, 1); /* the table, its values, their keys */
  luaL_argcheck(L, count > 0 || !rule->decisive[FULFILLED], 1,
                "the table is empty, so nothing could ever win");
  Combinator *combinator =
      promise_new(L, loop, &rule->kind, sizeof *combinator + count * sizeof(Waiter), USER_VALUES);
  Promise *promise = &combinator->promise;
  combinator->count = 0;
  combinator->joined = false;
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, 2, (lua_Integer)i + 1);
    Promise *input = promise_coerce(L, loop, -1);
    combinator->inputs[i] = (Waiter){.on = input, .owner = promise};
    if (input) promise->traits |= input->traits & TAKES;
    if (input && rule->tolerates_failures) failure_observe(L, loop, -1);
    lua_rawseti(L, 2, (lua_Integer)i + 1);
  }
  combinator->count = count;
  lua_replace(L, 1);
  lua_setiuservalue(L, 1, KEYS);
  if (promise->traits & TAKES) {
    user_value_copy(L, 1, LASTING_VALUES, -1);
  }
  lua_setiuservalue(L, 1, VALUES);
  if (promise->traits & TAKES) return 1;
  lua_pushvalue(L, 1);
  promise_visit(L, loop, start_listening);
  return 1;
}

#define KIND(title)                                                                                \
  {                                                                                                \
    .name = (title), .on_wait = start_listening, .on_poll = on_poll, .on_abandon = on_abandon,     \
    .on_settle = stop_listening, .on_cancel = on_cancel, .on_reopen = on_reopen,                   \
    .next_input = inputs_of, .on_input = on_input                                                  \
  }

static int await_all(lua_State *L, Loop *loop) {
  static const Rule rule = {KIND("await_all"), .decisive[REJECTED] = true,
                            .entry = entry_first_value};
  return combine(L, loop, &rule);
}

static int await_any(lua_State *L, Loop *loop) {
  static const Rule rule = {KIND("await_any"), .decisive[FULFILLED] = true,
                            .tolerates_failures = true, .entry = entry_first_value};
  return combine(L, loop, &rule);
}

static int await_all_settled(lua_State *L, Loop *loop) {
  static const Rule rule = {KIND("await_all_settled"), .entry = entry_record};
  return combine(L, loop, &rule);
}

static int race(lua_State *L, Loop *loop) {
  static const Rule rule = {KIND("race"), .decisive = {[FULFILLED] = true, [REJECTED] = true}};
  return combine(L, loop, &rule);
}

static int first(lua_State *L, Loop *loop) {
  static const Rule rule = {KIND("first"), .decisive = {[FULFILLED] = true, [REJECTED] = true},
                            .gives_key = true};
  return combine(L, loop, &rule);
}

INTERNAL const Function combinator_functions[] = {{"await_all", await_all, MUTATES},
                                                  {"await_any", await_any, MUTATES},
                                                  {"await_all_settled", await_all_settled, MUTATES},
                                                  {"race", race, MUTATES},
                                                  {"first", first, MUTATES},
                                                  {0}};
