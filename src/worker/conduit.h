/* worker.channel. The queue, a *conduit*, belongs to no state, and is counted. Each state reaches
 * it through objects of its own, which are told by mail when it has changed. */
#ifndef EVLOOP_WORKER_CONDUIT_H
#define EVLOOP_WORKER_CONDUIT_H

#include "scheduler/loop.h"

BEGIN_INTERNAL

typedef struct Conduit Conduit;

/* Returns NULL if the value is not such a channel. */
Conduit *conduit_test(lua_State *L, Loop *loop, int index);
void conduit_push(lua_State *L, Loop *loop, Conduit *conduit);

/* For any thread. */
Conduit *conduit_hold(Conduit *conduit);
void conduit_release(Conduit *conduit);

extern const luaL_Reg conduit_functions[];

END_INTERNAL

#endif
