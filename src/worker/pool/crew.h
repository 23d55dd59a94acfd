/* A *crew* is a queue of jobs and the *members* that perform them, each a Lua state with a thread
 * of its own. A worker has one member, and a pool several. In a build without threads, the loop
 * that owns the crew steps them while it is idle.
 *
 * crew.c, crew_api.c and job.c have what the owner does, and member.c, perform.c and stop.c what a
 * member does. A job goes out through backlog.c, and comes back as mail, packed by outcome.c. */
#ifndef EVLOOP_WORKER_POOL_CREW_H
#define EVLOOP_WORKER_POOL_CREW_H

#include "platform/interrupt.h"
#include "platform/library.h"
#include "scheduler/driver.h"
#include "worker/job/job_function.h"
#include "worker/job/job_promise.h"

BEGIN_INTERNAL

/* How long a job may take to stop before its member is given up. */
#define STOP_TIMEOUT (500 * MILLISECOND)

typedef struct Job {
  Completion completion; /* its link also serves in the queues */
  int64_t ticket;
  Code *code;          /* NULL if the function is in the message */
  Message *message;    /* the function and arguments, and then the outcome */
  JobPromise *promise; /* the owner's; NULL once that has settled */
  bool recurring;
  bool taken; /* guarded by the crew's mutex */
  atomic_bool busy, cancelled;

  /* The performer's. */
  bool failed; /* the outcome is an error and its traceback; with no message, the member was lost */
  int call;    /* the anchor of a recurring job's function and arguments */
} Job;

typedef struct Member {
  struct Crew *crew;
  Thread thread;
  SignalMask signal_mask;

  /* Guarded by the crew's mutex. */
  Link link;
  Inbox *inbox;         /* NULL unless its state is open */
  Interrupt *interrupt; /* the same */
  Completion bell;
  bool bell_in_mail, asleep;
  const Job *running;
  List recurring; /* jobs between two rounds */
  bool ready;     /* it has got past `init` */
  bool ended;
  bool given_up;                  /* the owner has let go of it, and it frees itself */
  Nanos stop_since;               /* when the job that it is on was cancelled, or NEVER */
  char failure[DESCRIPTION_SIZE]; /* why it ended */

  /* Its own. */
  lua_State *L;
  Loop *loop;
  Job *job;
  int task, record;    /* anchors, for the job that it is on */
  struct Queue *queue; /* of its run loop, which has the jobs that it gives itself */
  int queue_anchor;
  Promise *nap;
  Copies copies;
  Nanos stepped_at;

  /* See stop.c. */
  atomic_bool must_stop;
  _Atomic uint64_t turns_seen;
  _Atomic Nanos caught_at;
  atomic_bool may_raise;
  int catches;
} Member;

typedef struct Crew {
  atomic_int references;
  Inbox *inbox; /* the owner's */
  Message *environment, *init;
  bool interrupts;
  unsigned forks;

  /* See backlog.c. The gaps keep apart what different threads write for every job. */
  CacheGap gap_before;
  _Atomic int64_t tickets;
  Link *_Atomic arrivals;
  atomic_bool stirred; /* for the spinners: there may be a job, or it is closing */
  atomic_bool drowsy;  /* a member has to be woken for a new job */
  CacheGap gap_after;

  Mutex mutex; /* guards these */
  Condition member_ended;
  List queue, members;
  bool closing, killed;
  int spinners;      /* members that will see a new job without being woken */
  Completion notice; /* to the owner: a member has ended */
  bool notice_in_mail;
  CacheGap gap;

  /* The owner's. */
  Loop *loop; /* NULL once it has let go */
  Handle handle;
  uint64_t serial; /* the loop's, as the crew was made */
  int size;
  bool is_pool; /* its members are alike, so one that is stuck can be replaced */
  bool collected;
  List unfinished, closers;
  Timer timer;
  const void *last_function; /* only to compare with */
  Code *code;                /* of the function in its object's user value */
  const void *code_function;
} Crew;

/* A promise of the crew's end. */
typedef struct Closer {
  Promise promise;
  Link link;
  Crew *crew;
} Closer;

extern LoopKey member_key;

/* Returns NULL unless the loop is a worker's. */
static inline Member *member_of_loop(const Loop *loop) { return loop_get(loop, &member_key); }

static inline Member *member_of(Link *link) { return CONTAINER_OF(link, Member, link); }
static inline Promise *job_promise(const Job *job) { return &job->promise->promise; }

/* Jobs are performed in the order of their tickets. */
static inline int64_t crew_ticket(Crew *crew, bool front) {
  int64_t ticket = atomic_fetch_add_explicit(&crew->tickets, 1, memory_order_relaxed) + 1;
  return front ? -ticket : ticket;
}

/* crew_api.c */
extern const Class crew_class;
Crew *crew_check(lua_State *L, Loop *loop);

/* crew.c. A new crew is all zeroes, and is started once it has its `environment` and `init`. */
void crew_init(Crew *crew, Loop *loop, int size, bool is_pool);
void crew_start(lua_State *L, Loop *loop, Crew *crew);
void crew_end(lua_State *L, Loop *loop, Crew *crew, bool kill);
void crew_release(Crew *crew);

/* Releases it for its object. As nobody can give it work any more, it ends after what it has. */
void crew_disown(Crew *crew);

/* Buries the members that have ended, and replaces them or concludes the crew's end. */
void crew_review(lua_State *L, Loop *loop, Crew *crew);
void crew_review_soon(Crew *crew);

/* The mutex is held for these three. */
void crew_stop_member(Crew *crew, Member *member);
void member_ring(Member *member);
void member_lose_recurring(Member *member);

/* backlog.c */
void backlog_add(Crew *crew, Job *job, bool front);

/* `own` is the ticket of the first job that the member has queued for itself. */
typedef enum Finding { FOUND_JOB, FOUND_OWN, FOUND_NOTHING, FOUND_END } Finding;
Finding backlog_take(Member *member, int64_t own);

/* The mutex is held for these. The first completes `queue`, and the second gets a member to come if
 * there are jobs. */
void backlog_gather(Crew *crew);
void backlog_rouse(Crew *crew);

/* job.c */
void job_free(Job *job);
PromiseCallback job_withdraw;
int job_list_unfinished(lua_State *L, Loop *loop);

/* The crew's object is at index 1. The first has the function and its arguments above that, and
 * pushes their job. The second has a job at index 2, which it sends if that can begin. */
void job_send_function(lua_State *L, Loop *loop, Crew **holder, bool front);
void job_send_held(lua_State *L, Loop *loop, Crew **holder, bool front);

/* outcome.c. For both, the job's promise in this state is on top. */

/* If that is pending, `reason` is the index of why it never will end. Returns whether the job goes
 * on. */
bool outcome_record(lua_State *L, Member *member, int reason);

/* Pushes the value, if any, and returns FULFILLED; or a list of several, as values_pack makes, and
 * returns SEVERAL_VALUES; or the error, and returns REJECTED. It never raises. */
#define SEVERAL_VALUES (REJECTED + 1)
unsigned outcome_push(lua_State *L, Loop *loop, Job *job);

/* member.c. Starting returns 0 or an errno value. */
int member_start(Crew *crew);
void member_end(void *argument);
void member_end_nap(lua_State *L, Member *member);

/* Without threads: advances a member a little. Returns whether it could go on at once. */
bool member_step(Member *member);

/* stop.c */
InterruptAction stop_on_interrupt;
void stop_allow_clean_up(Member *member);

static inline void stop_reset(Member *member) {
  atomic_store_explicit(&member->caught_at, -STOP_TIMEOUT, memory_order_relaxed);
  member->catches = 0;
}

END_INTERNAL

#endif
