/* Reading a table of options. A wrong name or type raises an error that says which. */
#ifndef EVLOOP_BINDING_OPTIONS_H
#define EVLOOP_BINDING_OPTIONS_H

#include "binding/versions.h"
#include "platform/clock.h"

BEGIN_INTERNAL

/* `known` ends with NULL.  */
void check_option_names(lua_State *L, int argument, const char *const *known);

/* Pushes the option and returns true, or pushes nothing if it is nil. */
bool push_option(lua_State *L, int argument, const char *name, int type);

/* The option must be a whole number from `least` to `most`. */
lua_Integer opt_integer_field(lua_State *L, int argument, const char *name, lua_Integer least,
                              lua_Integer most, lua_Integer fallback);

/* The same for an argument. Where `most` is LUA_MAXINTEGER, math.huge counts as that. */
lua_Integer check_in_range(lua_State *L, int argument, const char *name, lua_Integer least,
                           lua_Integer most);

/* Reads an argument in milliseconds. A negative one is 0, and a huge one NEVER. */
Nanos check_duration(lua_State *L, int argument);

/* A string that the system will read, and so must not hold a NUL. */
const char *check_text(lua_State *L, int argument);

/* For evloop's Lua code. The first takes options and a table from each name to its types; the
 * second a value, its name, and the least and the most that it may be. */
int check_options_from_lua(lua_State *L);
int check_range_from_lua(lua_State *L);

END_INTERNAL

#endif
