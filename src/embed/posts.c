/* Callbacks that other threads post to the loop. They go through the inbox in batches: a post joins
 * the inbox's last completion if that is a batch with room, so most need neither an allocation nor
 * a protected call of their own. */
#include "embed/host.h"

#include <stdlib.h>

/* Allocating and freeing a batch on two threads costs as much as dozens of posts do. */
#define BATCH_SIZE 1024
#define POSTS_PER_CLOCK_READ 64

/* See expect_more. */
#define MIN_BURST 3
#define BURST_PAUSE (5 * MICROSECOND)

typedef struct Batch {
  Completion completion;
  int next, count;
  Post posts[BATCH_SIZE];
} Batch;

static int run_batch(lua_State *L, Loop *loop) {
  Batch *batch = lua_touserdata(L, 1);
  while (batch->next < batch->count && !loop_forked(loop)) {
    Post post = batch->posts[batch->next++];
    lua_settop(L, 0);
    post.callback(L, post.data);
    if (batch->next % POSTS_PER_CLOCK_READ == 0 && clock_left(turn_stop_at(loop)) == 0) break;
  }
  return 0;
}

/* Right behind a busy sender, the loop would keep taking the mutex and the cache lines that the
 * sender needs, and both would slow down. So the loop lets it get ahead. */
static void expect_more(Loop *loop) {
  Reactor *reactor = loop_reactor(loop);
  reactor->expects_completion = true;
  if (!reactor->completions)
    thread_pause_while(&reactor->inbox->queue.signalled,
                       earlier(clock_now() + BURST_PAUSE, turn_stop_at(loop)));
}

static void deliver(Loop *loop, Completion *completion) {
  Batch *batch = CONTAINER_OF(completion, Batch, completion);
  if (!loop) {
    for (int i = batch->next; i < batch->count; i++)
      batch->posts[i].callback(NULL, batch->posts[i].data);
    free(batch);
    return;
  }
  lua_State *L = loop_state(loop);
  lua_pushlightuserdata(L, batch);
  int status = loop_pcall(L, loop, run_batch, 1, 0);
  if (batch->count >= MIN_BURST) expect_more(loop);
  /* Reporting may raise, so the posts behind a failed one go back to the reactor first. */
  if (batch->next < batch->count)
    list_prepend(&loop_reactor(loop)->completions, &completion->link);
  else
    free(batch);
  if (loop_forked(loop)) loop_check_open(L, loop);
  if (status == LUA_OK) return;
  lua_pushliteral(L, "raised by a callback that C code posted");
  failure_report(L, loop);
}

/* The inbox is locked. Returns false if there is no memory. */
static bool append(Inbox *inbox, Post post) {
  List items = inbox->queue.items;
  Batch *batch = items ? CONTAINER_OF(items->previous, Batch, completion.link) : NULL;
  if (!batch || batch->completion.deliver != deliver || batch->count == BATCH_SIZE) {
    if (!(batch = malloc(sizeof *batch))) return false;
    batch->completion.deliver = deliver;
    batch->next = batch->count = 0;
    inbox_post_locked(inbox, &batch->completion);
  }
  batch->posts[batch->count++] = post;
  return true;
}

int host_post(Host *host, evloop_Callback callback, void *data) {
  Inbox *inbox = host->inbox;
  bool taken = false;
  if (!host_forked(host) && inbox_lock_open(inbox)) {
    taken = append(inbox, (Post){callback, data});
    inbox_unlock(inbox);
  }
  if (!taken) callback(NULL, data);
  return taken;
}
