/* The thread pool makes the calls that cannot be polled: those on files, and name look-ups. Threads
 * start as they are needed, and each finished call comes back through the inbox. A call never
 * touches the Lua state, so one that is stuck may outlive it. In a build without threads, the call
 * is made on the spot.
 *
 * Calls that claim the same path run one after another, in the order in which they came. A call
 * that has to wait for a FIFO or a terminal gives its thread up, and one thread polls for all. */
#ifndef EVLOOP_REACTOR_THREAD_POOL_H
#define EVLOOP_REACTOR_THREAD_POOL_H

#include "platform/files.h"
#include "reactor/inbox.h"

BEGIN_INTERNAL

typedef struct ThreadPool ThreadPool;

typedef struct Claim {
  uint64_t key;           /* 0 if there is no claim */
  Link link;              /* in the pool's table, while it is the latest with its key */
  struct Call *successor; /* the call that made the next one */
} Claim;

typedef struct Call {
  Completion completion; /* its link also serves in the pool's queue */
  void (*work)(struct Call *call);
  bool changes_files; /* closing the state waits for it */
  atomic_bool skip;   /* nobody wants it any more; if it has not begun, it is only posted back */
  bool detached;      /* it never comes back: a pool thread delivers it, with a loop of NULL */
  bool keeps_claims;  /* past its end, until thread_pool_release */
  bool is_slow;       /* it waits for the disk, so no thread spins for its end or after it */
  Claim claims[2];
  FileWait wait; /* if the work sets its events, it is run again after that wait */

  /* Set by the pool. The last is the `deliver` that the completion had. */
  int predecessors;
  ThreadPool *pool;
  void (*deliver)(struct Loop *loop, Completion *completion);
  bool delays_exit, ended;
} Call;

/* Before the call is submitted, for two paths at most. */
void call_claim(Call *call, const char *path);

/* Returns NULL if there is no memory. */
ThreadPool *thread_pool_open(Inbox *inbox);

/* Returns 0, or an errno value if there is no thread and none can be started. */
int thread_pool_submit(ThreadPool *pool, Call *call);

/* For any thread. Ends `keeps_claims`. */
void thread_pool_release(Call *call);

/* For any thread. Whether a call has a claim with this key. */
bool thread_pool_is_claimed(ThreadPool *pool, uint64_t key);

/* Waits until no call that changes files is left. */
void thread_pool_finish(ThreadPool *pool);

/* As the process exits: the second does the same for all that any pool had before the first. */
void thread_pool_begin_exit(void);
void thread_pool_finish_all(void);

/* For the child of a fork: forgets the parent's threads. Returns false if a call is unfinished. */
bool thread_pool_renew(ThreadPool *pool);

/* Ends the idle threads. A busy one is left to end by itself. Close the inbox first. */
void thread_pool_close(ThreadPool *pool);

END_INTERNAL

#endif
