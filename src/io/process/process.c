/* Child processes. A child is anchored until it has ended.
 *
 * The system may give the id of a reaped child to a stranger, so only an unreaped one is signalled.
 * The leader of a group therefore stays a zombie for as long as the group may need a signal. */
#include "io/process/given.h"
#include "platform/files.h"
#include "platform/signals.h"
#include "platform/spawn.h"

#include <errno.h>
#include <string.h>

/* Between TERM and KILL. */
#define GRACE (2 * SECOND)

/* Where no descriptor tells of a child's end, it is asked for, less and less often. */
#define MIN_POLL_INTERVAL MILLISECOND
#define MAX_POLL_INTERVAL (50 * MILLISECOND)

/* Its user value is the newest promise from `wait`. */
typedef struct Process {
  Handle handle;
  int pid, anchor;
  bool own_group;
  bool detached; /* it is left alone, unless it is told to end */
  bool ended, reaped;
  int error; /* somebody else has reaped it */
  Exit exit;
  Nanos kill_at; /* on the real clock; AT_ONCE until it is told to end, NEVER once it is killed */
  Watch watch;
  Timer timer;
  Nanos poll_interval;
  WaitQueue waits;
  char name[64];
} Process;

static const Class process_class;

/* It has been told to end, and not yet been killed. */
static bool in_grace(const Process *process) {
  return process->kill_at != AT_ONCE && process->kill_at != NEVER;
}

static void reap(Process *process) {
  spawn_reap(process->pid);
  process->reaped = true;
}

static bool group_needs_id(const Process *process) {
  return process->own_group && process->kill_at != NEVER && !spawn_group_has_ended(process->pid);
}

/* A child that has ended is asked for again, because somebody else may have reaped it since. */
static void check_for_end(Process *process) {
  if (process->reaped) return;
  Exit exit = {0};
  int error = spawn_peek_exit(process->pid, &exit);
  if (!process->ended) {
    if (error == EAGAIN) return;
    process->ended = true;
    process->error = error;
    process->exit = exit;
  }
  if (error)
    process->reaped = true;
  else if (!group_needs_id(process))
    reap(process);
}

static int send_signal(Process *process, int signal) {
  check_for_end(process);
  return process->reaped ? ESRCH : spawn_signal(process->pid, process->own_group, signal);
}

static void send_term(Process *process) {
  if (process->kill_at != AT_ONCE) return;
  process->kill_at = clock_now() + GRACE;
  send_signal(process, signal_number("TERM"));
  send_signal(process, signal_number("CONT"));
}

/* Returns whether there is nothing left to wait for. */
static bool poll_child(Process *process) {
  if (in_grace(process) && clock_now() >= process->kill_at) {
    send_signal(process, signal_number("KILL"));
    process->kill_at = NEVER;
  }
  check_for_end(process);
  return process->reaped || (process->ended && !in_grace(process));
}

static void stop_watching(Loop *loop, Process *process) {
  if (process->watch.fd < 0) return;
  io_unwatch(loop, &process->watch);
  descriptor_close(process->watch.fd);
  process->watch.fd = -1;
}

static void release(Loop *loop, Process *process) {
  stop_watching(loop, process);
  timer_stop(loop_reactor(loop), &process->timer);
  handle_set_busy(loop, &process->handle, false);
  handle_remove(loop, &process->handle);
}

static void schedule_poll(Loop *loop, Process *process) {
  if (process->ended) stop_watching(loop, process);
  Nanos delay = process->watch.fd < 0 ? process->poll_interval : NEVER;
  if (in_grace(process)) delay = earlier(delay, clock_left(process->kill_at) + 1);
  process->poll_interval = earlier(process->poll_interval * 2, MAX_POLL_INTERVAL);
  timer_stop(loop_reactor(loop), &process->timer);
  process->timer.deadline = loop_deadline(loop, delay);
  if (delay != NEVER) timer_start(loop_reactor(loop), &process->timer);
}

static void push_exit(lua_State *L, Exit exit) {
  lua_createtable(L, 0, 4);
  if (!exit.signal)
    lua_pushinteger(L, exit.code);
  else if (signal_name(exit.signal))
    lua_pushstring(L, signal_name(exit.signal));
  else
    lua_pushfstring(L, "%d", exit.signal);
  lua_setfield(L, -2, exit.signal ? "signal" : "code");
}

static Process *process_of(const Request *request) {
  return CONTAINER_OF(request->queue, Process, waits);
}

static bool serve_wait(lua_State *L, Loop *loop, Request *request) {
  const Process *process = process_of(request);
  if (process->anchor) return false;
  if (process->error)
    error_push_errno(L, process->error, "cannot learn how the child ended");
  else
    push_exit(L, process->exit);
  return promise_settle(L, loop, &request->promise, process->error ? REJECTED : FULFILLED, 1);
}

static void poll_wait(lua_State *L, Loop *loop, Promise *promise) {
  if (promise_pending(promise)) request_on_poll(L, loop, promise);
}

/* The process is on top. If nobody waits, the newest promise takes a failure, and so reports it. */
static void settle_waits(lua_State *L, Loop *loop, Process *process) {
  if (process->waits.wanted || !process->error)
    wait_queue_serve(L, loop, &process->waits);
  else if (lua_getiuservalue(L, -1, 1) == LUA_TUSERDATA)
    promise_visit(L, loop, poll_wait);
  else
    lua_pop(L, 1);
}

static void update(lua_State *L, Loop *loop, Process *process) {
  if (!poll_child(process)) {
    schedule_poll(loop, process);
    return;
  }
  anchor_push(L, process->anchor);
  anchor_drop(L, loop, process->anchor);
  process->anchor = 0;
  release(loop, process);
  settle_waits(L, loop, process);
  lua_pop(L, 1);
}

static void on_event(Loop *loop, Watch *watch, unsigned events) {
  Process *process = CONTAINER_OF(watch, Process, watch);
  if (events & IO_BROKEN) stop_watching(loop, process);
  update(loop_state(loop), loop, process);
}

static void on_timer(Loop *loop, Timer *timer) {
  update(loop_state(loop), loop, CONTAINER_OF(timer, Process, timer));
}

/* The handle */

static bool describe(Handle *handle, char text[DESCRIPTION_SIZE]) {
  const Process *process = CONTAINER_OF(handle, Process, handle);
  snprintf(text, DESCRIPTION_SIZE, "%s, pid %d", process->name, process->pid);
  return true;
}

/* One that survives KILL is stuck in the kernel, and is not waited for beyond another grace. */
static void wait_for_end(Process *process) {
  Nanos end = clock_now() + 2 * GRACE;
  while (!poll_child(process) && clock_now() < end) clock_sleep(MIN_POLL_INTERVAL);
}

static void abort_process(lua_State *L, Loop *loop, Handle *handle) {
  Process *process = CONTAINER_OF(handle, Process, handle);
  process->kill_at = clock_now();
  wait_for_end(process);
  process->ended = process->reaped = true;
  update(L, loop, process);
}

static const HandleKind process_kind;

/* All of the children are told first, so that they share one grace. */
static void abandon(Loop *loop, Handle *handle) {
  Process *process = CONTAINER_OF(handle, Process, handle);
  bool must_end = !loop_forked(loop) && !process->detached;
  if (must_end && process->kill_at == AT_ONCE) {
    for (Handle *other = NULL; (other = handle_next(loop, other));) {
      Process *child = CONTAINER_OF(other, Process, handle);
      if (other->kind == &process_kind && !child->detached) send_term(child);
    }
  }
  if (must_end) wait_for_end(process);
  release(loop, process);
}

static const HandleKind process_kind = {
    .name = "process", .describe = describe, .abort = abort_process, .abandon = abandon};

/* The process is at `index`. */
static void retain(lua_State *L, Loop *loop, Process *process, int index) {
  if (!process->anchor) {
    process->anchor = anchor_new(L, loop, index);
    handle_add(loop, &process->handle, &process_kind);
  }
  handle_set_busy(loop, &process->handle, !process->detached);
}

static void terminate(lua_State *L, Loop *loop, Process *process, int index) {
  if (process->reaped || process->kill_at != AT_ONCE) return;
  process->detached = false;
  retain(L, loop, process, index);
  send_term(process);
  process->poll_interval = MIN_POLL_INTERVAL;
  schedule_poll(loop, process);
}

/* Methods */

static void wait_cancel(lua_State *L, Loop *loop, Promise *promise) {
  promise_push(L, promise);
  lua_getiuservalue(L, -1, 2);
  Process *process = process_of((Request *)promise);
  if (!process->detached) terminate(L, loop, process, -1);
  promise_reject_cancelled(L, loop, promise);
  lua_pop(L, 2);
}

static void wait_describe(lua_State *L, Loop *loop, Promise *promise) {
  (void)loop;
  const Process *process = process_of((Request *)promise);
  lua_pushfstring(L, "for %s, pid %d", process->name, process->pid);
}

static int wait_for(lua_State *L, Loop *loop) {
  static const Kind kind = {.name = "process wait",
                            .traits = EXTERNAL,
                            .on_wait = request_on_wait,
                            .on_poll = request_on_poll,
                            .on_abandon = request_on_leave,
                            .on_settle = request_on_leave,
                            .on_cancel = wait_cancel,
                            .describe = wait_describe};
  Process *process = object_check(L, loop, 1, &process_class);
  request_new(L, loop, &kind, sizeof(Request), &process->waits);
  user_value_copy(L, 1, 1, -1);
  if (process->anchor) return 1;
  lua_pushvalue(L, -1);
  promise_visit(L, loop, poll_wait);
  return 1;
}

static int kill_process(lua_State *L, Loop *loop) {
  Process *process = object_check(L, loop, 1, &process_class);
  int signal = lua_type(L, 2) == LUA_TNUMBER ? (int)check_in_range(L, 2, "the signal", 0, 127)
                                             : signal_number(luaL_optstring(L, 2, "TERM"));
  luaL_argcheck(L, signal || lua_type(L, 2) == LUA_TNUMBER, 2, "unknown signal");
  int error = send_signal(process, signal);
  if (error && error != ESRCH) return raise_errno(L, error, "cannot signal the child");
  lua_pushboolean(L, !error);
  return 1;
}

static int terminate_process(lua_State *L, Loop *loop) {
  terminate(L, loop, object_check(L, loop, 1, &process_class), 1);
  return 0;
}

static int unref(lua_State *L, Loop *loop) {
  Process *process = object_check(L, loop, 1, &process_class);
  process->handle.unreferenced = true;
  handle_set_busy(loop, &process->handle, false);
  wait_queue_unref(L, loop, &process->waits);
  return 0;
}

/* Nobody can signal the group any more. One that is anchored is left to `abandon`. */
static int collect(lua_State *L, Loop *loop) {
  Process *process = object_check(L, loop, 1, &process_class);
  if (process->anchor || !process->ended || loop_forked(loop)) return 0;
  process->kill_at = NEVER;
  check_for_end(process);
  return 0;
}

static const Function methods[] = {{"wait", wait_for, MUTATES},
                                   {"kill", kill_process, READS},
                                   {"terminate", terminate_process, MUTATES},
                                   {"unref", unref, MUTATES},
                                   {"__gc", collect, COLLECTS},
                                   {0}};

static const Class process_class = {.name = "process", .methods = methods};

/* Starting */

static int raise_spawn_error(lua_State *L, const Command *command, int error) {
  FileStatus status;
  bool lost = command->directory && (file_status(command->directory, true, &status) != 0 ||
                                     strcmp(status.type, "directory") != 0);
  return raise_errno(L, error,
                     lost ? lua_pushfstring(L, "cannot enter %s", command->directory)
                          : lua_pushfstring(L, "cannot run %s", command->arguments[0]));
}

static void start_watching(Loop *loop, Process *process) {
  process->watch.fd = spawn_exit_descriptor(process->pid);
  if (process->watch.fd >= 0 && !io_watch(loop, &process->watch, IO_READ))
    stop_watching(loop, process);
  schedule_poll(loop, process);
}

/* Pushes the C version of a list of strings, which is valid for as long as that list is. */
static char **push_vector(lua_State *L, int argument) {
  luaL_checktype(L, argument, LUA_TTABLE);
  size_t count = lua_rawlen(L, argument);
  char **vector = lua_newuserdatauv(L, (count + 1) * sizeof *vector, 0);
  for (size_t i = 0; i < count; i++, lua_pop(L, 1)) {
    luaL_argexpected(L, lua_rawgeti(L, argument, (lua_Integer)i + 1) == LUA_TSTRING, argument,
                     "list of strings");
    vector[i] = (char *)lua_tostring(L, -1);
  }
  vector[count] = NULL;
  return vector;
}

/* Takes lists of words and of variables, a directory, three wirings, whether to start a group, and
 * whether to detach. Returns the process, its id, and a stream or nil for each of its standard
 * descriptors. */
static int spawn_process(lua_State *L, Loop *loop) {
  static const char *const wirings[] = {"inherit", "pipe", "null", "stdout", NULL};
  static const WaitQueueKind waits = {.source = "process", .serve = serve_wait};
  Command command = {.directory = luaL_optstring(L, 3, NULL),
                     .own_group = lua_toboolean(L, 7),
                     .own_session = lua_toboolean(L, 8)};
  for (int i = 0; i < 3; i++)
    command.wiring[i] = lua_isuserdata(L, 4 + i)
                            ? WIRE_GIVEN
                            : (Wiring)luaL_checkoption(L, 4 + i, "inherit", wirings);
  command.arguments = push_vector(L, 1);
  luaL_argcheck(L, command.arguments[0], 1, "the command is empty");
  command.environment = lua_isnil(L, 2) ? spawn_environment() : push_vector(L, 2);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  Process *process = object_new(L, loop, &process_class, sizeof *process, 1);
  int index = lua_gettop(L), pipes[3];
  lua_pushnil(L);
  Stream *streams[3];
  for (int i = 0; i < 3; i++) {
    streams[i] = command.wiring[i] == WIRE_PIPE ? stream_new(L, loop) : NULL;
    if (!streams[i]) lua_pushnil(L);
  }
  Given given[3] = {0};
  for (int i = 0; i < 3; i++) {
    if (command.wiring[i] == WIRE_GIVEN) given[i] = given_prepare(L, loop, 4 + i, i);
    command.given[i] = given[i].fd;
  }
  *process = (Process){.own_group = command.own_group,
                       .detached = command.own_session,
                       .watch = {.fd = -1, .fire = on_event},
                       .timer.fire = on_timer,
                       .waits.kind = &waits,
                       .poll_interval = MIN_POLL_INTERVAL};
  snprintf(process->name, sizeof process->name, "%s", command.arguments[0]);
  retain(L, loop, process, index);
  given_begin(given);
  int error = spawn_child(&command, &process->pid, pipes);
  given_end(loop, given, !error);
  if (error) {
    release(loop, process);
    anchor_drop(L, loop, process->anchor);
    return raise_spawn_error(L, &command, error);
  }
  for (int i = 0; i < 3; i++)
    if (streams[i])
      stream_attach(loop, streams[i], &pipe_transport, pipes[i], i ? IO_READ : IO_WRITE);
  start_watching(loop, process);
  lua_pushinteger(L, process->pid);
  lua_replace(L, index + 1);
  return 5;
}

/* Takes a stream or Lua file, and the number of the standard descriptor that it is to be. Returns
 * what is wrong with that, if anything. */
static int problem_with_given(lua_State *L, Loop *loop) {
  return given_misuse(L, loop, 1, (int)check_in_range(L, 2, "the descriptor", 0, 2)) != NULL;
}

/* The upvalues are the stream of stdout and its `read_all`, and then those of stderr; or nils. A
 * read leaves the bytes in its stream until it has them all. */
static int add_output(lua_State *L) {
  for (int i = 0; i < 2; i++) {
    const Stream *stream = lua_touserdata(L, lua_upvalueindex(2 * i + 1));
    int read = lua_upvalueindex(2 * i + 2);
    if (!stream) continue;
    const Promise *promise = lua_touserdata(L, read);
    if (promise_state(promise) == FULFILLED)
      promise_push_values(L, promise, read);
    else
      lua_pushlstring(L, input_bytes(&stream->input), input_size(&stream->input));
    lua_setfield(L, 1, i ? "stderr" : "stdout");
  }
  return 0;
}

/* Takes a child's stdout and stderr, or nils, and returns the `read_all` of each. A time-out of the
 * running task has what they have read in its error. */
static int read_output(lua_State *L, Loop *loop) {
  lua_settop(L, 2);
  for (int i = 1; i <= 2; i++) {
    lua_pushvalue(L, i);
    if (lua_isnil(L, i)) {
      lua_pushnil(L);
      continue;
    }
    loop_push_function(L, loop, stream_read_all, MUTATES, 0);
    lua_pushvalue(L, i);
    lua_call(L, 1, 1);
  }
  lua_copy(L, 4, 1);
  lua_copy(L, 6, 2);
  lua_pushcclosure(L, add_output, 4);
  const Task *task = task_current(loop);
  if (task) task_set_progress(L, task);
  lua_settop(L, 2);
  return 2;
}

/* Returns the list of this process's "NAME=value" entries. */
static int environment(lua_State *L, Loop *loop) {
  (void)loop;
  lua_newtable(L);
  char **entries = spawn_environment();
  for (int i = 0; entries && entries[i]; i++) {
    lua_pushstring(L, entries[i]);
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

INTERNAL const Function process_functions[] = {{"spawn_process", spawn_process, READS},
                                               {"problem_with_given", problem_with_given, READS},
                                               {"read_output", read_output, MUTATES},
                                               {"environment", environment, READS},
                                               {0}};
