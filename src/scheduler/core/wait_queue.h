/* Operations that take something: receive, acquire, read, accept.
 *
 * Each is a *taker* in its source's line. It holds its place from the call, but takes only while
 * it, or one behind it, is wanted. When its last waiter leaves it steps out of line with nothing,
 * and it goes to the back if it is wanted again. So no race or time-out loses anything. */
#ifndef EVLOOP_SCHEDULER_CORE_WAIT_QUEUE_H
#define EVLOOP_SCHEDULER_CORE_WAIT_QUEUE_H

#include "scheduler/core/promise.h"

BEGIN_INTERNAL

struct Line;

/* Its last user value is the source: the object that holds the line. */
typedef struct Taker {
  Promise promise;
  Link link;
  struct Line *line;
  bool wanted;
} Taker;

typedef struct LineRule {
  const char *source; /* its name */
  /* Settles the first taker and returns true, or returns false if there is nothing for it. The
   * taker is on top of the stack, and its source below it. After creating a Lua object, check
   * line_is_first before consuming anything. */
  bool (*take)(lua_State *L, Loop *loop, Taker *taker);
  /* Optional. What is wanted has changed, or could not be had. It must not settle a promise. */
  void (*changed)(Loop *loop, struct Line *line);
  /* Optional. Pops what a taker took, and puts it back, but serves nobody. Below it are the
   * source, and the taker. */
  void (*put_back)(lua_State *L, Loop *loop, struct Line *line);
  /* Optional. Whether it is too late for that, so that the taker keeps it. */
  bool (*keeps)(const Taker *taker);
} LineRule;

typedef struct Line {
  const LineRule *rule;
  List takers;
  size_t wanted; /* how many of them are */
  unsigned serving_turn;
  bool serving, unreferenced;
} Line;

/* Pushes a taker, at the back of the line. The source is at index 1. */
void *taker_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, Line *line);

/* Makes a taker of the new promise on top. It joins the line only when it is first wanted. */
void taker_init(lua_State *L, Taker *taker, Line *line);

/* Pushes the source of a line that has takers. */
void line_push_source(lua_State *L, const Line *line);

/* Lets takers take, for as long as one is wanted and there is something. */
void line_serve(lua_State *L, Loop *loop, Line *line);

/* Pops an error, and rejects every taker with it. One that nobody waits for is not reported. */
void line_reject_all(lua_State *L, Loop *loop, Line *line);

/* Unrefs the takers, and those to come. */
void line_unref(lua_State *L, Loop *loop, Line *line);

static inline bool line_is_first(const Taker *taker) { return taker->line->takers == &taker->link; }

/* Marks a taker that is in line as wanted, and leaves the serving to the caller. */
static inline void taker_want(Taker *taker) {
  taker->line->wanted += !taker->wanted;
  taker->wanted = true;
}

PromiseHook taker_wanted, taker_deserted, taker_settled, taker_describe;

/* Returns what a RECALLED taker took, and makes it pending again. Serve its line next. */
PromiseHook taker_give_back, taker_serve_line;

#define TAKER_KIND(title, nature)                                                                  \
  {                                                                                                \
    .name = (title), .flags = PASSIVE | TAKES | (nature), .wanted = taker_wanted,                  \
    .asked = taker_wanted, .deserted = taker_deserted, .settled = taker_settled,                   \
    .describe = taker_describe                                                                     \
  }

END_INTERNAL

#endif
