#include "background/background.h"

/* Lua finds a level by counting from the top, so a look at every level takes quadratic time: about
 * 10 ms at this depth. */
#define MAX_DEPTH 4000

#define FIRST_ARGUMENT 1

/* The stock `require`, and the set of modules that were loading when the loop thread started. */
static const RegistryKey require_key, outer_requires_key;

/* A walk over every frame of a chain, from the outermost to the innermost. */
typedef struct Walk {
  SafePoints *points;
  const CallChain *chain;
  Nanos deadline;
  Refusal *refusal;

  Refusal here; /* the frame that is being visited */
  bool has_seen_lua;
  bool in_internal; /* evloop's Lua code has been called, and has not called own code back */
} Walk;

/* The frame's function is on top of L. Returns false to end the walk. */
typedef bool Visitor(lua_State *L, Walk *walk, lua_State *co, lua_Debug *frame);

/* `exclusive` only has to be on the stack, where check_c_frame finds it. */
static int exclusive_ended(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  return lua_gettop(L);
}

static int exclusive_call(lua_State *L, Loop *loop) {
  check_callable(L, loop, 1);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, exclusive_ended);
  return exclusive_ended(L, LUA_OK, 0);
}

INTERNAL const Function exclusive_functions[] = {{"exclusive", exclusive_call, READS}, {0}};

static bool is_require(lua_State *L) {
  registry_push(L, &require_key);
  bool same = lua_rawequal(L, -1, -2);
  lua_pop(L, 1);
  return same;
}

/* The coroutine that `co` has resumed: the upvalue of `wrap`, or the argument of `resume`. */
static lua_State *resumed_by(lua_State *co) {
  lua_Debug frame;
  if (!lua_getstack(co, 0, &frame) || !lua_checkstack(co, 3)) return NULL;
  int top = lua_gettop(co);
  lua_getinfo(co, "f", &frame);
  if (!lua_getupvalue(co, -1, 1) || !lua_isthread(co, -1)) lua_getlocal(co, &frame, FIRST_ARGUMENT);
  lua_State *inner = lua_tothread(co, -1);
  lua_settop(co, top);
  return inner;
}

static bool chain_has(const CallChain *chain, const lua_State *co) {
  for (int i = 0; i < chain->count; i++)
    if (chain->coroutines[i] == co) return true;
  return false;
}

/* Adds `root`, if it is in the middle of a call, and the coroutines that it has resumed, down to
 * L. Does nothing once the chain has L. */
static void call_chain_add(lua_State *L, CallChain *chain, lua_State *root) {
  if (chain_has(chain, L)) return;
  lua_Debug frame;
  for (lua_State *co = root; co && chain->count < MAX_COROUTINES; co = resumed_by(co)) {
    if (lua_status(co) != LUA_OK || !lua_getstack(co, 0, &frame) || chain_has(chain, co)) return;
    chain->coroutines[chain->count++] = co;
    if (co == L) return;
  }
}

/* The main coroutine is no part of this call if a host's other thread is blocked on it. */
static void find_chain(const SafePoints *points, lua_State *L, CallChain *chain) {
  const Loop *loop = points->loop;
  chain->count = 0;
  if (!background_is_shared(loop) || !points->main_user || points->main_user == thread_identity())
    call_chain_add(L, chain, loop_main(loop));
  call_chain_add(L, chain, loop_in_task(loop) ? loop_task_coroutine(loop) : points->followed);
  call_chain_add(L, chain, L);
}

static bool refuse(Walk *walk, Obstacle obstacle) {
  *walk->refusal = walk->here;
  walk->refusal->obstacle = obstacle;
  return false;
}

static bool walk_coroutine(lua_State *L, Walk *walk, lua_State *co, Visitor *visit) {
  lua_Debug frame;
  if (lua_getstack(co, MAX_DEPTH, &frame) || !lua_checkstack(co, 2))
    return refuse(walk, IN_DEEP_STACK);
  /* The protected call of the check itself adds a frame to L, and shifts its levels by one. */
  int own_frames = co == L;
  for (int level = trace_depth(co) - 1; level >= own_frames; level--) {
    lua_getstack(co, level, &frame);
    lua_getinfo(co, "Sft", &frame);
    lua_xmove(co, L, 1);
    walk->here.depth++;
    walk->here.level = level - own_frames;
    bool goes_on = visit(L, walk, co, &frame);
    lua_pop(L, 1);
    if (!goes_on) return false;
  }
  return true;
}

static bool walk_chain(lua_State *L, Walk *walk, Visitor *visit) {
  for (int i = 0; i < walk->chain->count; i++) {
    walk->here = (Refusal){.coroutine = i};
    if (!walk_coroutine(L, walk, walk->chain->coroutines[i], visit)) return false;
  }
  return true;
}

static bool adopt_frame(lua_State *L, Walk *walk, lua_State *co, lua_Debug *frame) {
  if (!is_internal_source(L, frame)) own_code_add(L, &walk->points->own, frame);
  if (!is_require(L)) return true;
  frame_push_local(L, co, frame, FIRST_ARGUMENT);
  lua_pushboolean(L, true);
  if (lua_type(L, -2) == LUA_TSTRING)
    registry_store(L, &outer_requires_key);
  else
    lua_pop(L, 2);
  return true;
}

void stack_adopt(lua_State *L, SafePoints *points) {
  CallChain chain;
  find_chain(points, L, &chain);
  own_code_clear(&points->own);
  lua_newtable(L);
  registry_set(L, &outer_requires_key);
  Walk walk = {.points = points, .chain = &chain, .refusal = &(Refusal){0}};
  walk_chain(L, &walk, adopt_frame);
}

/* A module that is interrupted while it loads could be loaded a second time by a task. */
static bool check_c_frame(lua_State *L, Walk *walk, lua_State *co, const lua_Debug *frame) {
  if (loop_function_at(L, -1) == exclusive_call) return refuse(walk, IN_EXCLUSIVE);
  if (!is_require(L)) return true;
  frame_push_local(L, co, frame, FIRST_ARGUMENT);
  bool outer = registry_lookup(L, &outer_requires_key) != LUA_TNIL;
  lua_pop(L, 1);
  return outer || refuse(walk, IN_REQUIRE);
}

/* What the interpreter runs is the program: its script, or a line at its prompt. So is whatever a
 * host calls that has started the thread from C, where there was no Lua file on the stack. */
static bool is_entry_point(const Walk *walk, const lua_Debug *frame) {
  return !walk->has_seen_lua && !frame->istailcall &&
         (frame->what[0] == 'm' || background_is_shared(walk->points->loop));
}

static bool check_frame(lua_State *L, Walk *walk, lua_State *co, lua_Debug *frame) {
  if (frame->what[0] == 'C') return check_c_frame(L, walk, co, frame);
  bool internal = is_internal_source(L, frame);
  if (!internal && is_entry_point(walk, frame)) own_code_add(L, &walk->points->own, frame);
  walk->has_seen_lua = true;
  if (internal && !walk->in_internal) refuse(walk, IN_LIBRARY); /* unless own code follows */
  walk->in_internal = internal;
  return internal || own_code_discover(L, &walk->points->own, frame) || refuse(walk, IN_LIBRARY);
}

static bool guard_frame(lua_State *L, Walk *walk, lua_State *co, lua_Debug *frame) {
  if (frame->what[0] == 'C') return true;
  walk->here.slot = pairs_guard(L, co, frame, walk->deadline);
  return !walk->here.slot || refuse(walk, IN_TRAVERSAL);
}

static int check(lua_State *L) {
  Walk *walk = lua_touserdata(L, 1);
  lua_pushboolean(L, walk_chain(L, walk, check_frame) && !walk->in_internal &&
                         walk_chain(L, walk, guard_frame));
  return 1;
}

bool stack_check(lua_State *L, SafePoints *points, Nanos deadline, CallChain *chain,
                 Refusal *refusal) {
  find_chain(points, L, chain);
  Walk walk = {.points = points, .chain = chain, .deadline = deadline, .refusal = refusal};
  if (!lua_checkstack(L, 2)) return refuse(&walk, IN_DEEP_STACK);
  lua_pushcfunction(L, check);
  lua_pushlightuserdata(L, &walk);
  bool checked = lua_pcall(L, 1, 1, 0) == LUA_OK, allowed = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return checked ? allowed : refuse(&walk, IN_DEEP_STACK);
}

static void keep_global(lua_State *L, const char *name, const RegistryKey *key) {
  lua_pushglobaltable(L);
  lua_pushstring(L, name);
  if (lua_rawget(L, -2) == LUA_TFUNCTION)
    registry_set(L, key);
  else
    lua_pop(L, 1);
  lua_pop(L, 1);
}

void stack_check_init(lua_State *L) {
  keep_global(L, "next", &next_key);
  keep_global(L, "require", &require_key);
}
