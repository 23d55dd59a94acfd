/* What listeners, UDP sockets and watchers share: a descriptor, and a queue of requests that wait
 * for it to be readable. A source is the start of its userdata. */
#ifndef EVLOOP_IO_SOURCE_H
#define EVLOOP_IO_SOURCE_H

#include "io/stream/block.h"
#include "scheduler/operation.h"

BEGIN_INTERNAL

typedef struct Source {
  Handle handle;
  WaitQueue queue;
  Watch watch; /* its descriptor is -1 while the source is closed */
  int error;   /* the poller has refused the descriptor */
} Source;

typedef struct SourceKind {
  HandleKind handle;   /* see SOURCE_HANDLE */
  WaitQueueKind queue; /* see SOURCE_QUEUE */
  /* Pushes the next result and returns the number of its values, or returns minus an errno value.
   * It must give the same result again until `consume` is called. */
  int (*peek)(lua_State *L, Loop *loop, Source *source);
  /* Has that result on top. NULL if a result only tells of readiness. */
  void (*consume)(lua_State *L, Loop *loop, Source *source);
  /* Closes the descriptor, and frees all else. */
  void (*release)(Loop *loop, Source *source);
  /* Optional. Has a result on top that was given back, and that nobody can take any more. */
  void (*discard)(lua_State *L, Loop *loop);
  const char *action; /* for errors: "cannot accept" */
} SourceKind;

/* Pushes a source that is closed. */
void *source_new(lua_State *L, Loop *loop, const Class *type, const SourceKind *kind, size_t size);
void source_attach(Loop *loop, Source *source, int fd);

/* Closes the descriptor, and leaves the requests as they are. */
void source_release(Loop *loop, Source *source);

/* Closes it, and rejects the requests. */
void source_close(lua_State *L, Loop *loop, Source *source);

static inline bool source_is_open(const Source *source) { return source->watch.fd >= 0; }

/* The source that is the first argument. Raises "closed" unless it is open. */
void *source_check_open(lua_State *L, Loop *loop, const Class *type);

/* The bodies of methods: one that takes, such as `accept`; a socket's `address`; `close` (and
 * `__close`), `unref` and `__gc`. */
int source_take_method(lua_State *L, Loop *loop, const Class *type, const Kind *kind);
int source_address_method(lua_State *L, Loop *loop, const Class *type);
int source_close_method(lua_State *L, Loop *loop, const Class *type);
int source_unref_method(lua_State *L, Loop *loop, const Class *type);
int source_collect_method(lua_State *L, Loop *loop, const Class *type);

bool source_take(lua_State *L, Loop *loop, Request *request);
void source_on_demand(Loop *loop, WaitQueue *queue);
bool source_describe_socket(Handle *handle, char text[DESCRIPTION_SIZE]);
void source_abort(lua_State *L, Loop *loop, Handle *handle);
void source_abandon(Loop *loop, Handle *handle);

#define SOURCE_HANDLE(title, describer)                                                            \
  { .name = (title), .describe = (describer), .abort = source_abort, .abandon = source_abandon }

#define SOURCE_QUEUE(title)                                                                        \
  { .source = (title), .serve = source_take, .on_demand = source_on_demand }

/* Defines close_source, unref_source and the metamethods for a class. */
#define SOURCE_METHODS(type)                                                                       \
  static int close_source(lua_State *L, Loop *loop) {                                              \
    return source_close_method(L, loop, &(type));                                                  \
  }                                                                                                \
  static int unref_source(lua_State *L, Loop *loop) {                                              \
    return source_unref_method(L, loop, &(type));                                                  \
  }                                                                                                \
  static int collect_source(lua_State *L, Loop *loop) {                                            \
    return source_collect_method(L, loop, &(type));                                                \
  }                                                                                                \
  static const Function metamethods[] = {                                                          \
      {"__close", close_source, MUTATES}, {"__gc", collect_source, COLLECTS}, {0}}

END_INTERNAL

#endif
