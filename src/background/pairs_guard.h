/* Adding a key to a table upsets a traversal of it. So before tasks interrupt a `pairs` loop, its
 * hidden `next` is replaced by an iterator over the keys that were still to come. Values are still
 * read live, and keys that have been removed are skipped. */
#ifndef EVLOOP_BACKGROUND_PAIRS_GUARD_H
#define EVLOOP_BACKGROUND_PAIRS_GUARD_H

#include "scheduler/loop.h"

BEGIN_INTERNAL

/* Guards each such loop in one frame of `co`, which has two free slots. May raise on L. */
void pairs_guard(lua_State *L, Loop *loop, lua_State *co, const lua_Debug *frame);

/* Pushes a local of a frame of `co` onto L, and returns its name. With none, nil and NULL. */
const char *frame_push_local(lua_State *L, lua_State *co, const lua_Debug *frame, int slot);

END_INTERNAL

#endif
