/* The loop: all that the scheduler knows of one Lua state. The state lock guards it.
 *
 * Each function that Lua can call has the loop as its first upvalue, and starts with loop_enter.
 *
 * Creating a Lua object may run finalisers, and they may call the module. So code here creates what
 * it needs first, and only then looks at the state that it is about to change. That order also
 * leaves nothing half done when memory runs out. */
#ifndef EVLOOP_SCHEDULER_CORE_LOOP_H
#define EVLOOP_SCHEDULER_CORE_LOOP_H

#include "platform/library.h"
#include "reactor/reactor.h"

#include <lauxlib.h>
#include <lua.h>

BEGIN_INTERNAL

/* Values that the loop keeps in the registry, under integer keys. */
typedef enum RegistrySlot {
  SLOT_LOOP,
  SLOT_TURN_COROUTINE,
  SLOT_PROMISE_METATABLE,
  SLOT_DISGUISE, /* the metatable of DISGUISED promises */
  SLOT_ERROR_METATABLE,
  SLOT_CANCELLED,        /* the one "cancelled" error */
  SLOT_DONE,             /* a promise that is fulfilled, with no values */
  SLOT_SHIELD,           /* closing it ends a shield */
  SLOT_SPARE_VALUES,     /* weak: promise -> value, for promises that have no user value */
  SLOT_SHIELD_SHARES,    /* weak: suspended generator -> the shields that it is inside */
  SLOT_POSTPONED,        /* see promise_visit */
  SLOT_RECALLERS,        /* combinators whose inputs have something to give back; see claims.h */
  SLOT_UNOBSERVED,       /* promise -> when it failed */
  SLOT_ERROR_HANDLER,    /* on_error's function */
  SLOT_TRACES,           /* weak: promise -> trace of its failure */
  SLOT_CAUSES,           /* weak: task -> trace of the last failure that it awaited */
  SLOT_INTERNAL_SOURCES, /* the set of evloop's own Lua files */
  SLOT_DEBUG_LIBRARY,    /* see debug_hooks.c */
  SLOT_SENTINEL,         /* see shutdown.h */
  SLOT_SENTINEL_METATABLE,

  /* Of background/. */
  SLOT_NEXT,           /* the stock `next` */
  SLOT_REQUIRE,        /* the stock `require` */
  SLOT_OUTER_REQUIRES, /* the set of modules that were loading when the loop thread started */
  SLOT_PATCHED_TABLES, /* the set of library tables that hold replacements; see stock.h */
  SLOT_BLOCKING_FILES, /* weak: file -> whether a read of it can block */
  SLOT_OWN_MODULES,    /* see own_code.c */

  /* Of worker/. */
  SLOT_NAMES, /* loaded module, or field of one -> its name */
  SLOT_CODE,  /* weak: function -> its dump */

  SLOT_COUNT
} RegistrySlot;

typedef enum LoopPhase { LOOP_OPEN, LOOP_CLOSING, LOOP_CLOSED } LoopPhase;

/* Registry slots that keep objects alive while C points to them. See anchor.h. */
typedef struct Anchors {
  int *spare;
  size_t spare_count, count, capacity;
  int highest;
} Anchors;

struct Blocker;
struct Loop;
struct Task;

/* What the layer above puts in place of the scheduler's own ways. */
typedef struct Driver {
  /* Lets the loop advance on behalf of blocked main code. Returns LUA_OK, or pushes an error. */
  int (*block)(lua_State *L, struct Loop *loop, struct Blocker *blocker);
  /* Main code has called the module from L. Optional. */
  void (*follow)(lua_State *L, struct Loop *loop);
  /* Main code takes a turn itself. Returns whether it may take another. Optional. */
  bool (*attend)(struct Loop *loop);
  /* The state is closing. Optional. */
  void (*close)(struct Loop *loop);
} Driver;

/* A thread that watches the loop for a host, which takes the turns itself. */
typedef struct Lookout {
  bool (*saw_work)(const struct Loop *loop);
  void (*turn_ended)(struct Loop *loop);
} Lookout;

/* What a host does not let its scripts use. */
typedef struct Forbidden {
  bool signals, thread, blocking, interrupts;
} Forbidden;

typedef struct Loop {
  /* What nearly every call touches. */
  unsigned gate;        /* see loop_takes_calls */
  struct Task *current; /* the running task */
  lua_State *leaf;      /* the coroutine from which `await` can suspend that task */
  int budget;           /* how many more ready awaits until that task, or main code, gives way */
  const void *promise_metatable, *disguise; /* see DISGUISED */
  uint32_t serial; /* numbers promises as they are made and as they settle */
  Anchors anchors;
  Driver driver;

  /* What there is to do, and to wait for. */
  List ready;   /* tasks to run in this turn */
  List yielded; /* tasks to run in the next */
  List ticks;   /* sleep(0) promises */
  List idlers;  /* see idle.h */
  size_t ready_count;
  size_t alive;       /* operations that keep the loop alive */
  size_t outstanding; /* those of them that are not timers */
  List handles;
  List deferred;

  /* Short cuts. */
  const void *checked_class, *checked_metatable; /* the last that object_test looked up */
  bool has_shield_shares; /* SLOT_SHIELD_SHARES has been used, at some time */
  bool has_unrefs;        /* something has been unref'd, at some time */

  /* Bounds on the C stack. */
  int depth;                          /* of promise_visit */
  int postponed_first, postponed_end; /* the part of SLOT_POSTPONED that is in use */
  bool will_give_back;                /* one of those visits is for SLOT_RECALLERS */
  uintptr_t spawn_stack;              /* where the outermost running task began on the C stack */

  /* Coroutines and turns. */
  lua_State *main;
  lua_State *_Atomic generator; /* the innermost running coroutine; see generator_enter */
  lua_State *co;                /* turns run here, and the reactor's callbacks use it */
  Nanos stop_at;                /* the running turn's */
  bool turning;
  unsigned turns;
  unsigned resumes, sentinel_resumes; /* of tasks: so far, and when the sentinel was made */

  /* See failures.h. */
  Timer failure_timer;
  size_t unobserved;
  unsigned failures_printed;

  /* Closing, forking and exiting. */
  LoopPhase phase;
  unsigned forks;           /* library_forks, when the loop was made */
  Link enrolment;           /* see exiting.h */
  _Atomic uintptr_t holder; /* the thread that has the state in hand, or 0 */

  /* Set by background/ and embed/, and heeded by the scheduler. */
  const Lookout *lookout;
  bool (*owns_hook)(lua_Hook hook); /* tells the safe points' hooks; NULL before their first use */
  bool threaded;                    /* the loop thread runs, and has not been told to stop */
  bool faulted;    /* an error of its turn lies on `co`, for the next blocked call to raise */
  bool open_ended; /* code that the loop knows nothing of may settle any promise */
  Forbidden forbidden;

  /* RegistrySlot for the layers above. The scheduler makes no use of these. */
  bool shared;                    /* background/: a host's threads take the state lock */
  struct Background *background;  /* background/ */
  struct FileReader *file_reader; /* background/: set while main code waits for a file's input */
  struct evloop_Loop *host;       /* embed/ */
  struct Blocks *blocks;          /* io/ */
  struct Member *member;          /* worker/: set if this is a worker's state */
  uintptr_t names_digest;         /* worker/: of the modules that SLOT_NAMES was made from */

  int slots[SLOT_COUNT];
  Reactor reactor;
} Loop;

/* Pushes the state's loop, or nil. */
Loop *loop_find(lua_State *L);

/* Makes the state's loop, closed, and pushes it. */
Loop *loop_create(lua_State *L);

/* Acquires the loop's descriptors and opens it to calls. Raises if it cannot. */
void loop_open(lua_State *L, Loop *loop);
void loop_close(Loop *loop);

/* Raises the reason why the loop takes no calls. */
int loop_refuse(lua_State *L, Loop *loop);

static inline bool loop_forked(const Loop *loop) { return loop->forks != library_forks; }

/* Whether it is neither closed nor in the child of a fork, by one comparison. */
static inline bool loop_takes_calls(const Loop *loop) { return loop->gate == library_forks; }

/* Lets a call from L in, or raises. */
static inline void loop_admit(lua_State *L, Loop *loop) {
  if (UNLIKELY(!loop_takes_calls(loop))) loop_refuse(L, loop);
  if (!loop->current && loop->driver.follow) loop->driver.follow(L, loop);
}

static inline Loop *loop_of(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }

static inline Loop *loop_enter(lua_State *L) {
  Loop *loop = loop_of(L);
  loop_admit(L, loop);
  return loop;
}

static inline int slot_push(lua_State *L, const Loop *loop, RegistrySlot which) {
  return lua_rawgeti(L, LUA_REGISTRYINDEX, loop->slots[which]);
}

/* Pops a value and keeps it. Never nil: the registry's integer keys must stay a sequence. */
static inline void slot_set(lua_State *L, const Loop *loop, RegistrySlot which) {
  lua_rawseti(L, LUA_REGISTRYINDEX, loop->slots[which]);
}

/* Pushes an empty table. `mode` is its __mode, or NULL. */
void table_push_new(lua_State *L, const char *mode);

/* For the kept tables: replaces the key on top with its value, and returns that value's type. */
int slot_lookup(lua_State *L, const Loop *loop, RegistrySlot table);

/* For the kept tables: pops a key and, above it, its new value. */
void slot_store(lua_State *L, const Loop *loop, RegistrySlot table);

/* Adds functions to the table on top. */
void loop_register(lua_State *L, const Loop *loop, const luaL_Reg *functions);

/* Pushes a function that has the loop as its upvalue. */
void loop_push_function(lua_State *L, const Loop *loop, lua_CFunction function);

/* Calls a function, protected, with the loop as its argument. Returns false if it raised. */
bool loop_attempt(lua_State *L, Loop *loop, lua_CFunction function);

/* Reads an argument in milliseconds. A negative one is 0, and a huge one NEVER. */
Nanos check_duration(lua_State *L, int argument);

static inline Nanos loop_deadline(const Loop *loop, Nanos duration) {
  return time_after(reactor_now(&loop->reactor), duration);
}

static inline bool in_finaliser(lua_State *L) { return lua_gc(L, LUA_GCISRUNNING) < 0; }

END_INTERNAL

#endif
