/* A C module for plain `lua`, whose promises are settled by threads of its own:
 *
 *   print(require("primes").count(1000000):await())
 */
#define _GNU_SOURCE

#include <evloop.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

typedef struct Job {
  const evloop_Api *ev;
  evloop_Resolver *resolver;
  lua_Integer limit, count;
} Job;

static int is_prime(lua_Integer number) {
  for (lua_Integer divisor = 2; divisor <= number / divisor; divisor++)
    if (number % divisor == 0) return 0;
  return 1;
}

/* In a turn of the loop; or without a state, if nobody is left to want the result. */
static int push_count(lua_State *L, void *job) {
  lua_Integer count = ((Job *)job)->count;
  free(job);
  if (L) lua_pushinteger(L, count);
  return 1;
}

static int raise_not_started(lua_State *L, void *job) {
  free(job);
  return L ? luaL_error(L, "cannot start a thread") : 0;
}

static void *run_job(void *argument) {
  Job *job = argument;
  for (lua_Integer n = 2; n < job->limit && !job->ev->cancelled(job->resolver); n++)
    job->count += is_prime(n);
  job->ev->settle(job->resolver, push_count, job);
  return NULL;
}

/* count(limit): a promise of the number of primes below the limit. */
static int count(lua_State *L) {
  lua_Integer limit = luaL_checkinteger(L, 1);
  const evloop_Api *ev = evloop_api(L);
  evloop_Resolver *resolver = ev->promise(L);
  Job *job = malloc(sizeof *job);
  if (job) *job = (Job){ev, resolver, limit, 0};
  pthread_t thread;
  if (job && pthread_create(&thread, NULL, run_job, job) == 0)
    pthread_detach(thread);
  else
    ev->settle(resolver, raise_not_started, job);
  return 1;
}

int luaopen_primes(lua_State *L) {
  static const luaL_Reg functions[] = {{"count", count}, {NULL, NULL}};
  evloop_api(L); /* a version that does not match fails the `require` */

  /* Closing the state unloads its modules, but a thread may still be running this one's code. */
  Dl_info self;
  if (dladdr(functions, &self)) dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);

  luaL_newlib(L, functions);
  return 1;
}
