/* A copy of the table that a combinator was given, so that the caller may change the original. */
#ifndef EVLOOP_BINDING_ITEMS_H
#define EVLOOP_BINDING_ITEMS_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

/* Pushes a list of the values of the table at the absolute `index`, and then a list of their keys,
 * or nil if the table is a list: keys 1 to n, where a field `n` allows for holes. Returns n. */
size_t items_push(lua_State *L, int index);

/* Replaces those two lists with a table that has the values under their keys. A list with a hole
 * gets an `n`. */
void items_rebuild(lua_State *L, size_t count);

extern const luaL_Reg items_functions[];

END_INTERNAL

#endif
