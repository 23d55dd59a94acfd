/*
 * state_rounds SCRIPT ROUNDS
 *
 * Each round makes a state, runs SCRIPT in it with the round's number, and closes it. Prints how
 * much more the process holds after ROUNDS of them than before, as "name=count" lines.
 */
#define _GNU_SOURCE

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

/* These fill the C library's caches, and let a sanitizer start its own thread. */
enum { WARM_UP_ROUNDS = 24 };

struct usage {
  long descriptors, threads, mappings, heap_bytes;
};

static void fail(const char *message) {
  fprintf(stderr, "state_rounds: %s\n", message);
  exit(EXIT_FAILURE);
}

static long count_entries(const char *path) {
  DIR *folder = opendir(path);
  if (!folder) fail(path);
  long count = 0;
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

static long count_lines(const char *path) {
  FILE *file = fopen(path, "r");
  if (!file) fail(path);
  long count = 0;
  for (int c; (c = getc(file)) != EOF;) count += c == '\n';
  fclose(file);
  return count;
}

/* A thread that ended without being joined shows in the mappings, by its stack. */
static struct usage measure(void) {
  /* A joined thread stays listed for a moment. */
  nanosleep(&(struct timespec){.tv_nsec = 50 * 1000 * 1000}, NULL);
  struct usage usage;
  usage.descriptors = count_entries("/proc/self/fd");
  usage.threads = count_entries("/proc/self/task");
  usage.mappings = count_lines("/proc/self/maps");
  usage.heap_bytes = (long)mallinfo2().uordblks;
  return usage;
}

static void run_rounds(const char *script, int count) {
  for (int round = 1; round <= count; round++) {
    lua_State *L = luaL_newstate();
    if (!L) fail("no memory for a state");
    luaL_openlibs(L);
    if (luaL_loadfile(L, script) != LUA_OK) fail(lua_tostring(L, -1));
    lua_pushinteger(L, round);
    if (lua_pcall(L, 1, 0, 0) != LUA_OK) fail(luaL_tolstring(L, -1, NULL));
    lua_close(L);
  }
}

int main(int argc, char **argv) {
  if (argc != 3) fail("expected a script and a number of rounds");
  run_rounds(argv[1], WARM_UP_ROUNDS);
  struct usage before = measure();
  run_rounds(argv[1], atoi(argv[2]));
  struct usage after = measure();
  printf("descriptors=%ld\n", after.descriptors - before.descriptors);
  printf("threads=%ld\n", after.threads - before.threads);
  printf("mappings=%ld\n", after.mappings - before.mappings);
  printf("heap_bytes=%ld\n", after.heap_bytes - before.heap_bytes);
  return EXIT_SUCCESS;
}
