#include "io/fs/file_order.h"

#include "io/stream/stream.h"

#include <errno.h>
#include <stdlib.h>

typedef struct FileWriter {
  Link link;
  Stream *stream;
  uint64_t key; /* of its path */
  List gates;   /* the oldest first; guarded by the output's lock */
} FileWriter;

struct Gate {
  Call call;
  Link link;
  Stream *_Atomic stream; /* NULL once it has left the stream's list */
  uint64_t target;        /* the position in the output at which its bytes end */
  atomic_bool open;       /* the earlier changes have ended */
  atomic_int users;       /* of the claim: the list, and a piece that is being written */
  atomic_int references;  /* the users together, and the pool */
};

#define WRITER_BUCKETS 512

/* A loop's writers by key, while it has any. Those of one path are in the order of opening. */
typedef struct Writers {
  size_t count;
  List buckets[WRITER_BUCKETS];
} Writers;

static LoopKey writers_key;

static List *bucket_of(Writers *writers, uint64_t key) {
  return &writers->buckets[(key >> 32) % WRITER_BUCKETS];
}

bool file_order_add(Stream *stream) {
  FileWriter *writer = malloc(sizeof *writer);
  Writers *writers = loop_get(stream->loop, &writers_key);
  if (writer && !writers) writers = calloc(1, sizeof *writers);
  if (!writer || !writers) {
    free(writer);
    return false;
  }
  *writer = (FileWriter){.stream = stream, .key = path_hash(stream->path)};
  stream->writer = writer;
  list_append(bucket_of(writers, writer->key), &writer->link);
  writers->count++;
  loop_set(stream->loop, &writers_key, writers);
  return true;
}

void file_order_remove(Stream *stream) {
  if (!stream->writer) return;
  if (!loop_forked(stream->loop)) file_order_reached(stream, UINT64_MAX);
  Writers *writers = loop_get(stream->loop, &writers_key);
  list_remove(bucket_of(writers, stream->writer->key), &stream->writer->link);
  if (--writers->count == 0) {
    free(writers);
    loop_set(stream->loop, &writers_key, NULL);
  }
  free(stream->writer);
  stream->writer = NULL;
}

uint64_t file_order_key(const Stream *stream) { return stream->writer->key; }

static void open_gate(Call *call) { ((Gate *)call)->open = true; }

static void release(Gate *gate) {
  if (--gate->references == 0) free(gate);
}

static void deliver(Loop *loop, Completion *completion) {
  Gate *gate = (Gate *)completion;
  Stream *stream = gate->stream;
  release(gate);
  if (loop && stream) stream_on_io(loop_state(loop), loop, stream, 0);
}

static Gate *first_gate(const FileWriter *writer) {
  return writer->gates ? CONTAINER_OF(writer->gates, Gate, link) : NULL;
}

/* The output is locked. */
static int add_gate(Loop *loop, FileWriter *writer) {
  const Output *output = &writer->stream->output;
  uint64_t covered = writer->gates ? CONTAINER_OF(writer->gates->previous, Gate, link)->target
                                   : output_position(output);
  if (covered >= output->added || output->given_up || writer->stream->write_error) return 0;
  Gate *gate = malloc(sizeof *gate);
  if (!gate) return ENOMEM;
  *gate = (Gate){.stream = writer->stream, .target = output->added, .users = 1, .references = 2};
  gate->call = (Call){.completion.deliver = deliver, .work = open_gate, .keeps_claims = true};
  gate->call.claims[0].key = writer->key;
  int error = reactor_submit(loop_reactor(loop), &gate->call);
  if (error)
    free(gate);
  else
    list_append(&writer->gates, &gate->link);
  return error;
}

/* Without threads, the change is made on the spot. The stream meets any error again by itself. */
static int write_queued(Stream *stream) {
  while (output_position(&stream->output) < stream->output.added && file_flush_some(stream) > 0) {
  }
  return 0;
}

static int order_writers(Loop *loop, uint64_t key) {
  Writers *writers = key ? loop_get(loop, &writers_key) : NULL;
  List list = writers ? *bucket_of(writers, key) : NULL;
  LIST_EACH(link, list) {
    FileWriter *writer = CONTAINER_OF(link, FileWriter, link);
    if (writer->key != key) continue;
    output_lock(&writer->stream->output);
    int error = HAS_THREADS ? add_gate(loop, writer) : write_queued(writer->stream);
    output_unlock(&writer->stream->output);
    if (error) return error;
  }
  return 0;
}

int file_order_before(Loop *loop, const Call *change) {
  int error = order_writers(loop, change->claims[0].key);
  return error ? error : order_writers(loop, change->claims[1].key);
}

static size_t budget_of(const Stream *stream, const Gate *gate) {
  return gate->open ? (size_t)(gate->target - output_position(&stream->output)) : 0;
}

size_t file_order_enter(Stream *stream, Call *piece, Gate **gate) {
  *gate = first_gate(stream->writer);
  if (!*gate) {
    piece->claims[0].key = stream->writer->key;
    return SIZE_MAX;
  }
  size_t budget = budget_of(stream, *gate);
  if (budget)
    (*gate)->users++;
  else
    *gate = NULL;
  return budget;
}

size_t file_order_budget(Stream *stream) {
  const Gate *gate = first_gate(stream->writer);
  if (gate) return budget_of(stream, gate);
  ThreadPool *pool = loop_reactor(stream->loop)->pool;
  return thread_pool_is_claimed(pool, stream->writer->key) ? 0 : SIZE_MAX;
}

void file_order_reached(Stream *stream, uint64_t position) {
  for (Gate *gate; (gate = first_gate(stream->writer)) && gate->target <= position;) {
    list_remove(&stream->writer->gates, &gate->link);
    gate->stream = NULL;
    file_order_leave(gate);
  }
}

void file_order_leave(Gate *gate) {
  if (!gate || --gate->users > 0) return;
  thread_pool_release(&gate->call);
  release(gate);
}
