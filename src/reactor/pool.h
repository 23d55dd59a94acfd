/* The pool: threads for calls that block. They start as they are needed, and each finished call
 * comes back as mail. In a build without threads, the call is made on the spot. */
#ifndef EVLOOP_REACTOR_POOL_H
#define EVLOOP_REACTOR_POOL_H

#include "reactor/inbox.h"

BEGIN_INTERNAL

typedef struct Call {
  Completion completion; /* its link also serves in the pool's queue */
  void (*work)(struct Call *call);
  /* Optional. For a call that has ended when the process exits: tells stderr if it has failed. */
  void (*report)(struct Call *call);
  void (*deliver)(struct Loop *loop,
                  Completion *completion); /* set by the pool, from completion.deliver */
  bool changes_files;                      /* closing the state waits for it */
  atomic_bool skip; /* nobody wants it any more; if it has not begun, it is only posted back */
} Call;

typedef struct Pool Pool;

/* Returns NULL if there is no memory. */
Pool *pool_open(Inbox *inbox);

/* Returns 0, or an errno value if there is no thread and none can be started. */
int pool_submit(Pool *pool, Call *call);

/* Waits until no call that changes files is left, or none has ended for `patience`. Returns how
 * many are left. */
size_t pool_finish(Pool *pool, Nanos patience);

/* Has each call among this mail report. The mail stays as it is. */
void pool_report(List completions);

/* Ends the idle threads. A busy one is left to end by itself. Close the inbox first. */
void pool_close(Pool *pool);

END_INTERNAL

#endif
