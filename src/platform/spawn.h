/* Child processes. No shell is involved, and a child gets no descriptor but its three standard
 * ones. */
#ifndef EVLOOP_PLATFORM_SPAWN_H
#define EVLOOP_PLATFORM_SPAWN_H

#include "platform/config.h"

BEGIN_INTERNAL

typedef enum Wiring { WIRE_INHERIT, WIRE_PIPE, WIRE_NULL, WIRE_STDOUT } Wiring;

typedef struct Command {
  char **arguments, **environment; /* each ends with NULL */
  const char *directory;           /* optional */
  Wiring wiring[3];
  bool own_group;
} Command;

typedef struct Exit {
  int code, signal; /* the signal is 0 if it exited by itself */
} Exit;

/* This process's environment, as NAME=value, ending with NULL. */
char **spawn_environment(void);

/* Gives our unblocked end of each pipe, and -1 for the others. Returns 0 or an errno value. */
int spawn_child(const Command *command, int *pid, int pipes[3]);

/* A descriptor that becomes readable when the child ends, or -1 where the system has none. */
int spawn_exit_descriptor(int pid);

/* Reaps the child. Returns 0 or an errno value: EAGAIN while it runs. */
int spawn_reap(int pid, Exit *exit);

/* Signal 0 only asks whether there is anybody. Returns 0 or an errno value. */
int spawn_signal(int pid, bool whole_group, int signal);

END_INTERNAL

#endif
