/* Child processes. A Command involves no shell, and its child gets no descriptor but the three
 * standard ones. */
#ifndef EVLOOP_PLATFORM_SPAWN_H
#define EVLOOP_PLATFORM_SPAWN_H

#include "platform/thread.h"

BEGIN_INTERNAL

typedef enum Wiring { WIRE_INHERIT, WIRE_PIPE, WIRE_NULL, WIRE_STDOUT, WIRE_GIVEN } Wiring;

typedef struct Command {
  char **arguments, **environment; /* each ends with NULL */
  const char *directory;           /* optional */
  Wiring wiring[3];
  int given[3]; /* the descriptor for each WIRE_GIVEN, which stays the caller's */
  bool own_group, own_session;
} Command;

typedef struct Exit {
  int code, signal; /* the signal is 0 if it exited by itself */
} Exit;

/* This process's environment, as NAME=value, ending with NULL. */
char **spawn_environment(void);

/* Whether the descriptor is open in the direction that this standard one needs. */
bool spawn_can_use(int fd, int standard);

/* Makes a descriptor behave as a child expects, or again as the loop does. */
void spawn_set_blocking(int fd, bool blocking);

/* Gives our unblocked end of each pipe, and -1 for the others. Returns 0 or an errno value. */
int spawn_child(const Command *command, int *pid, int pipes[3]);

/* A descriptor that becomes readable when the child ends, or -1 where the system has none. */
int spawn_exit_descriptor(int pid);

/* Leaves the child unreaped. Returns 0 or an errno value: EAGAIN while it runs. */
int spawn_peek_exit(int pid, Exit *exit);

/* For a child that has ended. */
void spawn_reap(int pid);

/* Signal 0 only asks whether there is anybody. Returns 0 or an errno value. */
int spawn_signal(int pid, bool whole_group, int signal);

/* Whether a group is known to hold only zombies, which the system counts as members until their
 * parent reaps them. A container's first process often never does. */
bool spawn_group_has_ended(int group);

/* shell.c: C's `system`, in steps, for a process whose other threads go on meanwhile.
 *
 * `system` ignores SIGINT and SIGQUIT and later sets their old handlers again. Children that other
 * threads start would ignore those signals for good, and a subscription that begins or ends in
 * between would be undone. Here a handler that does nothing lies over the program's instead. */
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
