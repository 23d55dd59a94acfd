/*
 * failing_allocator SCRIPT once|twice|always cooperative|background [SCENE]
 *
 * Runs SCRIPT in one fresh state after another, refusing the Nth allocation in the Nth, until a run
 * needs fewer. Lua answers a refusal by collecting garbage and asking again: `twice` refuses that
 * too, and `always` everything from then on, while the state closes as well. Each run must succeed
 * or end in a memory error, and leave nothing behind.
 *
 * SCRIPT gets whether to start the loop thread, a function that returns a C resolver's promise,
 * and one that posts a callback. With SCENE, it returns a table of functions. The one of that name
 * is called, and only its allocations are refused.
 */
#include "hosting.h"

#include <fcntl.h>
#include <limits.h>

typedef struct Run {
  long first_refused, refusals, requests, blocks;
  evloop_Loop *loop;
  int callbacks_due;
} Run;

typedef struct Chunk {
  char *name, *code;
  size_t size;
} Chunk;

static Run run; /* guarded by the state lock */
static bool in_background;
static const char *scene;

/* Compiled once, or nearly all of the allocations would be those of Lua's parser. */
static Chunk chunks[32];
static size_t chunk_count;

static void *allocate(void *unused, void *block, size_t old_size, size_t size) {
  (void)unused;
  if (size == 0) {
    run.blocks -= block != NULL;
    free(block);
    return NULL;
  }
  if (run.first_refused && size > (block ? old_size : 0)) {
    long past = ++run.requests - run.first_refused;
    if (past >= 0 && past < run.refusals) return NULL;
  }
  run.blocks += !block;
  return realloc(block, size);
}

static int append_code(lua_State *L, const void *bytes, size_t size, void *data) {
  (void)L;
  Chunk *chunk = data;
  if (size == 0) return 0;
  char *code = realloc(chunk->code, chunk->size + size);
  CHECK(code);
  memcpy(code + chunk->size, bytes, size);
  chunk->code = code;
  chunk->size += size;
  return 0;
}

static Chunk *compile(const char *path) {
  for (size_t i = 0; i < chunk_count; i++)
    if (strcmp(chunks[i].name, path) == 0) return &chunks[i];
  CHECK(chunk_count < COUNT_OF(chunks));
  Chunk *chunk = &chunks[chunk_count++];
  chunk->name = strdup(path);
  lua_State *L = luaL_newstate();
  CHECK(luaL_loadfile(L, path) == LUA_OK);
  lua_dump(L, append_code, chunk, true);
  lua_close(L);
  return chunk;
}

static int load_compiled(lua_State *L, const char *path) {
  const Chunk *chunk = compile(path);
  return luaL_loadbuffer(L, chunk->code, chunk->size, path) == LUA_OK ? 1 : lua_error(L);
}

/* Stands in for the searcher of Lua files. */
static int search(lua_State *L) {
  lua_getglobal(L, "package");
  lua_getfield(L, -1, "searchpath");
  lua_pushvalue(L, 1);
  lua_getfield(L, -3, "path");
  lua_call(L, 2, 1);
  return lua_isstring(L, -1) ? load_compiled(L, lua_tostring(L, -1)) : 0;
}

static int push_words(lua_State *L, void *unused) {
  (void)unused;
  run.callbacks_due--;
  if (!L) return 0;
  lua_pushliteral(L, "from");
  lua_pushliteral(L, "C code");
  return 2;
}

static int resolved(lua_State *L) {
  evloop_Resolver *resolver = ev->promise(L);
  run.callbacks_due++;
  ev->settle(resolver, push_words, NULL);
  return 1;
}

static int post(lua_State *L) {
  (void)L;
  run.callbacks_due++;
  ev->post(run.loop, push_words, NULL);
  return 0;
}

static int play(lua_State *L) {
  long first_refused = run.first_refused;
  if (scene) run.first_refused = 0;
  ev = evloop_api(L);
  run.loop = ev->attach(L, 0);
  load_compiled(L, lua_touserdata(L, 1));
  lua_pushboolean(L, in_background);
  lua_pushcfunction(L, resolved);
  lua_pushcfunction(L, post);
  lua_call(L, 3, 1);
  if (!scene) return 0;
  lua_getfield(L, -1, scene);
  run.first_refused = first_refused;
  lua_call(L, 0, 0);
  return 0;
}

static int count_descriptors(void) {
  int count = 0;
  for (int fd = 0; fd < 64; fd++) count += fcntl(fd, F_GETFD) != -1;
  return count;
}

static void check_run(bool holds, long number, const char *complaint) {
  if (holds) return;
  fprintf(stderr, "allocation %ld: ", number);
  fail(__FILE__, __LINE__, complaint);
}

/* Returns whether the script failed. */
static bool run_once(char *script, long number, long refusals) {
  int descriptors = count_descriptors();
  run = (Run){.refusals = refusals};
  lua_State *L = luaL_newstate();
  lua_setallocf(L, allocate, NULL);
  luaL_openlibs(L);
  lua_register(L, "search", search);
  RUN(L, "package.searchers[2] = search");
  run.first_refused = number;
  lua_pushcfunction(L, play);
  lua_pushlightuserdata(L, script);
  bool failed = lua_pcall(L, 1, 0, 0) != LUA_OK;
  if (failed) {
    run.first_refused = 0;
    const char *message = luaL_tolstring(L, -1, NULL);
    check_run(strstr(message, "not enough memory"), number, message);
    run.first_refused = number;
  }
  lua_close(L);
  if (run.loop) ev->detach(run.loop);
  check_run(run.callbacks_due == 0, number, "a callback was not called exactly once");
  check_run(count_descriptors() == descriptors, number, "a descriptor was left open");
  return failed;
}

int main(int argc, char **argv) {
  CHECK(argc == 4 || argc == 5);
  scene = argv[4];
  long refusals = strcmp(argv[2], "once") == 0 ? 1 : strcmp(argv[2], "twice") == 0 ? 2 : LONG_MAX;
  in_background = strcmp(argv[3], "background") == 0;
  CHECK(!run_once(argv[1], LONG_MAX, 0));
  long blocks = run.blocks, failures = 0, number = 1;
  for (;; number++) {
    failures += run_once(argv[1], number, refusals);
    check_run(run.blocks == blocks, number, "a block was not freed");
    if (run.requests < number) break;
  }
  printf("runs=%ld failures=%ld\n", number, failures);
  return EXIT_SUCCESS;
}
