/* What it takes to wait for a FILE's input outside stdio, and then read it without blocking. */
#ifndef EVLOOP_PLATFORM_STDIO_INPUT_H
#define EVLOOP_PLATFORM_STDIO_INPUT_H

#include "platform/thread.h"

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

/* Brings the descriptor to where the FILE is: writes its output, and seeks back over what it has
 * read ahead. Returns 0 or an errno value: EBUSY, with no input lost, if it cannot seek back. */
int stdio_empty_buffer(FILE *file);

/* Keeps the descriptor from the children that other threads start while the file is closing. */
void stdio_close_on_exec(FILE *file);

/* Waiting until a descriptor is readable, with the response to signals that `read` has.
 *
 * Every handled signal ends a `poll`, but a `read` goes on if the handler has SA_RESTART, and
 * `poll` does not tell which signal it was. So a short-lived thread polls, and the waiting thread
 * sleeps in a `read` of a socket that the other shuts down. */
typedef struct InputWait {
  int fd;
  int sleeper, poller; /* the ends of a socket pair */
  Thread thread;
  bool cancelled;
} InputWait;

/* Returns false if the system is out of descriptors or threads. */
bool input_wait_begin(InputWait *wait, int fd);

/* Returns false if a signal has interrupted it. */
bool input_wait_sleep(InputWait *wait);

/* Ends the sleep and lets go of the descriptor. Any one thread at a time may call these two. */
void input_wait_cancel(InputWait *wait);
void input_wait_end(InputWait *wait);

/* line_editor.c: GNU Readline, if the process has loaded it: a way to wait for each key in its
 * place. */

/* Calls wait(argument) and returns true, or returns false to leave the waiting to Readline. */
typedef bool KeyWaiter(void *owner, void (*wait)(void *), void *argument);

/* The waiter is called when Readline needs a key on the thread whose identity is in `*thread`.
 * There is one owner at a time: the first, until it detaches. */
void line_editor_attach(KeyWaiter *waiter, void *owner, const _Atomic uintptr_t *thread);
void line_editor_detach(const void *owner);

END_INTERNAL

#endif
