/* Stock functions that are replaced in place while the loop thread may interrupt main code.
 *
 * A replacement has no upvalues, and is valid in any state and at any time: a program may keep it
 * after the thread has stopped. It calls the stock function as a C function, in its own frame, so
 * that errors have the same names and positions. */
#ifndef EVLOOP_BACKGROUND_STOCK_STOCK_H
#define EVLOOP_BACKGROUND_STOCK_STOCK_H

#include "scheduler/driver.h"

BEGIN_INTERNAL

/* Replaces each function that is still Lua's own. [-0, +0, m] */
void stock_replace(lua_State *L, Loop *loop);

/* Puts the stock function back wherever a library still holds its replacement. [-0, +0, -] */
void stock_restore(lua_State *L, Loop *loop);

/* The replacement of a stock function, or the other way round, or NULL. */
lua_CFunction stock_counterpart(lua_CFunction function);

struct FileReader;

/* For the loop thread, which may have been the one to take Ctrl-C. Ends the wait for a file if the
 * main coroutine's hook is new. */
void file_reader_notice_hook(struct FileReader *reader, lua_Hook hook);

/* For the files that define replacements. */

typedef struct Replacement {
  const char *library, *name; /* the library may also be FILE_METHODS or FILE_METATABLE */
  lua_CFunction function;
  _Atomic lua_CFunction stock; /* set before `function` is first given to Lua */
} Replacement;

#define FILE_METATABLE LUA_FILEHANDLE
#define FILE_METHODS "__index"

/* Each list ends with a NULL library. */
extern Replacement child_replacements[], coroutine_replacements[], read_replacements[];

/* The state's loop, or NULL if a library has copied the function to a state that has none. */
static inline Loop *stock_loop(lua_State *L) {
  Loop *loop = loop_find(L);
  lua_pop(L, 1);
  return loop;
}

/* The state's loop if tasks could run during a wait, or else NULL. */
Loop *stock_loop_for_wait(lua_State *L);

END_INTERNAL

#endif
