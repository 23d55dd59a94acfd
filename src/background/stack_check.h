/* What main code is in the middle of, when it is about to let tasks run. */
#ifndef EVLOOP_BACKGROUND_STACK_CHECK_H
#define EVLOOP_BACKGROUND_STACK_CHECK_H

#include "background/own_code.h"
#include "background/stall.h"

BEGIN_INTERNAL

/* More than Lua's own limit on nested resumes. */
#define MAX_COROUTINES 256

/* The coroutines that make up the call stack, outermost first. */
typedef struct CallChain {
  lua_State *coroutines[MAX_COROUTINES];
  int count;
} CallChain;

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

END_INTERNAL

#endif
