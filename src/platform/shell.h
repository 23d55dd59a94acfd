/* C's `system`, in steps, for a process whose other threads go on meanwhile.
 *
 * `system` ignores SIGINT and SIGQUIT and later sets their old handlers again. Children that other
 * threads start would ignore those signals for good, and a subscription that begins or ends in
 * between would be undone. Here a handler that does nothing lies over the program's instead. */
#ifndef EVLOOP_PLATFORM_SHELL_H
#define EVLOOP_PLATFORM_SHELL_H

#include "platform/thread.h"

BEGIN_INTERNAL

typedef struct Shell {
  int pid;
  int status, error; /* what `system` would return, and its errno or 0 */
  bool muted[2];
  SignalMask mask;
} Shell;

/* Returns false, with nothing left to undo, if the shell cannot be started. */
bool shell_start(Shell *shell, const char *command);

/* The same thread then calls these two. */
void shell_wait(Shell *shell);
void shell_finish(Shell *shell);

END_INTERNAL

#endif
