/* Reading the table that describes a child process. */
#ifndef EVLOOP_IO_PROCESS_COMMAND_H
#define EVLOOP_IO_PROCESS_COMMAND_H

#include "platform/spawn.h"
#include "scheduler/operation.h"

BEGIN_INTERNAL

/* Fills in the command from the table at index 1. What it points to is left on the stack. */
void command_check(lua_State *L, Command *command);

END_INTERNAL

#endif
