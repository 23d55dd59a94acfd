/* The program's *own code*: the Lua files in which main code may be interrupted. A file is known by
 * its chunk name, so stripped code, which has none, is never own. */
#ifndef EVLOOP_BACKGROUND_OWN_CODE_H
#define EVLOOP_BACKGROUND_OWN_CODE_H

#include "scheduler/driver.h"

BEGIN_INTERNAL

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

END_INTERNAL

#endif
