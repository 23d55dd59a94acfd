/* Adding a key to a table upsets a traversal of it. So before tasks interrupt a `pairs` loop, its
 * hidden `next` is replaced by an iterator over the keys that were still to come. Values are still
 * read live, and keys that have been removed are skipped. */
#ifndef EVLOOP_BACKGROUND_PAIRS_GUARD_H
#define EVLOOP_BACKGROUND_PAIRS_GUARD_H

#include "scheduler/driver.h"

BEGIN_INTERNAL

/* The stock `next`. */
extern const RegistryKey next_key;

/* Guards each such loop in one frame of `co`, which has two free slots. Returns 0, or the slot of a
 * loop whose keys could not be listed by the deadline. May raise on L. */
int pairs_guard(lua_State *L, lua_State *co, const lua_Debug *frame, Nanos deadline);

/* For a line hook: whether L is still inside the loop at that slot of the frame at that depth. */
bool pairs_goes_on(lua_State *L, const lua_Debug *top, int depth, int slot);

/* Pushes a local of a frame of `co` onto L, and returns its name. With none, nil and NULL. */
const char *frame_push_local(lua_State *L, lua_State *co, const lua_Debug *frame, int slot);

END_INTERNAL

#endif
