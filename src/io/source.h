/* What listeners, UDP sockets, watchers and signal watches share: a descriptor, and a queue of
 * requests that wait for it to be readable. A source is the start of its userdata. */
#ifndef EVLOOP_IO_SOURCE_H
#define EVLOOP_IO_SOURCE_H

#include "scheduler/operation.h"

BEGIN_INTERNAL

typedef struct Source {
  Handle handle;
  Loop *loop;
  WaitQueue queue;
  Watch watch;        /* its descriptor is -1 while the source is closed */
  const char *path;   /* of a watcher, for errors */
  const char *action; /* for errors; its kind's, unless `peek` knows better */
  const char *label;  /* describes it; NULL for a socket, which its address does */
} Source;

typedef struct SourceKind {
  /* SOURCE_KIND fills in the first three. */
  Class type;
  HandleKind handle;
  WaitQueueKind queue;
  Kind request;
  /* Pushes the next result and returns the number of its values, or returns minus an errno value.
   * It must give the same result again until `consume` is called. */
  int (*peek)(lua_State *L, Source *source);
  /* Has that result on top. NULL if a result only tells of readiness. */
  void (*consume)(lua_State *L, Source *source);
  /* Closes the descriptor, and frees all else. */
  void (*release)(Source *source);
  /* Optional. Has a result on top that was given back, and that nobody can take any more. */
  void (*discard)(lua_State *L, Loop *loop);
  const char *action; /* for errors: "cannot accept" */
} SourceKind;

/* Pushes a source that is closed. */
void *source_new(lua_State *L, Loop *loop, const SourceKind *kind, size_t size);

/* For a source that is served by other means, and whose queue has no `on_demand`. */
#define NO_DESCRIPTOR INT_MAX

void source_attach(Loop *loop, Source *source, int fd);

/* Leaves an open source closed, but releases nothing: all that it had is the caller's. */
void source_detach(Loop *loop, Source *source);

/* Closes the descriptor, and leaves the requests as they are. */
void source_release(Loop *loop, Source *source);

static inline bool source_is_open(const Source *source) { return source->watch.fd >= 0; }

/* The source that is the first argument. Raises "closed" unless it is open. */
void *source_check_open(lua_State *L, Loop *loop, const SourceKind *kind);

/* Methods: the one that makes a request, such as `accept`; and a socket's `address` and `fd`. */
LoopFunction source_request, source_address, source_fd, source_close, source_unref, source_collect;

/* What the table of methods of every source ends with. */
#define SOURCE_METHODS                                                                             \
  {"close", source_close, MUTATES}, {"unref", source_unref, MUTATES},                              \
      {"__close", source_close, MUTATES}, {"__gc", source_collect, COLLECTS}, {                    \
    0                                                                                              \
  }

bool source_serve(lua_State *L, Loop *loop, Request *request);
void source_on_demand(Loop *loop, WaitQueue *queue);
bool source_describe(Handle *handle, char text[DESCRIPTION_SIZE]);
void source_abort(lua_State *L, Loop *loop, Handle *handle);
void source_abandon(Loop *loop, Handle *handle);

/* `title` names the class and the handle, and `noun` is what messages call it. */
#define SOURCE_KIND_WITHOUT_DESCRIPTOR(title, noun, functions)                                     \
  .type.name = (title), .type.methods = (functions), .handle.name = (title),                       \
  .handle.describe = source_describe, .handle.abort = source_abort,                                \
  .handle.abandon = source_abandon, .queue.source = (noun), .queue.serve = source_serve
#define SOURCE_KIND(title, noun, functions)                                                        \
  SOURCE_KIND_WITHOUT_DESCRIPTOR(title, noun, functions), .queue.on_demand = source_on_demand

END_INTERNAL

#endif
