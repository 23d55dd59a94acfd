/* The steps beneath fs.walk. Each is one call on the thread pool that gives a batch of entries, so
 * a tree of small directories does not cost a round trip for each. Between steps nothing is open:
 * the entries that are yet to be visited are a stack in memory, which passes from step to step. */
#include "io/blocking_call.h"
#include "io/dispose.h"
#include "platform/tree.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BATCH_ENTRIES 1024

/* In a batch, a visit and then its path and a NUL. On the stack, the visit comes after those. */
typedef struct Visit {
  size_t length, depth;
  EntryType type;
} Visit;

/* The result of a step. The call's `bytes` are the batch, and its `spare` the stack. */
typedef struct Step {
  int count;
  int error;        /* of the directory that ends the batch */
  size_t last_path; /* where the path of that is in the batch */
} Step;

static int push_children(Bytes *stack, Bytes *entries, const char *path, Visit parent) {
  char **names;
  size_t count, before = stack->size;
  int error = names_sort(entries, 1, &names, &count);
  if (error) return error;
  size_t prefix = parent.length - (path[parent.length - 1] == '/');
  while (count-- > 0) {
    size_t length = strlen(names[count]);
    Visit visit = {prefix + 1 + length, parent.depth + 1, (EntryType)names[count][-1]};
    names[count][-1] = '/';
    if (!bytes_add(stack, path, prefix) || !bytes_add(stack, names[count] - 1, length + 2) ||
        !bytes_add(stack, &visit, sizeof visit)) {
      stack->size = before;
      return ENOMEM;
    }
  }
  return 0;
}

static int enter(Trail *trail, Bytes *stack, char *path, Visit visit) {
  Bytes entries = {0};
  int error = trail_list(trail, path, visit.depth, &entries);
  if (!error) error = push_children(stack, &entries, path, visit);
  free(entries.data);
  return error == ENOENT && visit.depth > 0 ? 0 : error; /* it has vanished */
}

static int visit_next(BlockingCall *op, Trail *trail) {
  Step *step = op->result;
  Bytes *stack = &op->spare, *batch = &op->bytes;
  Visit visit;
  memcpy(&visit, stack->data + stack->size - sizeof visit, sizeof visit);
  stack->size -= visit.length + 1 + sizeof visit;
  step->last_path = batch->size + sizeof visit;
  if (!bytes_add(batch, &visit, sizeof visit) ||
      !bytes_add(batch, stack->data + stack->size, visit.length + 1))
    return ENOMEM;
  step->count++;
  if (visit.type == ENTRY_DIRECTORY)
    step->error = enter(trail, stack, batch->data + step->last_path, visit);
  return 0;
}

/* The first step has no stack yet. */
static void do_step(BlockingCall *op) {
  Step *step = op->result;
  Trail trail = {0};
  Visit root = {.length = strlen(op->subject)};
  if (!op->spare.size) step->error = enter(&trail, &op->spare, (char *)op->data.data, root);
  while (op->spare.size && step->count < BATCH_ENTRIES && !step->error && !op->error)
    op->error = visit_next(op, &trail);
  trail_close(&trail);
}

static const Class stack_class;

static int collect(lua_State *L, Loop *loop) {
  Bytes *stack = object_check(L, loop, 1, &stack_class);
  dispose_memory(loop, stack->data, stack->capacity);
  *stack = (Bytes){0};
  return 0;
}

static const Function stack_methods[] = {{"__gc", collect, COLLECTS}, {0}};
static const Class stack_class = {.name = "walk", .methods = stack_methods};

/* Pushes a list of paths, each followed by its type. */
static void push_batch(lua_State *L, const char *batch, int count) {
  static const char *const types[] = {
      [ENTRY_FILE] = "file",     [ENTRY_DIRECTORY] = "directory", [ENTRY_LINK] = "link",
      [ENTRY_SOCKET] = "socket", [ENTRY_FIFO] = "fifo",           [ENTRY_DEVICE] = "device"};
  lua_createtable(L, 2 * count, 0);
  for (lua_Integer i = 1; i <= count; i++) {
    Visit visit;
    memcpy(&visit, batch, sizeof visit);
    lua_pushlstring(L, batch + sizeof visit, visit.length);
    lua_rawseti(L, -2, 2 * i - 1);
    lua_pushstring(L, types[visit.type]);
    lua_rawseti(L, -2, 2 * i);
    batch += sizeof visit + visit.length + 1;
  }
}

/* Gives the batch, the error that follows it or nil, and the stack unless that is empty. */
static int push_step(lua_State *L, BlockingCall *op) {
  const Step *step = op->result;
  push_batch(L, op->bytes.data, step->count);
  if (step->error) {
    const char *path = step->count ? op->bytes.data + step->last_path : op->subject;
    error_push_errno(L, step->error, lua_pushfstring(L, "cannot walk %s", path));
    error_set_path(L, path);
    lua_replace(L, -2);
  } else {
    lua_pushnil(L);
  }
  if (!op->spare.size) return 2;
  Bytes *stack = object_new(L, op->loop, &stack_class, sizeof *stack, 0);
  *stack = op->spare;
  op->spare = (Bytes){0};
  return 3;
}

static void take_stack(lua_State *L, BlockingCall *op) {
  Bytes *stack = lua_touserdata(L, 2);
  if (!stack) return;
  op->spare = *stack;
  *stack = (Bytes){0};
}

/* Takes the root, and the stack from the step before. A time-out must not lose a step's entries, so
 * it is passive. */
static int walk_step(lua_State *L, Loop *loop) {
  static const BlockingKind kind = {BLOCKING_KIND_WITH("walk", PASSIVE),
                                    .result_size = sizeof(Step), .prepare = take_stack,
                                    .work = do_step, .push = push_step};
  const char *root = check_text(L, 1);
  lua_settop(L, 2);
  if (!lua_isnil(L, 2)) object_check(L, loop, 2, &stack_class);
  return blocking_start(L, loop, &kind, root, 0, (Slice){root, strlen(root)});
}

INTERNAL const Function walk_functions[] = {{"walk_step", walk_step, MUTATES}, {0}};
