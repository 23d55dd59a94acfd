/* What the hosts that use the C API share. A check that fails ends the program. */
#ifndef SPEC_HOSTING_H
#define SPEC_HOSTING_H

#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "evloop.h"

#include <lualib.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define RUN(L, source) run_at(__FILE__, __LINE__, L, source)

static const evloop_Api *ev;

static inline _Noreturn void fail(const char *file, int line, const char *message) {
  fprintf(stderr, "%s:%d: %s\n", file, line, message);
  _Exit(EXIT_FAILURE);
}

static inline void run_at(const char *file, int line, lua_State *L, const char *source) {
  if (luaL_loadstring(L, source) || lua_pcall(L, 0, 0, 0))
    fail(file, line, luaL_tolstring(L, -1, NULL));
}

/* A state with the globals `ev` and `busy`. */
static inline lua_State *open_state(void) {
  lua_State *L = luaL_newstate();
  CHECK(L);
  luaL_openlibs(L);
  RUN(L, "ev, busy = require 'evloop', require 'spec.support.busy'");
  return L;
}

static inline void sleep_us(long microseconds) {
  nanosleep(&(struct timespec){.tv_nsec = microseconds * 1000}, NULL);
}

static inline void wait_until(atomic_int *counter, int value) {
  while (*counter < value) sleep_us(200);
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, body, argument) == 0);
  return thread;
}

static inline void join_threads(const pthread_t *threads, int count) {
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

typedef struct Case {
  const char *name;
  void (*run)(void);
} Case;

/* Runs the case that the one argument names, and prints "ok". */
static inline int run_case(int argc, char **argv, const Case *cases) {
  CHECK(argc == 2);
  lua_State *L = open_state();
  ev = evloop_api(L);
  lua_close(L);
  while (cases->name && strcmp(cases->name, argv[1]) != 0) cases++;
  CHECK(cases->name);
  cases->run();
  puts("ok");
  return EXIT_SUCCESS;
}

#endif
