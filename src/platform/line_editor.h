/* GNU Readline, if the process has loaded it: a way to wait for each key in its place. */
#ifndef EVLOOP_PLATFORM_LINE_EDITOR_H
#define EVLOOP_PLATFORM_LINE_EDITOR_H

#include "platform/config.h"

BEGIN_INTERNAL

/* Calls wait(argument) and returns true, or returns false to leave the waiting to Readline. */
typedef bool KeyWaiter(void *owner, void (*wait)(void *), void *argument);

/* The waiter is called when Readline needs a key on the thread whose identity is in `*thread`.
 * There is one owner at a time: the first, until it detaches. */
void line_editor_attach(KeyWaiter *waiter, void *owner, const _Atomic uintptr_t *thread);
void line_editor_detach(const void *owner);

END_INTERNAL

#endif
