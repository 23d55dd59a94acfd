/* Callbacks that other threads post to the loop. Senders take turns with a mutex, but the loop
 * reads behind them without it. All that a turn finds runs under one protected call. */
#include "embed/host.h"

#include <stdlib.h>

#define POSTS_IN_PAGE 4096
#define POSTS_BETWEEN_LOOKS 64

/* See follow_stream. */
#define SHORTEST_STREAM 3
#define SAFE_DISTANCE 256
#define STREAM_PAUSE (5 * MICROSECOND)

/* The nth post is at n % POSTS_IN_PAGE. */
typedef struct PostPage {
  struct PostPage *next;
  Post posts[POSTS_IN_PAGE];
} PostPage;

/* There must be one. A spent page stays until the next has a post, so the last is never freed. */
static Post take_first(Host *host) {
  size_t index = host->delivered % POSTS_IN_PAGE;
  if (host->delivered++ > 0 && index == 0) {
    PostPage *spent = host->first_page;
    host->first_page = spent->next;
    free(spent);
  }
  return host->first_page->posts[index];
}

void host_close_posts(Host *host) {
  mutex_lock(&host->mutex);
  host->closed = true;
  mutex_unlock(&host->mutex);
  while (host->delivered < host->posted) {
    Post post = take_first(host);
    post.callback(NULL, post.data);
  }
}

static int run_posts(lua_State *L) {
  Host *host = lua_touserdata(L, 1);
  const Loop *loop = host->loop;
  for (uint64_t end = host->posted; host->delivered < end;) {
    Post post = take_first(host);
    lua_settop(L, 0);
    post.callback(L, post.data);
    if (loop_forked(loop)) break;
    bool looks = turn_stop_at(loop) != NEVER && host->delivered % POSTS_BETWEEN_LOOKS == 0;
    if (looks && clock_now() >= turn_stop_at(loop)) break;
  }
  return 0;
}

/* More is likely to come. Right behind a busy sender, the loop would keep taking away the cache
 * lines that it is writing, and both would slow to a third. So an idle loop lets it get ahead. */
static void follow_stream(const Host *host, Loop *loop) {
  loop_reactor(loop)->expects_completion = true;
  uint64_t ahead = host->posted - host->delivered;
  if (ahead == 0 || ahead >= SAFE_DISTANCE || turn_deadline(loop) == AT_ONCE) return;
  for (Nanos end = earlier(clock_now() + STREAM_PAUSE, turn_stop_at(loop)); clock_now() < end;)
    continue;
}

/* Returns false if there are more posts, so that the mail is still in use. */
static bool retire_mail(Host *host) {
  if (host->delivered < host->posted) return false;
  mutex_lock(&host->mutex);
  bool empty = host->delivered == host->posted;
  host->mail_in_use = !empty;
  mutex_unlock(&host->mutex);
  return empty;
}

/* An error ends this turn's share of the posts, so that reporting it comes last. */
static void deliver(Loop *loop, Completion *completion) {
  Host *host = CONTAINER_OF(completion, Host, completion);
  if (!loop) {
    host_release(host);
    return;
  }
  uint64_t before = host->delivered;
  lua_pushcfunction(loop_state(loop), run_posts);
  lua_pushlightuserdata(loop_state(loop), host);
  int status = lua_pcall(loop_state(loop), 1, 0, 0);
  if (loop_forked(loop)) loop_check_open(loop_state(loop), loop);
  if (host->delivered - before >= SHORTEST_STREAM) follow_stream(host, loop);
  if (retire_mail(host) || !inbox_post(host->inbox, completion)) host_release(host);
  if (status == LUA_OK) return;
  lua_pushliteral(loop_state(loop), "raised by a callback that C code posted");
  failure_report(loop_state(loop), loop);
}

/* The mutex is held for these three. */

/* The mail holds the host while it is on its way. */
static void send_mail(Host *host) {
  host->completion.deliver = deliver;
  host_retain(host);
  host->mail_in_use = inbox_post(host->inbox, &host->completion);
  if (!host->mail_in_use) host->references--;
}

static bool add_page(Host *host) {
  PostPage *page = malloc(sizeof *page);
  if (!page) return false;
  *(host->last_page ? &host->last_page->next : &host->first_page) = page;
  host->last_page = page;
  return true;
}

static bool append(Host *host, Post post) {
  uint64_t number = atomic_load_explicit(&host->posted, memory_order_relaxed);
  size_t index = number % POSTS_IN_PAGE;
  if (host->closed || (index == 0 && !add_page(host))) return false;
  host->last_page->posts[index] = post;
  atomic_store_explicit(&host->posted, number + 1, memory_order_release);
  if (!host->mail_in_use) send_mail(host);
  return true;
}

int host_post(Host *host, evloop_Callback callback, void *data) {
  bool taken = false;
  if (!host_forked(host)) {
    mutex_lock(&host->mutex);
    taken = append(host, (Post){callback, data});
    mutex_unlock(&host->mutex);
  }
  if (!taken) callback(NULL, data);
  return taken;
}
