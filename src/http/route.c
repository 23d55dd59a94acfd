/* The search in a router's tree, which router.lua builds. */
#include "binding.h"
#include "escape.h"
#include "request.h"

#include <string.h>

/* A node is a list of these. Its routes are those that end there, by method; "" is any method. */
enum { LITERALS = 1, ROUTES, PARAMETER, REST };

/* A route is a list of these. The names of its parameters go by the depth of their segments. */
enum { HANDLER = 1, NAMES };

/* The stack of `find_route`: its arguments, and then what it has found. */
enum { ROOT = 1, REQUEST, ALLOWED, ROUTE, METHOD, TARGET, PARAMS };

#define MAX_ROUTE_DEPTH 100

/* A target is a path with perhaps a query, or a whole URL, or "*". */
static evloop_Bytes check_path(lua_State *L, int argument) {
  const char *path = luaL_checkstring(L, argument);
  const char *scheme_end = path[0] == '/' ? NULL : strstr(path, "://");
  if (scheme_end) path = scheme_end + 3 + strcspn(scheme_end + 3, "/?");
  size_t size = strcspn(path, "?");
  return size ? (evloop_Bytes){path, size} : (evloop_Bytes){"/", 1};
}

/* path_of(target) gives the path, not decoded. */
static int path_of(lua_State *L) {
  evloop_Bytes path = check_path(L, 1);
  lua_pushlstring(L, path.data, path.size);
  return 1;
}

/* Whether the node has a route for the method, which then goes to ROUTE. */
static bool take_route(lua_State *L, int node) {
  int routes = lua_gettop(L) + 1;
  lua_geti(L, node, ROUTES);
  if (lua_istable(L, ALLOWED)) {
    lua_pushvalue(L, routes);
    lua_rawseti(L, ALLOWED, (lua_Integer)lua_rawlen(L, ALLOWED) + 1);
  }
  lua_pushvalue(L, METHOD);
  bool found =
      lua_gettable(L, routes) != LUA_TNIL ||
      (!strcmp(lua_tostring(L, METHOD), "HEAD") && lua_getfield(L, routes, "GET") != LUA_TNIL) ||
      lua_getfield(L, routes, "") != LUA_TNIL;
  lua_copy(L, -1, ROUTE);
  lua_settop(L, routes - 1);
  return found;
}

static void set_parameter(lua_State *L, int depth, int value) {
  lua_geti(L, ROUTE, NAMES);
  lua_geti(L, -1, depth);
  lua_pushvalue(L, value);
  lua_rawset(L, PARAMS);
  lua_pop(L, 1);
}

/* Searches from the node on top of the stack, and pops it. `path` is empty or begins with a slash.
 * It tries a literal, then a parameter, then "*", and sets parameters on the way back. */
static bool search(lua_State *L, const char *path, const char *end, int depth) {
  int node = lua_gettop(L), segment = node + 1;
  bool found = false;
  if (depth > MAX_ROUTE_DEPTH + 1) luaL_error(L, "the tree of routes is too deep");
  luaL_checkstack(L, 8, NULL);
  if (path == end) {
    found = take_route(L, node);
  } else {
    const char *slash = memchr(path + 1, '/', (size_t)(end - path - 1));
    const char *next = slash ? slash : end;
    path++;
    escape_push_decoded(L, path, (size_t)(next - path), false);
    lua_geti(L, node, LITERALS);
    lua_pushvalue(L, segment);
    found = lua_gettable(L, -2) != LUA_TNIL && search(L, next, end, depth + 1);
    if (!found && next > path && lua_geti(L, node, PARAMETER) != LUA_TNIL) {
      found = search(L, next, end, depth + 1);
      if (found) set_parameter(L, depth, segment);
    }
  }
  if (!found && lua_geti(L, node, REST) != LUA_TNIL && take_route(L, lua_gettop(L))) {
    found = true;
    escape_push_decoded(L, path, (size_t)(end - path), false);
    set_parameter(L, depth, lua_gettop(L));
  }
  lua_settop(L, node - 1);
  return found;
}

/* find_route(root, request[, allowed]) sets the request's `params` and gives a handler, or gives
 * nothing. To the list `allowed` it adds the routes of each node that has the path. */
static int find_route(lua_State *L) {
  lua_settop(L, ROUTE);
  request_push_line(L, REQUEST);
  if (!lua_isstring(L, METHOD) || !lua_isstring(L, TARGET))
    return luaL_error(L, "a request's method and target must be strings");
  evloop_Bytes path = check_path(L, TARGET);
  lua_createtable(L, 0, 1);
  lua_pushvalue(L, ROOT);
  if (path.data[0] != '/' || !search(L, path.data, path.data + path.size, 1)) return 0;
  request_set_params(L, REQUEST);
  lua_geti(L, ROUTE, HANDLER);
  return 1;
}

const luaL_Reg route_functions[] = {{"find_route", find_route}, {"path_of", path_of}, {NULL, NULL}};
