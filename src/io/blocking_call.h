/* A promise of a blocking call that the thread pool makes. The call has its own copy of all that it
 * needs, so it may outlive the promise and even the state. */
#ifndef EVLOOP_IO_BLOCKING_CALL_H
#define EVLOOP_IO_BLOCKING_CALL_H

#include "platform/descriptor.h"
#include "scheduler/operation.h"

BEGIN_INTERNAL

typedef struct BlockingCall {
  Call call;
  const struct BlockingKind *kind;
  struct CallPromise *promise; /* NULL once that has settled; only for the loop */
  char *subject;               /* a path or a name */
  const char *path;            /* the same if it is a path, for errors */
  Slice data;                  /* with a NUL after it */

  /* A Lua string that is borrowed instead of copied. It is gone once the inbox has closed. */
  Slice borrowed;
  int borrowed_anchor;
  Inbox *inbox;

  /* Set by the work. What is still here when the call ends is freed. */
  int error;
  void *memory;
  int fd;
} BlockingCall;

#define BLOCKING_FAILED (-1)

typedef struct BlockingKind {
  Kind kind; /* its name is also the verb of its errors: "cannot NAME subject" */
  bool changes_files;
  void (*work)(BlockingCall *op);
  /* Optional. Unless the work has set `error`, pushes the results and returns their number; or
   * pushes an error and returns BLOCKING_FAILED. */
  int (*push)(lua_State *L, Loop *loop, BlockingCall *op);
} BlockingKind;

/* Pushes the promise, and returns its call of `size` bytes. Submit it before anything raises. */
void *blocking_new(lua_State *L, Loop *loop, const BlockingKind *kind, size_t size,
                   const char *subject, Slice data);

/* Has a new call borrow the string at `index`. It cannot fail. */
void blocking_borrow(lua_State *L, Loop *loop, BlockingCall *op, int index);
void blocking_submit(lua_State *L, Loop *loop, BlockingCall *op);

PromiseCallback blocking_settled, blocking_describe;

#define BLOCKING_KIND(verb)                                                                        \
  {                                                                                                \
    .name = (verb), .traits = UNDER_WAY, .on_settle = blocking_settled,                            \
    .describe = blocking_describe                                                                  \
  }

END_INTERNAL

#endif
