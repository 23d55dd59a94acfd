/* What a state's loop keeps for C code that uses evloop.h: the evloop_Loop. It is
 * reference-counted, and may outlive the state, which makes a late post or resolver harmless. */
#ifndef EVLOOP_EMBED_HOST_H
#define EVLOOP_EMBED_HOST_H

#include "background/background.h"
#include "platform/library.h"

#include "evloop.h"

BEGIN_INTERNAL

typedef struct Post {
  evloop_Callback callback;
  void *data;
} Post;

struct evloop_Loop {
  atomic_int references;
  Loop *_Atomic loop; /* NULL once the state is closed */
  Inbox *inbox;
  Background *_Atomic background; /* retained, from the first `unlock` on */
  unsigned forks;

  /* The wake-up thread. */
  Thread thread;
  void (*wake)(void *data); /* NULL while there is no thread */
  void *wake_data;
  atomic_bool woken, stopping; /* changed with the mutex held */
  Mutex mutex;
  Condition stepped;

  /* Coroutines for the threads that take the lock: a table in the registry maps each thread to
   * the one that it uses, and lists the spare ones. */
  int coroutines;
  Handle handle;
};

typedef evloop_Loop Host;

extern LoopKey host_key;

/* Returns NULL if no C code has attached. */
static inline Host *host_of(const Loop *loop) { return loop_get(loop, &host_key); }

/* As loop_admit, for C code. It loads the module if need be. */
Loop *host_enter(lua_State *L);

/* Raises if there is no memory. */
Host *host_ensure(lua_State *L, Loop *loop);
Host *host_retain(Host *host);
void host_release(Host *host);

/* In the child of a fork, a thread that is gone may have held any of the host's mutexes. */
static inline bool host_forked(const Host *host) { return host->forks != library_forks; }

/* Returns NULL if the loop takes no calls. */
static inline Loop *host_loop(const Host *host) {
  Loop *loop = host->loop;
  return loop && loop_takes_calls(loop) ? loop : NULL;
}

/* Puts the table of functions that evloop.h describes in the registry. */
void api_publish(lua_State *L);

/* posts.c */
int host_post(Host *host, evloop_Callback callback, void *data);

/* wakeup.c */
int host_set_wakeup(Host *host, void (*wake)(void *data), void *data);

/* resolver.c */
evloop_Resolver *resolver_new(lua_State *L);
void resolver_settle(evloop_Resolver *resolver, evloop_Callback callback, void *data);
int resolver_cancelled(const evloop_Resolver *resolver);

/* host_lock.c */
int host_unlock(Host *host, lua_State *co);
lua_State *host_lock(Host *host);

END_INTERNAL

#endif
