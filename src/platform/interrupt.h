/* Has another thread call a function, from a signal handler (SIGURG). The handler is installed
 * while any interrupt is open, and passes every signal on to the handler that was there before. */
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

/* The calling thread becomes the target. The action only ever runs on the target, and a thread
 * stops being it by interrupt_clear_target, or by ending. */
void interrupt_aim_here(Interrupt *interrupt);
void interrupt_clear_target(Interrupt *interrupt);

/* For any thread. Returns false, and does nothing, while there is no target or it sleeps in a call
 * that the signal would disturb. `repeated` says that one has been sent for the same purpose. */
bool interrupt_send(Interrupt *interrupt, bool repeated);

END_INTERNAL

#endif
