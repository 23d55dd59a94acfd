#include "background/background.h"

#include "background/stock/stock.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

LoopKey background_key;

static void follow(lua_State *L, Loop *loop) {
  Background *background = background_of(loop);
  if (!background->thread_has_lock && loop_runner(loop) == MAIN_CODE)
    safe_points_follow(&background->safe_points, L);
}

/* Returns 0 or an errno value. */
static int set_interrupts(Background *background, bool on) {
  safe_points_disable(&background->safe_points);
  int error = on ? safe_points_enable(&background->safe_points) : 0;
  loop_driver(background->loop)->follow = on && !error ? follow : NULL;
  if (!background->thread_has_lock)
    safe_points_arrive(&background->safe_points, *loop_coroutine(background->loop));
  return error;
}

void background_join(Background *background) {
  if (!background->joinable) return;
  Reactor *reactor = loop_reactor(background->loop);
  state_lock_revoke(&background->lock, &background->ticket);
  reactor_publish(reactor, AT_ONCE);
  thread_join(background->thread);
  background->joinable = false;
  handle_remove(background->loop, &background->handle);
  reactor_remove_observer(reactor);
  set_interrupts(background, false);
}

static void stop(Background *background) {
  loop_driver(background->loop)->threaded = false;
  stock_restore(loop_state(background->loop), background->loop);
  if (background->thread_has_lock) return;
  background_join(background);
  background_wake_parked(background, true);
}

Background *background_retain(Background *background) {
  background->references++;
  return background;
}

void background_release(Background *background) {
  if (--background->references > 0) return;
  state_lock_destroy(&background->lock);
  free(background);
}

/* Whether os.exit is closing the state beneath another thread's call, which must never go on. */
static bool closes_beneath_a_call(const Background *background) {
  const Loop *loop = background->loop;
  uintptr_t user = background->safe_points.main_user;
  return background->thread_has_lock ||
         (background_is_shared(loop) &&
          (loop_runner(loop) != MAIN_CODE || (user && user != thread_identity())));
}

/* The lock is fair, so each of a host's threads that is in the middle of a call gets it once more,
 * to unwind and unlock. After that the lock only serves to refuse threads that come later. */
static void drain_host_threads(Background *background) {
  background->closed = true;
  loop_begin_closing(background->loop);
  state_lock_acquire(&background->lock, true);
  loop_set_owner(background->loop);
  state_lock_release(&background->lock);
}

static void close_background(Loop *loop) {
  Background *background = background_of(loop);
  loop_driver(loop)->follow = NULL;
  if (loop_forked(loop)) { /* the other threads are gone, and may have held any mutex */
    stock_restore(loop_state(loop), loop);
    safe_points_leave(&background->safe_points);
    safe_points_disable(&background->safe_points);
  } else {
    stop(background);
    if (closes_beneath_a_call(background)) return;
    drain_host_threads(background);
  }
  handle_remove(loop, &background->handle);
  own_code_clear(&background->safe_points.own);
  waker_close(&background->waker);
  loop_set(loop, &background_key, NULL);
  Driver *driver = loop_driver(loop);
  driver->block = blocking_take_turns;
  driver->on_main_turn = NULL;
  driver->close = NULL;
  if (loop_forked(loop))
    free(background);
  else
    background_release(background);
}

static Background *ensure_background(lua_State *L, Loop *loop) {
  if (background_of(loop)) return background_of(loop);
  lua_pushboolean(L, false);
  int slot = luaL_ref(L, LUA_REGISTRYINDEX);
  Background *background = calloc(1, sizeof *background);
  if (!background) raise_no_memory(L);
  background->references = 1;
  background->loop = loop;
  background->waker = WAKER_CLOSED;
  state_lock_init(&background->lock, loop_reactor(loop)->watches.poller);
  background->safe_points = (SafePoints){.loop = loop,
                                         .lock = &background->lock,
                                         .requested_at = NEVER,
                                         .followed_slot = slot,
                                         .lent_at = NEVER};
  loop_set(loop, &background_key, background);
  Driver *driver = loop_driver(loop);
  driver->block = background_block;
  driver->on_main_turn = background_on_main_turn;
  driver->close = close_background;
  return background;
}

static bool describe(Handle *handle, char text[DESCRIPTION_SIZE]) {
  const Stall *stall = &CONTAINER_OF(handle, Background, handle)->safe_points.stall;
  snprintf(text, DESCRIPTION_SIZE, "%s", stall->reported ? stall->report : "");
  return true;
}

/* Returns 0 or an errno value. */
static int start_thread(Background *background) {
  static const HandleKind kind = {.name = "loop thread", .internal = true, .describe = describe};
  int error =
      thread_start(&background->thread, loop_thread_run, background, &background->signal_mask);
  if (error) return error;
  background->joinable = true;
  background->handle.permanent = true; /* it may still be listed after a stop */
  handle_add(background->loop, &background->handle, &kind);
  return 0;
}

/* Returns 0 or an errno value. */
static int launch(Background *background, bool interrupt) {
  Loop *loop = background->loop;
  background_join(background);
  int error = background->waker.read_fd < 0 ? waker_open(&background->waker) : 0;
  if (!error) error = reactor_add_observer(loop_reactor(loop));
  if (error) return error;
  turn_publish(loop);
  background->ticket = (Ticket){0};
  error = set_interrupts(background, interrupt);
  if (!error) error = start_thread(background);
  if (error) {
    set_interrupts(background, false);
    reactor_remove_observer(loop_reactor(loop));
  }
  return error;
}

/* The options are at index 1. Pushes the option's list of modules, or nil. */
static bool read_interrupt_option(lua_State *L, const Loop *loop) {
  static const char *const known[] = {"interrupt", NULL};
  bool allowed = !loop_driver(loop)->forbidden.interrupts, interrupt = true;
  if (lua_isnil(L, 1)) {
    lua_pushnil(L);
    return allowed;
  }
  check_option_names(L, 1, known);
  if (lua_getfield(L, 1, "interrupt") == LUA_TTABLE)
    own_code_check_modules(L, lua_gettop(L), 1);
  else if (lua_isboolean(L, -1) || lua_isnil(L, -1))
    interrupt = lua_isnil(L, -1) ? allowed : lua_toboolean(L, -1);
  else
    luaL_argerror(L, 1, "option 'interrupt' must be a boolean or a list of module names");
  if (interrupt && !allowed) luaL_error(L, "the host forbids interrupting main code");
  return interrupt;
}

/* Returns 0 or an errno value. */
static int start(lua_State *L, Loop *loop, bool interrupt) {
  Background *background = ensure_background(L, loop);
  stack_adopt(L, &background->safe_points);
  if (interrupt) stock_replace(L, loop);
  /* A task on the loop thread takes back a stop that has not yet had its effect. */
  int error = background->thread_has_lock ? set_interrupts(background, interrupt)
                                          : launch(background, interrupt);
  loop_driver(loop)->threaded = !error;
  if (error) stock_restore(L, loop);
  return error;
}

bool background_try_stop(Loop *loop) {
  Background *background = background_of(loop);
  if (background && (background->shared || background->thread_has_lock)) return false;
  if (background) stop(background);
  return true;
}

void background_stop_interrupting(Loop *loop) {
  Background *background = background_of(loop);
  if (!loop_driver(loop)->threaded || !background->safe_points.interrupt) return;
  stock_restore(loop_state(loop), loop);
  if (background->thread_has_lock)
    set_interrupts(background, false);
  else if (launch(background, false) != 0)
    stop(background);
}

int background_share(lua_State *L, Loop *loop) {
  if (!HAS_LOOP_THREAD) return ENOSYS;
  int error =
      loop_driver(loop)->threaded ? 0 : start(L, loop, !loop_driver(loop)->forbidden.interrupts);
  background_of(loop)->shared = !error;
  loop_driver(loop)->open_ended |= !error;
  return error;
}

/* The arguments are the options and a function, or nil. What they name becomes own code even if the
 * thread is running already. */
static int start_for(lua_State *L, Loop *loop) {
  if (loop_driver(loop)->forbidden.thread)
    return luaL_error(L, "the host forbids starting the loop thread");
  lua_settop(L, 2);
  bool interrupt = read_interrupt_option(L, loop);
  loop_check_open(L, loop);
  bool starts =
      HAS_LOOP_THREAD && !loop_driver(loop)->threaded && !loop_driver(loop)->wakeup_thread;
  int error = starts ? start(L, loop, interrupt) : 0;
  if (error) return raise_errno(L, error, "cannot start the loop thread");
  if (starts && interrupt && !loop_in_task(loop)) follow(L, loop);
  if (loop_driver(loop)->threaded) {
    OwnCode *own = &background_of(loop)->safe_points.own;
    own_code_add_function(L, own, 2);
    if (lua_istable(L, 3)) own_code_add_modules(L, own, 3);
  }
  lua_pushboolean(L, starts);
  return 1;
}

static int event_loop_start(lua_State *L, Loop *loop) {
  lua_settop(L, 1);
  return start_for(L, loop);
}

/* A thread that a host relies on is not a script's to stop. */
static int event_loop_stop(lua_State *L, Loop *loop) {
  if (loop_forked(loop)) loop_admit(L, loop);
  if (background_of(loop) && !background_is_shared(loop)) stop(background_of(loop));
  lua_pushboolean(L, true);
  return 1;
}

static int event_loop_running(lua_State *L, Loop *loop) {
  lua_pushboolean(L, !loop_forked(loop) && loop_driver(loop)->threaded);
  return 1;
}

INTERNAL const Function background_functions[] = {
    {"event_loop_start", event_loop_start, READS},
    {"event_loop_start_for", start_for, READS},
    {"event_loop_stop", event_loop_stop, ALWAYS},
    {"event_loop_running", event_loop_running, ALWAYS},
    {0}};
