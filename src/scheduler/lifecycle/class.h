/* Kinds of userdata, other than promises. A class's metatable is made when it is first needed. */
#ifndef EVLOOP_SCHEDULER_LIFECYCLE_CLASS_H
#define EVLOOP_SCHEDULER_LIFECYCLE_CLASS_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

typedef struct Class {
  const char *name;
  const luaL_Reg *methods;
  const luaL_Reg *metamethods; /* optional */
} Class;

/* Pushes a new object, all zeros. */
void *object_new(lua_State *L, Loop *loop, const Class *type, size_t size, int user_values);

/* Returns NULL if the value is not of this class. */
void *object_test(lua_State *L, Loop *loop, int index, const Class *type);
void *object_check(lua_State *L, Loop *loop, int argument, const Class *type);

/* Pushes the table of a class's methods, to which evloop's Lua code may add. */
void class_push_methods(lua_State *L, Loop *loop, const Class *type);

END_INTERNAL

#endif
