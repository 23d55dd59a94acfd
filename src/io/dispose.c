#include "io/dispose.h"

#include <stdlib.h>

typedef struct Disposal {
  Call call;
  void *memory;
  int fd;
} Disposal;

static void dispose(Call *call) {
  Disposal *disposal = (Disposal *)call;
  if (disposal->fd >= 0) descriptor_close(disposal->fd);
  free(disposal->memory);
  disposal->fd = -1;
  disposal->memory = NULL;
}

/* A pool that is closing skips the work. */
static void deliver(Loop *loop, Completion *completion) {
  (void)loop;
  dispose((Call *)completion);
  free(completion);
}

static bool leave_to_pool(Loop *loop, void *memory, int fd) {
  if (!loop || !loop_is_open(loop) || loop_forked(loop)) return false;
  Disposal *disposal = malloc(sizeof *disposal);
  if (!disposal) return false;
  *disposal = (Disposal){.memory = memory, .fd = fd};
  disposal->call = (Call){.completion.deliver = deliver, .work = dispose, .detached = true};
  if (reactor_submit(loop_reactor(loop), &disposal->call) == 0) return true;
  free(disposal);
  return false;
}

void dispose_memory(Loop *loop, void *memory, size_t size) {
  if (size <= QUICK_SIZE || !leave_to_pool(loop, memory, -1)) free(memory);
}

int dispose_file(Loop *loop, int fd) {
  /* Windows cannot remove or rename a file that is still open. */
  bool may_linger = !IS_WINDOWS && file_size(fd) > QUICK_SIZE;
  return may_linger && leave_to_pool(loop, NULL, fd) ? 0 : descriptor_close(fd);
}
