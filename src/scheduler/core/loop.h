/* The loop, as only the scheduler sees it. The state lock guards it. */
#ifndef EVLOOP_SCHEDULER_CORE_LOOP_H
#define EVLOOP_SCHEDULER_CORE_LOOP_H

#include "platform/library.h"
#include "scheduler/driver.h"

#include <assert.h>

BEGIN_INTERNAL

/* Values in the registry that are needed too often to look them up by a RegistryKey. */
typedef enum RegistrySlot {
  SLOT_PROMISE_METATABLE,
  SLOT_DISGUISE,  /* the metatable of disguised promises */
  SLOT_CANCELLED, /* the one "cancelled" error */
  SLOT_CLOSED,    /* the one "the loop is closed" error */
  SLOT_DONE,      /* a promise that is fulfilled, with no values */
  SLOT_AWAIT,     /* the function */
  SLOT_SHIELD,    /* closing it ends a shield */
  SLOT_POSTPONED, /* see promise_postpone */
  SLOT_SENTINEL,  /* see shutdown.c */
  SLOT_SENTINEL_METATABLE,
  SLOT_COUNT
} RegistrySlot;

typedef enum LoopPhase { LOOP_OPEN, LOOP_CLOSING, LOOP_CLOSED } LoopPhase;

/* Who is running. Only runner_enter changes it, and whoever calls that puts the result back. */
typedef struct Running {
  Runner who;
  int budget;      /* how many more ready awaits until it gives way */
  Task *task;      /* for TASK and CLEAN_UP */
  lua_State *leaf; /* for TASK: the coroutine from which `await` can suspend it */
} Running;

#define AWAIT_BUDGET 128

/* The promises that callbacks are at work on, outermost first. See promise_visit. */
#define MAX_VISIT_DEPTH 128
typedef struct Visits {
  int depth;
  int postponed_first, postponed_end; /* the part of SLOT_POSTPONED that is in use */
  Promise *promises[2 * MAX_VISIT_DEPTH];
} Visits;

/* What the next turn has to do, apart from the reactor's work. */
typedef struct Agenda {
  List ready;   /* tasks to run in this turn */
  List yielded; /* tasks to run in the next */
  List ticks;   /* sleep(0) promises */
  List idlers;  /* promises of a turn that has nothing else to do */
  List deferred;
  size_t ready_count;
} Agenda;

typedef struct Failures {
  Timer timer, report_timer;
  size_t unobserved;
  atomic_size_t counted_at_exit; /* those of them that another thread tells of, if it exits */
  uint64_t printed;
  Nanos look_tick; /* see uncaught_prepare */
  unsigned looks;
  bool uncaught; /* an error has ended the script */
} Failures;

/* See stop.c. A signal handler on any thread may write the atomic fields. */
typedef struct Stop {
  _Atomic Nanos from, clean_up_time;
  _Atomic StopCause cause;
  atomic_int clean_ups;
  uint64_t turn, closing; /* the last turn, and the last task being closed, that the hook saw */
  Nanos spared_until, closing_since;
} Stop;

/* Each lets a common path skip the work for a feature that the program has never used. */
typedef struct Used {
  bool unref, contexts, shields_in_generators;
} Used;

#define MAX_LOOP_KEYS 12

struct Loop {
  Reactor reactor;

  /* What nearly every call touches. */
  unsigned gate; /* equals library_forks while a call needs no more checks; see entry.c */
  Running running;
  uint64_t serial; /* numbers promises as they are made and as they settle */
  const void *promise_metatable, *disguise;
  const void *checked_class, *checked_metatable; /* the last that object_test looked up */
  Anchors anchors;
  Used used;
  Driver driver;
  int slots[SLOT_COUNT];
  void *locals[MAX_LOOP_KEYS]; /* by the index of a LoopKey */

  /* What there is to do, and to wait for. */
  Agenda agenda;
  size_t alive;       /* operations that keep the loop alive */
  size_t outstanding; /* those of them that virtual time waits for */
  List handles;
  Failures failures;
  uint64_t kept_until; /* `serial` at the last debug.keep, for makers of tasks that it cannot see */
  uint64_t spared_until; /* while a time limit's cancellation passes down, the id of that limit */

  /* Coroutines and turns. */
  lua_State *main;
  lua_State *co; /* turns run here; an error of turn_take_elsewhere stays on its stack */
  lua_State *_Atomic coroutine;
  uintptr_t spawn_stack; /* where the outermost running task began on the C stack */
  Nanos stop_at;
  Stop stop;
  struct {
    lua_Hook hook;
    int mask, count;
  } displaced;             /* a task's own hook, while another refuses its yield */
  struct Closing *closing; /* see closing.c */
  uint64_t turns, resumes;
  bool faulted;      /* `co` has such an error */
  bool in_late_call; /* a finaliser's call is being made, which later ones must not overtake */

  /* Closing, forking and exiting. */
  LoopPhase phase;
  bool finalising;           /* the loop's own finaliser is running, and so no other can */
  uint64_t sentinel_resumes; /* `resumes` when the sentinel was made */
  unsigned forks;            /* library_forks when the loop was opened */
  bool lost_handle;          /* the child of a fork has collected one of the parent's */
  Link exit_link;            /* see exiting.c */
  _Atomic uintptr_t owner;

  Visits visits;
};

/* Makes `who` the runner, and returns the one before. A checked build holds it to this table. */
static inline Running runner_enter(Loop *loop, Runner who, Task *task, lua_State *leaf) {
  static const bool may_follow[RUNNERS][RUNNERS] = {
      [MAIN_CODE] = {[TURN] = true, [TASK] = true, [CLEAN_UP] = true},
      [TURN] = {[TASK] = true, [CLEAN_UP] = true},
      [TASK] = {[TASK] = true, [CLEAN_UP] = true},
      [CLEAN_UP] = {[TASK] = true, [CLEAN_UP] = true},
  };
  Running outer = loop->running;
  if (IS_CHECKED) assert(may_follow[outer.who][who]);
  loop->running = (Running){who, AWAIT_BUDGET, task, leaf};
  return outer;
}

/* Call this whenever another coroutine becomes the running one. */
static inline void stop_follow(Loop *loop) {
  if (UNLIKELY(atomic_load_explicit(&loop->stop.from, memory_order_relaxed))) stop_arm(loop);
}

static inline int slot_push(lua_State *L, const Loop *loop, RegistrySlot slot) {
  return lua_rawgeti(L, LUA_REGISTRYINDEX, loop->slots[slot]);
}

/* Pops a value that is not nil: the registry's integer keys must stay a sequence. */
static inline void slot_set(lua_State *L, const Loop *loop, RegistrySlot slot) {
  lua_rawseti(L, LUA_REGISTRYINDEX, loop->slots[slot]);
}

static inline bool loop_busy(const Loop *loop) {
  const Agenda *agenda = &loop->agenda;
  return agenda->ready || agenda->yielded || agenda->ticks || agenda->deferred || agenda->idlers ||
         loop->visits.postponed_end || loop->visits.depth;
}

/* The loop of the running closure of loop_push_function, for its continuations. */
Loop *loop_of(lua_State *L);

/* Raises the reason why the loop takes no calls, or no new work. */
int loop_refuse(lua_State *L, const Loop *loop);

/* Calls a function without arguments, and ignores any error. */
void loop_attempt(lua_State *L, Loop *loop, LoopFunction *function);

/* For the end of the script: makes the calls that finalisers have left. It never raises. */
void loop_make_late_calls(lua_State *L, Loop *loop);

/* Makes the loop the child's own after a fork, unless the parent had anything under way. */
bool loop_renew(lua_State *L, Loop *loop);

void loop_close(Loop *loop);
void deferred_run_all(lua_State *L, Loop *loop);

/* Takes a turn for main code. Returns LUA_OK, or pushes an error. */
int turn_take(lua_State *L, Loop *loop, Turn *turn);

/* Blocks main code until the promise has settled, without receiving its outcome. It may raise. */
PromiseCallback blocking_wait;

/* sleep.c */

/* For a pending sleep whose time has come, its deadline; for any other promise, NEVER. */
Nanos sleep_overdue_since(const Loop *loop, const Promise *promise);
void sleep_fire_ticks(lua_State *L, Loop *loop);
void sleep_fire_idler(lua_State *L, Loop *loop);

/* lifecycle/ */

void shutdown_init(lua_State *L, Loop *loop);
void exiting_register(Loop *loop);
void exiting_unregister(Loop *loop);

/* Has the handles and the reactor's threads finish what they can. It blocks, and runs no Lua code.
 */
void exiting_finish(Loop *loop);

END_INTERNAL

#endif
