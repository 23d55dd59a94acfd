/* What it takes to wait for a FILE's input outside stdio, and then read it without blocking. */
#ifndef EVLOOP_PLATFORM_STDIO_INPUT_H
#define EVLOOP_PLATFORM_STDIO_INPUT_H

#include "platform/config.h"

#include <stdio.h>

BEGIN_INTERNAL

/* Whether it is a pipe, a socket or a terminal. */
bool stdio_can_block(FILE *file);

/* How many bytes can be asked for without blocking. The end of input and an error count as one. It
 * is SIZE_MAX where the C library does not tell what it has buffered. */
size_t stdio_available(FILE *file);

/* Flushes what the C library would flush before it blocks in a read, such as a prompt. Returns
 * false if that read would do anything other than wait until the descriptor is readable. */
bool stdio_prepare_to_wait(FILE *file);

/* Reads up to `size` bytes and stops after a newline. Returns their count. */
size_t stdio_read_line(FILE *file, char *buffer, size_t size);

/* Keeps the descriptor from the children that other threads start while the file is closing. */
void stdio_close_on_exec(FILE *file);

END_INTERNAL

#endif
