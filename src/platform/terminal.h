/* Terminals. Raw mode is that of standard input's terminal, and is shared by all the states of the
 * process. While it is retained, exiting, stopping and fatal signals bring the earlier mode back.
 *
 * Those that return an int give 0 or an errno value. */
#ifndef EVLOOP_PLATFORM_TERMINAL_H
#define EVLOOP_PLATFORM_TERMINAL_H

#include "platform/config.h"

#include <stdio.h>

BEGIN_INTERNAL

int terminal_test_file(FILE *file, bool *is_terminal);

/* Of the first of standard output, error and input that has a size. Gives ENOTTY if none has. */
int terminal_size(int *columns, int *rows);

/* The mode is raw from the first retain to the last release. A background job stops in the first,
 * until it is brought to the foreground. */
int terminal_retain_raw(void);
void terminal_release_raw(void);

END_INTERNAL

#endif
