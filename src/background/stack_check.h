/* What main code is in the middle of, when it is about to let tasks run. */
#ifndef EVLOOP_BACKGROUND_STACK_CHECK_H
#define EVLOOP_BACKGROUND_STACK_CHECK_H

#include "scheduler/driver.h"

BEGIN_INTERNAL

/* own_code.c: the program's *own code*: the Lua files in which main code may be interrupted. A file
 * is known by its chunk name, so stripped code, which has none, is never own. */

typedef struct OwnCode {
  struct OwnFile *files;
  size_t count, capacity;
  bool has_modules;
} OwnCode;

/* Each frame has its "S" fields filled in. */
bool own_code_has(const OwnCode *own, const lua_Debug *frame);
void own_code_add(lua_State *L, OwnCode *own, const lua_Debug *frame);

/* Adds the file of the function at `index`, if it is a Lua function. */
void own_code_add_function(lua_State *L, OwnCode *own, int index);

/* Raises unless the table at `index` lists only modules that `require` could find. */
void own_code_check_modules(lua_State *L, int index, int argument);

/* Adds those modules and their submodules, loaded yet or not. */
void own_code_add_modules(lua_State *L, OwnCode *own, int index);

/* As own_code_has, but also looks for the file among the modules that have been loaded since. It
 * may raise, but runs no Lua function, which could re-enter the library that main code is in. */
bool own_code_discover(lua_State *L, OwnCode *own, const lua_Debug *frame);

/* Forgets every file and module. */
void own_code_clear(OwnCode *own);

/* stack_check.c */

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
  IN_TASK, /* one that main code has spawned, or runs in a turn of its own */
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

struct SafePoints;

/* Makes own code of the files on the call stack, in place of all earlier ones. Whole programs run
 * beneath `require`, so the calls of it that are under way will not keep tasks out. */
void stack_adopt(lua_State *L, struct SafePoints *points);

/* Finds the chain, and returns whether tasks may run now; if so, each `pairs` loop in it has been
 * made safe from them, which is given up at `deadline`. Never raises. */
bool stack_check(lua_State *L, struct SafePoints *points, Nanos deadline, CallChain *chain,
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
