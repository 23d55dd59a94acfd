/* A *crew* is a queue of jobs and the *members* that perform them, each a Lua state with a thread
 * of its own. A worker has one member, and a pool several. In a build without threads, the loop
 * that owns the crew steps them while it is idle.
 *
 * crew.c, crew_api.c and job.c have what the owner does, and member.c, perform.c and stop.c what a
 * member does. A job travels back as mail. */
#ifndef EVLOOP_WORKER_CREW_H
#define EVLOOP_WORKER_CREW_H

#include "platform/interrupt.h"
#include "scheduler/class.h"
#include "scheduler/handle.h"
#include "scheduler/task.h"
#include "worker/job_function.h"

BEGIN_INTERNAL

/* How long a job may take to stop before its member is given up. */
#define PATIENCE_TO_STOP (500 * MILLISECOND)

typedef struct Job {
  Mail mail; /* its link also serves in the queues */
  int64_t ticket;
  bool recurring;
  Message *message;           /* the function and arguments, and then the outcome */
  struct JobPromise *promise; /* the owner's; NULL once that has settled */
  struct Member *performer;   /* guarded by the crew's mutex, as is `taken` */
  bool taken;
  atomic_bool busy, cancelled;

  /* The performer's. */
  bool failed; /* the outcome is an error and its traceback; with no message, the member was lost */
  int call;    /* the anchor of a recurring job's function and arguments */
} Job;

/* Its first user value is the crew's object. */
typedef struct JobPromise {
  Promise promise;
  Link link;
  struct Crew *crew;
  Job *job; /* NULL once it is back, or withdrawn */
} JobPromise;

typedef struct Member {
  struct Crew *crew;
  Thread thread;
  SignalMask signal_mask;

  /* Guarded by the crew's mutex. */
  Link link;
  Inbox *inbox;         /* NULL unless its state is open */
  Interrupt *interrupt; /* the same */
  Mail bell;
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
  int task, record; /* anchors, for the job that it is on */
  Promise *nap;
  Copies copies;
  Nanos stepped_at;

  /* See stop.c. */
  atomic_bool must_stop;
  atomic_uint turns_seen;
  _Atomic Nanos caught_at;
  atomic_bool may_raise;
  int catches;
} Member;

typedef struct Crew {
  atomic_int holders;
  Inbox *inbox; /* the owner's */
  Message *environment, *init;
  bool interrupts;
  unsigned forks;
  _Atomic int64_t tickets;
  atomic_bool stirred; /* there is a job, or it is closing */

  Mutex mutex; /* guards these */
  Condition member_ended;
  List queue, members;
  bool closing, killed, spinning;
  Mail notice; /* to the owner: a member has ended */
  bool notice_in_mail;

  /* The owner's. */
  Loop *loop; /* NULL once it has let go */
  Handle handle;
  int size;
  bool is_pool; /* its members are alike, so one that is stuck can be replaced */
  bool collected;
  List unfinished, closers;
  Timer timer;
} Crew;

/* A promise of the crew's end. */
typedef struct Closer {
  Promise promise;
  Link link;
  Crew *crew;
} Closer;

static inline Member *member_of(Link *link) { return OWNER_OF(link, Member, link); }
static inline Promise *job_promise(const Job *job) { return &job->promise->promise; }

/* Jobs are performed in the order of their tickets. */
static inline int64_t crew_ticket(Crew *crew, bool front) {
  int64_t ticket = atomic_fetch_add_explicit(&crew->tickets, 1, memory_order_relaxed) + 1;
  return front ? -ticket : ticket;
}

/* crew_api.c */
void workers_init(lua_State *L, Loop *loop);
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

/* The mutex is held for these four. */
void crew_wake_one(Crew *crew);
void crew_stop_member(Crew *crew, Member *member);
void member_ring(Member *member);
void member_lose_recurring(Member *member);

/* job.c */
void job_free(Job *job);
PromiseHook job_withdraw;
int job_submit(lua_State *L);
int job_list_unfinished(lua_State *L);
int job_work(lua_State *L);
int job_disguise(lua_State *L);
int job_is_busy(lua_State *L);

/* member.c. Starting returns 0 or an errno value. */
int member_start(Crew *crew);
void member_end(void *argument);

/* Without threads: advances a member a little. Returns whether it could go on at once. */
bool member_step(Member *member);

/* stop.c */
void stop_on_interrupt(void *argument);
void stop_allow_clean_up(Member *member);

static inline void stop_reset(Member *member) {
  atomic_store_explicit(&member->caught_at, -PATIENCE_TO_STOP, memory_order_relaxed);
  member->catches = 0;
}

extern const luaL_Reg crew_functions[], member_functions[];

END_INTERNAL

#endif
