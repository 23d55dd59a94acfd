#include "scheduler/core/wait_queue.h"

#include "scheduler/combinators/give_back.h"
#include "scheduler/core/liveness.h"

/* A taker that can give back keeps its source in a second user value, as the first gets the
 * outcome. */
enum { SOURCE = 1, LASTING_SOURCE };

static void enter(Taker *taker) {
  list_append(&taker->line->takers, &taker->link);
  taker->promise.flags |= PINNED;
}

static int source_value(const Line *line) { return line->rule->put_back ? LASTING_SOURCE : SOURCE; }

void taker_init(lua_State *L, Taker *taker, Line *line) {
  taker->link = (Link){0};
  taker->line = line;
  taker->wanted = false;
  if (line->unreferenced) taker->promise.flags |= UNREFERENCED | WEAK;
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, source_value(line));
}

void *taker_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, Line *line) {
  Taker *taker = promise_new(L, loop, kind, size, source_value(line));
  taker_init(L, taker, line);
  promise_anchor(L, loop, &taker->promise, -1);
  enter(taker);
  return taker;
}

static void push_source(lua_State *L, const Taker *taker) {
  promise_push(L, &taker->promise);
  lua_getiuservalue(L, -1, source_value(taker->line));
}

void line_push_source(lua_State *L, const Line *line) {
  push_source(L, OWNER_OF(line->takers, Taker, link));
  lua_replace(L, -2);
}

/* The source is held on the stack, because its last taker lets go of it. */
static int serve(lua_State *L, Loop *loop, Line *line) {
  bool served = true;
  push_source(L, OWNER_OF(line->takers, Taker, link));
  int top = lua_gettop(L);
  while (served && line->wanted) {
    Taker *taker = OWNER_OF(line->takers, Taker, link);
    promise_push(L, &taker->promise);
    served = line->rule->take(L, loop, taker);
    lua_settop(L, top);
  }
  return top - 2;
}

void line_serve(lua_State *L, Loop *loop, Line *line) {
  /* A finaliser, or what a settled taker sets off, may come back here. The outer call goes on. An
   * error may also have left the mark behind, so it counts only within one turn. */
  if (!line->wanted || (line->serving && line->serving_turn == loop->turns)) return;
  luaL_checkstack(L, 16, NULL);
  line->serving = true;
  line->serving_turn = loop->turns;
  int top = serve(L, loop, line);
  line->serving = false;
  if (line->rule->changed) line->rule->changed(loop, line);
  lua_settop(L, top);
}

void line_reject_all(lua_State *L, Loop *loop, Line *line) {
  while (line->takers) {
    Promise *promise = &OWNER_OF(line->takers, Taker, link)->promise;
    promise->flags |= OBSERVED;
    lua_pushvalue(L, -1);
    promise_reject(L, loop, promise);
  }
  lua_pop(L, 1);
}

void line_unref(lua_State *L, Loop *loop, Line *line) {
  line->unreferenced = loop->has_unrefs = true;
  LIST_EACH(link, line->takers) {
    promise_push(L, &OWNER_OF(link, Taker, link)->promise);
    liveness_unref(L, loop, lua_gettop(L));
    lua_pop(L, 1);
  }
}

void taker_wanted(lua_State *L, Loop *loop, Promise *promise) {
  Taker *taker = (Taker *)promise;
  if (!link_in_use(&taker->link)) enter(taker);
  taker_want(taker);
  line_serve(L, loop, taker->line);
}

void taker_deserted(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  Taker *taker = (Taker *)promise;
  Line *line = taker->line;
  if (!link_in_use(&taker->link)) return;
  list_remove(&line->takers, &taker->link);
  line->wanted -= taker->wanted;
  taker->wanted = false;
  promise->flags &= ~PINNED;
  if (line->rule->changed && !line->serving) line->rule->changed(loop, line);
}

void taker_settled(lua_State *L, Loop *loop, Promise *promise) {
  if (promise->flags & (ONE_VALUE | MANY_VALUES) && promise->flags & FULFILLED &&
      ((Taker *)promise)->line->rule->put_back)
    claim_open(promise);
  taker_deserted(L, loop, promise);
}

void taker_give_back(lua_State *L, Loop *loop, Promise *promise) {
  const Taker *taker = (Taker *)promise;
  Line *line = taker->line;
  if (!(promise->flags & RECALLED)) return;
  promise_claim(promise);
  if (line->rule->keeps && line->rule->keeps(taker)) return;
  promise->flags &= ~OUTCOME;
  push_source(L, taker);
  lua_getiuservalue(L, -2, 1);
  line->rule->put_back(L, loop, line);
  lua_pop(L, 2);
}

void taker_serve_line(lua_State *L, Loop *loop, Promise *promise) {
  line_serve(L, loop, ((Taker *)promise)->line);
}

void taker_describe(lua_State *L, Loop *loop, Promise *promise) {
  (void)loop;
  const LineRule *rule = ((Taker *)promise)->line->rule;
  push_source(L, (Taker *)promise);
  lua_pushfstring(L, "on %s %p", rule->source, lua_topointer(L, -1));
  lua_replace(L, -3);
  lua_pop(L, 1);
}
