/* Has another thread call a function, from a signal handler (SIGURG). The handler is installed
 * while any interrupt is open, and passes every signal on to the handler that was there before.
 * Windows has no signals: there the sender suspends the target, and calls the function itself. */
#ifndef EVLOOP_PLATFORM_INTERRUPT_H
#define EVLOOP_PLATFORM_INTERRUPT_H

#include "platform/config.h"

BEGIN_INTERNAL

typedef struct Interrupt Interrupt;

/* `in_system_call` says that the signal has woken the thread from a sleep, and so has not caught it
 * in the middle of changing anything. */
typedef void InterruptAction(void *argument, bool in_system_call);

/* Returns NULL if there is no memory, or no threads. It starts with no target. */
Interrupt *interrupt_open(InterruptAction *action, void *argument);
void interrupt_close(Interrupt *interrupt);

/* The calling thread becomes the target. The action only ever runs in the target's place, and a
 * thread stops being it by interrupt_clear_target, or by ending. */
void interrupt_aim_here(Interrupt *interrupt);
void interrupt_clear_target(Interrupt *interrupt);

/* For any thread. Returns false, and does nothing, while there is no target or it sleeps in a call
 * that the signal would disturb. `repeated` says that one has been sent for the same purpose. */
bool interrupt_send(Interrupt *interrupt, bool repeated);

/* relay.c: Ctrl-C may be delivered to any thread that does not block it, and one that runs Lua must
 * not. But the program's handler is written for its own thread: there it ends a blocking call, and
 * may touch that thread's state. So the *relay* sends SIGINT on to *home*, the thread that loaded
 * the module. */

/* The calling thread becomes home, if there is none and it takes SIGINT. This sets no handler. */
void relay_offer_home(void);

/* The relay lies over the program's handler, if it has one, until the last release. */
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
