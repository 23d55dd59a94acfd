/* Error objects: tables with a `code` and a `message`, that also read as their message. */
#ifndef EVLOOP_BINDING_ERRORS_H
#define EVLOOP_BINDING_ERRORS_H

#include "binding/versions.h"

BEGIN_INTERNAL

void error_push_metatable(lua_State *L);

/* Pushes the `message` of the error at index 1, and then that as a string. [-0, +2, e] */
int error_tostring(lua_State *L);

/* The format is lua_pushfstring's. */
void error_push(lua_State *L, const char *code, const char *format, ...);

/* The same for evloop's Lua code: takes a code and a message. */
int error_new_from_lua(lua_State *L);

/* Pushes an error such as "open x.txt: No such file or directory", whose code is "ENOENT". */
void error_push_errno(lua_State *L, int error, const char *action);

/* Gives the error on top a `path`, unless that is NULL. */
void error_set_path(lua_State *L, const char *path);

/* Raises what error_push_errno pushes. */
int raise_errno(lua_State *L, int error, const char *action);

/* Pushes any error value as text, even one whose __tostring fails. */
const char *error_push_text(lua_State *L, int index);

/* Lua keeps this string for good, so pushing it needs no memory. */
#define NO_MEMORY "not enough memory"

/* Raises Lua's own memory error. */
_Noreturn void raise_no_memory(lua_State *L);

END_INTERNAL

#endif
