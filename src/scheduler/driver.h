/* For code that makes a loop, takes its turns, or shares its state among threads. The scheduler
 * never calls up: such code puts callbacks and settings in the loop's Driver. */
#ifndef EVLOOP_SCHEDULER_DRIVER_H
#define EVLOOP_SCHEDULER_DRIVER_H

#include "scheduler/task.h"

BEGIN_INTERNAL

/* Pushes the state's loop, or nil. */
Loop *loop_find(lua_State *L);

/* Makes the state's loop, and pushes it. It takes no calls until it is opened. Both may raise. */
Loop *loop_create(lua_State *L);
void loop_open(lua_State *L, Loop *loop);

/* Adds functions to the table on top. */
void loop_register(lua_State *L, Loop *loop, const Function *functions);

/* Pushes evloop.coroutine. */
void generator_push_library(lua_State *L, Loop *loop);

/* Whether it is neither closed nor in the child of a fork. */
bool loop_takes_calls(const Loop *loop);

/* Lets a call from C code in, as is done for each READS function, or raises. */
void loop_admit(lua_State *L, Loop *loop);

/* From now on no new work can begin. */
void loop_begin_closing(Loop *loop);

bool loop_in_finaliser(lua_State *L, const Loop *loop);

/* Whether anything keeps the loop alive. */
bool loop_alive(const Loop *loop);

/* Who is running */

typedef enum Runner {
  MAIN_CODE,
  TURN,     /* the loop itself, between tasks */
  TASK,     /* which may have been started by any of these */
  CLEAN_UP, /* the <close> handlers of a task that is being closed, which cannot wait */
  RUNNERS
} Runner;

Runner loop_runner(const Loop *loop);
lua_State *loop_main(const Loop *loop);

/* The coroutine of the running task, or NULL. */
lua_State *loop_task_coroutine(const Loop *loop);

/* How often a task has been resumed. */
uint64_t loop_resumes(const Loop *loop);

/* The innermost running coroutine that is not a task's own, if it was resumed between these calls,
 * which must have nothing between them that raises. The first returns `outer` for the second. */
lua_State *_Atomic *loop_coroutine(Loop *loop);
lua_State *coroutine_enter(Loop *loop, lua_State *co);
void coroutine_leave(Loop *loop, lua_State *co, lua_State *outer);

/* Takes the driver's hook off a coroutine that is not running, where the program could see it. */
void coroutine_disarm(const Loop *loop, lua_State *co);

/* For a signal handler on the thread that has the state: calls `arm`, which sets a hook, for the
 * main coroutine, the running task's and the innermost generator. */
void loop_arm_running(Loop *loop, void (*arm)(lua_State *, void *), void *argument);

/* Stopping tasks that spin. These suit a signal handler too. */

typedef enum StopCause {
  STOP_REPEATED,   /* signals keep coming, and each calls stop_arm */
  STOP_FOR_CTRL_C, /* it ends when main code gets the interpreter's error */
  STOP_FOR_EXIT,
} StopCause;

/* After `delay`, a task that spins is cancelled by force. Once the first has been, or after
 * stop_begin_clean_up, which returns whether it came first, all get `clean_up_time` more. */
void stop_begin(Loop *loop, StopCause cause, Nanos delay, Nanos clean_up_time);
bool stop_begin_clean_up(Loop *loop);
void stop_end(Loop *loop);

/* From when on tasks are stopped, or 0. Any thread may ask. */
Nanos stop_time(const Loop *loop);

/* Sets the hook on the running task, if there is a stop. */
void stop_arm(Loop *loop);

/* The identity of the thread that has the state, or 0; see loop_set_owner. */
_Atomic uintptr_t *loop_owner(Loop *loop);

/* The function behind a closure of loop_push_function, or NULL for any other value. */
LoopFunction *loop_function_at(lua_State *L, int index);

/* Whether a frame, with its "S" fields filled in, runs evloop's own Lua code. */
bool is_internal_source(lua_State *L, const lua_Debug *frame);

/* How many frames a coroutine has. */
int trace_depth(lua_State *co);

/* Turns, the only place where tasks are resumed after a wait */

typedef struct Turn {
  Nanos sleep_until; /* how long it may wait for something to do */
  Nanos stop_at;     /* on the real clock; tasks that are still ready then are left for later */
  /* Optional. Says, after each turn, whether to take another; it may change the two times. That is
   * much cheaper than a new protected call. */
  bool (*again)(Loop *loop, struct Turn *turn);
  bool patient; /* main code is stepping, so virtual time may pass though the turn cannot sleep */
} Turn;

/* Takes a turn on another thread than main code's. An error, for lack of memory or after a fork, is
 * kept for main code's next blocking call; returns false while there is one. */
bool turn_take_elsewhere(Loop *loop, Turn *turn);

/* When the next turn will have something to do. It suits a signal handler. */
Nanos turn_deadline(const Loop *loop);
bool turn_is_due(const Loop *loop);

/* Tells that deadline to the reactor's observer. */
void turn_publish(Loop *loop);

/* The `stop_at` of the running turn. */
Nanos turn_stop_at(const Loop *loop);

/* Main code gets control back from tasks. It never raises. */
void shutdown_stay_first(lua_State *L, Loop *loop);

/* Main code that is blocked in `await` or `run`. It lives on that code's C stack. */
typedef struct Blocker {
  Promise promise; /* only there to own the waiter */
  Waiter waiter;   /* `on` is NULL for a `run` without a function */
  bool until_idle; /* it is a `run` */
  lua_Hook hook;   /* the foreign hook that it has let run */
  bool has_polled; /* for the driver: whether it has polled, and loop_resumes then */
  uint64_t resumes;
} Blocker;

/* Whether the blocked call has its result, or never will. L needs a few free slots. */
bool blocker_over(lua_State *L, const Loop *loop, const Blocker *blocker);

/* The scheduler's own way to block: it takes turns, but only those that need no sleep while another
 * thread takes the rest. */
int blocking_take_turns(lua_State *L, Loop *loop, Blocker *blocker);

/* Awaits the promise at index 1, outside any task. */
int blocking_await(lua_State *L, Loop *loop, Promise *promise);

/* One turn that does not sleep. Raises if the loop is running already. */
void blocking_step(lua_State *L, Loop *loop, Nanos budget);

/* Whether the wake-up thread is sure that a step would find nothing to do. */
bool blocking_can_skip_step(const Loop *loop);

/* The call hook that somebody has set on the main coroutine, as `lua` does for Ctrl-C, or NULL. */
lua_Hook blocking_foreign_hook(const Loop *loop);

/* A thread that watches the loop for a host, which takes the turns itself. */
typedef struct WakeupThread {
  bool (*saw_work)(const Loop *loop);
  void (*turn_ended)(Loop *loop);
} WakeupThread;

/* What a host does not let its scripts use. */
typedef struct Forbidden {
  bool signals, thread, blocking, interrupts;
} Forbidden;

/* Every callback but `block` is optional. */
typedef struct Driver {
  /* Main code has called the module from L. */
  void (*follow)(lua_State *L, Loop *loop);
  /* Lets the loop advance on behalf of blocked main code. Returns LUA_OK, or pushes an error. */
  int (*block)(lua_State *L, Loop *loop, Blocker *blocker);
  /* Main code takes a turn itself. Returns whether it may take another. */
  bool (*on_main_turn)(Loop *loop);
  /* The state is closing, or the child of a fork is taking the loop over. */
  void (*close)(Loop *loop);
  bool (*owns_hook)(lua_Hook hook);

  const WakeupThread *wakeup_thread;
  bool threaded;   /* another thread takes the turns that need a sleep */
  bool open_ended; /* code that the loop knows nothing of may settle any promise */
  Forbidden forbidden;
} Driver;

Driver *loop_driver(const Loop *loop);

/* Writes to stderr, without waiting for it. The loop sends the rest later. A thread that does not
 * have the state gives NULL, and the rest then goes with the next report, or at the end. */
void reports_print(Loop *loop, const char *text);

END_INTERNAL

#endif
