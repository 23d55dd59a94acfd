/* evloop's C API, for programs that host Lua and for C modules. Valid C99 and C++.
 *
 * It reaches the loaded module through a table of functions, so there is nothing to link:
 *
 *   const evloop_Api *ev = evloop_api(L);
 *
 * A function that takes a lua_State needs the state lock, which whoever runs the main code holds
 * from the start. Those marked "raises" may raise a Lua error, as Lua's own API does. In a
 * build without threads, "any thread" means only the one that runs the state. */
#ifndef EVLOOP_H
#define EVLOOP_H

#ifdef __cplusplus
extern "C" {
#endif

#include <lauxlib.h>
#include <lua.h>
#include <stddef.h>

#define EVLOOP_API_VERSION 1
#define EVLOOP_API_KEY "evloop.api" /* in the registry */

/* Flags for `attach`. */
enum {
  EVLOOP_FORBID_SIGNALS = 1,  /* scripts cannot use evloop.signal */
  EVLOOP_FORBID_THREAD = 2,   /* scripts cannot start the loop thread */
  EVLOOP_FORBID_BLOCKING = 4, /* scripts cannot call `run`, or wait outside a task */
  EVLOOP_INTERRUPT = 8,       /* the loop thread may interrupt busy main code, with SIGURG */
  EVLOOP_EXPECT_POSTS = 16,   /* a post may settle any promise, so no wait is a deadlock */
  EVLOOP_GUEST = 32           /* for a C module, which is not the host: changes no setting */
};

/* What `step` returns: any of the first two, or the last. */
enum { EVLOOP_ALIVE = 1, EVLOOP_MORE = 2, EVLOOP_ERROR = -1 };

/* A hold on a state's loop. It stays valid, and harmless, after the state is closed. */
typedef struct evloop_Loop evloop_Loop;

/* The right to settle one promise. It keeps the loop alive, and may outlive the state. */
typedef struct evloop_Resolver evloop_Resolver;

/* Runs in a turn, protected, on an empty stack. It may call Lua and spawn tasks, but not wait. It
 * is called exactly once: with a NULL state, on any thread, if there is nothing left to do but to
 * free the data. */
typedef int (*evloop_Callback)(lua_State *L, void *data);

typedef struct evloop_Api {
  int version;

  /* Sets the flags, and returns a hold to `detach` some time, on any thread. Raises. */
  evloop_Loop *(*attach)(lua_State *L, unsigned flags);
  void (*detach)(evloop_Loop *loop);

  /* One turn that does not block. Once the budget is spent it starts no more tasks; a negative one
   * is no limit. With EVLOOP_ERROR, the error is on top of the stack. */
  int (*step)(evloop_Loop *loop, lua_State *L, double budget_ms);

  /* A descriptor that is readable whenever `step` has work, or -1 in a poll or select build. */
  int (*backend_fd)(evloop_Loop *loop);

  /* Milliseconds until the next timer; 0 if there is work now, and -1 if there is no timer. */
  double (*backend_timeout)(evloop_Loop *loop);

  /* Starts a thread that calls `wake` when `step` has work, and then waits for that step. `wake`
   * must not touch the state. NULL stops the thread. Needs the lock. Returns 0 or an errno value.
   */
  int (*set_wakeup)(evloop_Loop *loop, void (*wake)(void *data), void *data);

  /* Lets go of the lock, and tasks run on the loop thread from then on. `co` is what `lock` gave
   * this thread, or NULL the first time. Not inside a task or a callback. Returns 0, or an errno
   * value with the lock still held. */
  int (*unlock)(evloop_Loop *loop, lua_State *co);

  /* For any thread, after the first `unlock`: takes the lock, and gives a coroutine that is this
   * thread's own until it unlocks. Use it only under lua_pcall. Returns NULL, without the lock, if
   * the state is closed or out of memory. Hold the lock to close the state: other threads' waits
   * then raise "closed", and lua_close waits for those threads to unlock. */
  lua_State *(*lock)(evloop_Loop *loop);

  /* Replaces the value on top with what `await` gives, as lua_pcall would, and lets go of the lock
   * meanwhile if the loop thread runs. Not in a task: a C function there returns the promise. */
  int (*await)(lua_State *L);

  /* For any thread, without the lock. One thread's callbacks run in order, and an error in one is
   * reported as an unobserved failure. Returns 0 if the state is closed or there is no memory; the
   * callback has then been called with NULL. */
  int (*post)(evloop_Loop *loop, evloop_Callback callback, void *data);

  /* Pushes a promise. Raises. */
  evloop_Resolver *(*promise)(lua_State *L);

  /* For any thread, without the lock, once for each resolver, which it frees. The callback pushes
   * the promise's values and returns their number, or raises its error. NULL gives no values. It
   * runs after this thread's earlier posts. */
  void (*settle)(evloop_Resolver *resolver, evloop_Callback callback, void *data);

  /* For any thread: whether the promise has been cancelled, or the state closed. It must still be
   * settled. */
  int (*cancelled)(const evloop_Resolver *resolver);
} evloop_Api;

/* Streams, for C modules that speak a protocol. This is a second table, with its own version:
 *
 *   const evloop_StreamApi *streams = evloop_stream_api(L); */

#define EVLOOP_STREAM_API_VERSION 1
#define EVLOOP_STREAM_API_KEY "evloop.stream_api" /* in the registry */

/* Beside the errno values: the layer's `explain` has the words. */
#define EVLOOP_ELAYER 100002

enum { EVLOOP_READABLE = 1, EVLOOP_WRITABLE = 2 };

typedef struct evloop_Stream evloop_Stream;

typedef struct evloop_Bytes {
  const char *data;
  size_t size;
} evloop_Bytes;

/* A count of bytes, 0 for the end of the input, or minus an errno value or EVLOOP_ELAYER. */
typedef ptrdiff_t evloop_Transfer;

/* A layer recodes the bytes of the stream *beneath* it. Make this the first member of a struct of
 * your own, and set `kind`. */
typedef struct evloop_Layer {
  const struct evloop_LayerKind *kind;
  struct evloop_Carrier *carrier; /* evloop's own */
  /* Only for `add_layer`, and cleared before each call. With EAGAIN, it says which of
   * EVLOOP_READABLE and EVLOOP_WRITABLE to wait for, if not the call's own direction. A read that
   * gives bytes may set it too, if it knows that the next would give EAGAIN. */
  unsigned waits_for;
} evloop_Layer;

/* None of these blocks or uses Lua, and they may be called on any thread. Those that return an int
 * give 0, an errno value or EVLOOP_ELAYER. One that gives EAGAIN because `receive`, `look` or
 * `send` did is called again when that can go on. Any may be NULL if the layer has no use for it,
 * except `release`, and `read` or `write` for a direction that the stream has. */
typedef struct evloop_LayerKind {
  /* Only for `add_layer`: takes the next step of a handshake. */
  int (*open)(evloop_Layer *layer);
  evloop_Transfer (*read)(evloop_Layer *layer, char *buffer, size_t size);
  /* Gives how many bytes it has taken, at least one. If it is tried again, it starts with the same
   * bytes. No piece is empty. */
  evloop_Transfer (*write)(evloop_Layer *layer, const evloop_Bytes *pieces, int count);
  /* Tells the peer that nothing more will be written; if `closing`, nor read. An abort does not
   * call it. After `open_layer` it succeeds at most once, and only a shutdown or a close of a
   * writable stream calls it: not its collection, the end of the script, or `<close>` after an
   * error. */
  int (*end)(evloop_Layer *layer, int closing);
  /* Gives the code of an EVLOOP_ELAYER, and returns its message. */
  const char *(*explain)(evloop_Layer *layer, const char **code);
  /* Frees the layer, once its stream is closed. It must not use the stream beneath. */
  void (*release)(evloop_Layer *layer);
} evloop_LayerKind;

/* For `feed`. If the input begins with a whole message, it pushes that as one or more values, sets
 * `size` to the bytes that it spans, and returns the number of values. Otherwise it returns 0. It
 * must not call Lua code or evloop, nor raise but for lack of memory: decline a bad message. */
typedef int (*evloop_Parser)(lua_State *L, void *state, evloop_Bytes input, size_t *size);

typedef struct evloop_StreamApi {
  int version;

  /* Raises unless the argument is a stream, and raises in a finaliser. It may run Lua code. Call it
   * before `wait` and `write` too. The result is good while the stream is on the stack. */
  evloop_Stream *(*check)(lua_State *L, int argument);

  /* The input that is buffered. It is good until `consume`, or until Lua code other than a
   * finaliser runs. `data` is never NULL. */
  evloop_Bytes (*peek)(evloop_Stream *stream);

  /* Takes bytes from the front of that, for good. */
  void (*consume)(evloop_Stream *stream, size_t size);

  /* Pushes a promise: true once `size` bytes are buffered, or false if the input ends first. It
   * takes nothing, and otherwise behaves as a read does. Raises. */
  void (*wait)(lua_State *L, int index, size_t size);

  /* Queues copies of the pieces and then, unless `tail` is 0, the string at that index, which is
   * not copied if it is large. Pushes what `stream:write` gives. Raises. */
  void (*write)(lua_State *L, int index, const evloop_Bytes *pieces, int count, int tail);

  /* The next two check the stream as `check` does, and own the layer from the call on: they release
   * it if they raise. */

  /* Puts the layer into a two-way socket stream, as TLS does. Pushes a promise of the same stream,
   * for when `open` has succeeded. Its errors start with the label. */
  void (*add_layer)(lua_State *L, int index, evloop_Layer *layer, const char *label);

  /* Pushes a new stream, whose bytes the layer takes from the stream at `index`, or adds to it.
   * `directions` are EVLOOP_READABLE, EVLOOP_WRITABLE or both. Closing the new stream leaves the
   * one beneath open. If that fails or is closed, so do the new one's reads and writes. */
  void (*open_layer)(lua_State *L, int index, evloop_Layer *layer, unsigned directions);

  /* NULL unless the stream is open, with a layer of this kind whose handshake is over. The result
   * is good for as long as that of `peek`. Raises unless the value is a stream. */
  evloop_Layer *(*layer_of)(lua_State *L, int index, const evloop_LayerKind *kind);

  /* The next four are for a layer's callbacks, which should return any error that these give. */

  /* Takes at most `size` bytes from beneath. `size` is not 0. */
  evloop_Transfer (*receive)(evloop_Layer *layer, char *buffer, size_t size);

  /* After `add_layer` it may take only some of the bytes. After `open_layer` it is for `write` and
   * `end` alone, and takes all, or none with -EAGAIN if the stream beneath has too much to send. */
  evloop_Transfer (*send)(evloop_Layer *layer, const evloop_Bytes *pieces, int count);

  /* Only after `open_layer`, for a layer that must not take bytes past its own end. `look` gives
   * all that is buffered beneath, once that is at least `size` bytes and at least one; 0 means that
   * the input has ended with fewer. `skip` takes some. The bytes are good until the next of these
   * calls. */
  evloop_Transfer (*look)(evloop_Layer *layer, size_t size, evloop_Bytes *bytes);
  void (*skip)(evloop_Layer *layer, size_t size);

  /* The rest are for a client's connections, and check the stream as `check` does. None of
   * their time limits keeps the loop alive. */

  /* Makes reads and writes fail with "timeout" once they have waited for `ms` and no byte has moved
   * in either direction. That is noticed up to a quarter late. HUGE_VAL lifts the limit. */
  void (*set_timeout)(lua_State *L, int index, double ms);

  /* Sets the stream aside until `reuse`. It closes after `ms`, when anything arrives, at
   * debug.reset and in the child of a fork, neither of which counts it as open. Returns whether it
   * is still open: not if `ms` is 0, or if it has unread input, unsent output or a reader. */
  int (*set_idle)(lua_State *L, int index, double ms);

  /* Takes an idle stream back, with no time-out. Returns 0, EPIPE if it has been closed, or EBUSY
   * if it is not idle. Unless `careful` is set, one that has only just become idle is not checked
   * for input that the loop has yet to see. */
  int (*reuse)(lua_State *L, int index, int careful);

  /* For a stream from `open_layer`, such as a response's body: once its input has ended, the one
   * beneath is set idle. If it is closed or collected before that, the one beneath is aborted. */
  void (*set_idle_after)(lua_State *L, int index, double ms);

  /* As `wait`, but input that comes while somebody waits to receive from the channel at the index
   * `channel` is first offered to the parser, with the userdata at the index `state`. A message
   * goes straight to that receiver, and the wait goes on, for any more input. Raises. */
  void (*feed)(lua_State *L, int index, size_t size, int channel, evloop_Parser parse, int state);
} evloop_StreamApi;

/* For the next two. Each table begins with its version. */
static inline const void *evloop_find_table(lua_State *L, const char *key, int version,
                                            const char *name) {
  if (lua_getfield(L, LUA_REGISTRYINDEX, key) == LUA_TNIL) {
    lua_getglobal(L, "require");
    lua_pushliteral(L, "evloop");
    lua_call(L, 1, 0);
    lua_pop(L, 1);
    lua_getfield(L, LUA_REGISTRYINDEX, key);
  }
  const int *table = (const int *)lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (!table || *table != version)
    luaL_error(L,
               "this code was compiled for version %d of evloop's %s, but the module has "
               "version %d: rebuild it with the module's evloop.h",
               version, name, table ? *table : 0);
  return table;
}

/* Each loads the module if need be, and raises. The table is the same for every state, and lasts.
 */
static inline const evloop_Api *evloop_api(lua_State *L) {
  return (const evloop_Api *)evloop_find_table(L, EVLOOP_API_KEY, EVLOOP_API_VERSION, "C API");
}

static inline const evloop_StreamApi *evloop_stream_api(lua_State *L) {
  return (const evloop_StreamApi *)evloop_find_table(L, EVLOOP_STREAM_API_KEY,
                                                     EVLOOP_STREAM_API_VERSION, "stream API");
}

/* Only in libevloop.a: puts every evloop module in package.preload, so that none is read from disk.
 * Raises. */
void evloop_preload(lua_State *L);

#ifdef __cplusplus
}
#endif

#endif
