/* A promise of a blocking call that the thread pool makes. The call has its own copy of all that it
 * needs, so it may outlive the promise and even the state. */
#ifndef EVLOOP_IO_BLOCKING_CALL_H
#define EVLOOP_IO_BLOCKING_CALL_H

#include "platform/files.h"
#include "scheduler/operation.h"

BEGIN_INTERNAL

typedef struct BlockingCall {
  Call call;
  const struct BlockingKind *kind;
  struct CallPromise *promise; /* NULL once that has settled; only for the loop */
  Loop *loop;                  /* only for `prepare` and `push` */
  char *subject;               /* a path or a name */
  size_t setting;              /* such as a limit, a mode or a flag */
  Slice data;                  /* with a NUL after it */
  int anchor;                  /* of borrowed data */

  Link failure;    /* in the list of failed changes, under the library's lock */
  bool has_failed; /* it is in that list */
  unsigned forks;  /* tells it from a parent process's */
  size_t pushed;   /* for `push`: how far it has got */

  /* Set by the work. What is still here when the call ends is freed. */
  int error, fd;
  Bytes bytes, spare;
  const char *culprit; /* the path that the error is about, if that is not the subject */
  void *result;        /* the kind's `result_size` bytes, all zeros at first */
} BlockingCall;

typedef struct BlockingKind {
  Kind kind;                   /* its name is also the verb of its errors: "cannot NAME subject" */
  bool changes_files, is_slow; /* as in a Call */
  int claims;                  /* how many paths it changes: the subject, and then the data */
  bool is_lookup;              /* the subject is not a path */
  bool borrows; /* the data is the Lua string at index 2, not copied; needs `changes_files` */
  size_t result_size;
  /* Optional. Runs before the call is submitted, with the caller's stack and the promise on top. It
   * must not raise. If it sets `error`, the call fails without its work. */
  void (*prepare)(lua_State *L, BlockingCall *op);
  void (*work)(BlockingCall *op);
  /* Optional. Unless the work has set `error`, pushes the results and returns their number. What it
   * raises rejects the promise. To go on in the next turn, it pushes one value and returns
   * PUSH_UNFINISHED. It then finds that value at index 2, where there is nil at first. */
  int (*push)(lua_State *L, BlockingCall *op);
} BlockingKind;

#define PUSH_UNFINISHED (-1)

/* Submits a call, pushes its promise, and returns 1. */
int blocking_start(lua_State *L, Loop *loop, const BlockingKind *kind, const char *subject,
                   size_t setting, Slice data);

/* For the work: sets `error`, unless that is EAGAIN. Then the work runs again once `fd` has one of
 * the events, or after a while if there is no `fd` yet. */
void blocking_end_or_wait(BlockingCall *op, int error, unsigned events);

PromiseCallback blocking_settled, blocking_describe;
void blocking_observed(Promise *promise);

#define BLOCKING_KIND(verb) BLOCKING_KIND_WITH(verb, 0)
#define BLOCKING_KIND_WITH(verb, more_traits)                                                      \
  {                                                                                                \
    .name = (verb), .traits = UNDER_WAY | (more_traits), .on_settle = blocking_settled,            \
    .on_observed = blocking_observed, .describe = blocking_describe                                \
  }

END_INTERNAL

#endif
