/* Ctrl-C may be delivered to any thread that does not block it, and one that runs Lua must not. But
 * the program's handler is written for its own thread: there it ends a blocking call, and may touch
 * that thread's state. So the *relay* sends SIGINT on to *home*, the thread that loaded the module.
 */
#ifndef EVLOOP_PLATFORM_RELAY_H
#define EVLOOP_PLATFORM_RELAY_H

#include "platform/config.h"

BEGIN_INTERNAL

/* The calling thread becomes home, if there is none and it takes SIGINT. This sets no handler. */
void relay_offer_home(void);

/* The relay lies over the program's handler, if it has one, until each hold is released. */
void relay_retain(void);
void relay_release(void);

/* For a thread that is about to sleep. The program may have set its handler anew, as the prompt of
 * `lua` does for each line. */
void relay_renew(void);

/* From now on, what is delivered to the calling thread is sent home. */
void relay_from_here(void);

/* Chains a handler over the program's, if it has one, that calls `action` after it. That returns 0,
 * or another thread on which to call it again, from the handler of an open Interrupt. Only home can
 * watch, and for one argument at a time. Call it again when the program has set its handler anew.
 */
typedef uintptr_t RelayAction(void *argument);
void relay_watch(RelayAction *action, void *argument);
void relay_unwatch(void *argument);
void relay_repeat_action(void);

END_INTERNAL

#endif
