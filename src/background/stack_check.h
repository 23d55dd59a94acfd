/* What main code is in the middle of, when it is about to let tasks run. */
#ifndef EVLOOP_BACKGROUND_STACK_CHECK_H
#define EVLOOP_BACKGROUND_STACK_CHECK_H

#include "background/own_code.h"

BEGIN_INTERNAL

/* More than Lua's own limit on nested resumes. */
#define MAX_COROUTINES 256

/* The coroutines that make up the call stack, outermost first. */
typedef struct CallChain {
  lua_State *coroutines[MAX_COROUTINES];
  int count;
} CallChain;

/* What keeps tasks out. */
typedef enum Obstacle {
  IN_C_FUNCTION,
  IN_LIBRARY,
  IN_EXCLUSIVE,
  IN_REQUIRE,
  IN_TRAVERSAL,
  IN_DEEP_STACK,
  UNDER_FOREIGN_HOOK,
} Obstacle;

/* Why tasks may not run, and the outermost frame that is to blame. */
typedef struct Refusal {
  Obstacle obstacle;
  int coroutine; /* its index in the chain */
  int depth;     /* how many frames that coroutine has, up to and including this one */
  int level;     /* the same frame, as lua_getstack counts */
  int slot;      /* for IN_TRAVERSAL: the loop's first hidden local */
} Refusal;

void stack_check_init(lua_State *L);

/* Adds `root`, if it is in the middle of a call, and the coroutines that it has resumed, down to
 * L. Does nothing once the chain has L. */
void call_chain_add(lua_State *L, CallChain *chain, lua_State *root);

/* Makes own code of every file in the chain. Whole programs run beneath `require`, so the calls of
 * it that are under way will not keep tasks out. */
void stack_adopt(lua_State *L, Loop *loop, OwnCode *own, const CallChain *chain);

/* Returns whether tasks may run now; if so, each `pairs` loop in the chain has been made safe from
 * them, which is given up at `deadline`. Never raises. */
bool stack_check(lua_State *L, Loop *loop, OwnCode *own, const CallChain *chain, Nanos deadline,
                 Refusal *refusal);

/* pairs_guard.c */

/* The stock `next`. */
extern const RegistryKey next_key;

/* Guards each such loop in one frame of `co`, which has two free slots. Returns 0, or the slot of a
 * loop whose keys could not be listed by the deadline. May raise on L. */
int pairs_guard(lua_State *L, lua_State *co, const lua_Debug *frame, Nanos deadline);

/* For a line hook: whether L is still inside the loop at that slot of the frame at that depth. */
bool pairs_goes_on(lua_State *L, const lua_Debug *top, int depth, int slot);

/* Pushes a local of a frame of `co` onto L, and returns its name. With none, nil and NULL. */
const char *frame_push_local(lua_State *L, lua_State *co, const lua_Debug *frame, int slot);

END_INTERNAL

#endif
