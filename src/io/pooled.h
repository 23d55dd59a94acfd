/* A promise of a blocking call that the pool makes. The call has its own copy of all that it needs,
 * so it may outlive the promise and even the state. */
#ifndef EVLOOP_IO_POOLED_H
#define EVLOOP_IO_POOLED_H

#include "platform/descriptor.h"
#include "scheduler/operation.h"

BEGIN_INTERNAL

typedef struct Pooled {
  Call call;
  const struct PooledKind *kind;
  struct PooledPromise *promise; /* NULL once that has settled; only for the loop */
  char *subject;                 /* a path or a name */
  Slice data;                    /* with a NUL after it */

  /* A Lua string that is lent instead of copied. It is gone once the inbox has closed. */
  Slice loan;
  int loan_anchor;
  Inbox *inbox;

  /* Set by the work. What is still here when the call ends is let go of. */
  int error;
  void *memory;
  int fd;
} Pooled;

#define POOLED_FAILED (-1)

typedef struct PooledKind {
  Kind kind; /* its name is also the verb of its errors: "cannot NAME subject" */
  bool changes_files;
  void (*work)(Pooled *pooled);
  /* Optional. Unless the work has set `error`, pushes the results and returns their number; or
   * pushes an error and returns POOLED_FAILED. */
  int (*push)(lua_State *L, Loop *loop, Pooled *pooled);
} PooledKind;

/* Pushes the promise, and returns its call of `size` bytes. Submit it before anything raises. */
void *pooled_new(lua_State *L, Loop *loop, const PooledKind *kind, size_t size, const char *subject,
                 Slice data);

/* Lends the string at `index` to a new call. It cannot fail. */
void pooled_lend(lua_State *L, Loop *loop, Pooled *pooled, int index);
void pooled_submit(lua_State *L, Loop *loop, Pooled *pooled);

PromiseCallback pooled_settled, pooled_describe;

#define POOLED_KIND(verb)                                                                          \
  { .name = (verb), .traits = UNDER_WAY, .on_settle = pooled_settled, .describe = pooled_describe }

END_INTERNAL

#endif
