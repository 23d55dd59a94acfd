/* Callbacks that other threads post to the loop. A post costs no allocation, and a whole batch runs
 * under one protected call. */
#include "embed/host.h"

#include "platform/array.h"
#include "scheduler/failures.h"

#define POSTS_BETWEEN_LOOKS 64

static void drop(Posts *posts, size_t first) {
  for (size_t i = first; i < posts->count; i++)
    posts->items[i].callback(NULL, posts->items[i].data);
  posts->count = 0;
}

void host_close_posts(Host *host) {
  mutex_lock(&host->mutex);
  host->closed = true;
  mutex_unlock(&host->mutex);
  drop(&host->batch, host->delivered);
  drop(&host->incoming, 0);
}

static int run_batch(lua_State *L) {
  Host *host = lua_touserdata(L, 1);
  const Loop *loop = host->loop;
  while (host->delivered < host->batch.count) {
    Post post = host->batch.items[host->delivered++];
    lua_settop(L, 0);
    post.callback(L, post.data);
    if (loop_forked(loop)) break;
    bool looks = loop->stop_at != NEVER && host->delivered % POSTS_BETWEEN_LOOKS == 0;
    if (looks && clock_now() >= loop->stop_at) break;
  }
  return 0;
}

static void deliver(Loop *loop, Mail *mail);

/* The mutex is held. The mail holds the host while it is on its way. */
static void send_mail(Host *host) {
  host->mail.deliver = deliver;
  host_hold(host);
  host->mail_in_use = inbox_post(host->inbox, &host->mail);
  if (!host->mail_in_use) host->holders--;
}

static void take_batch(Host *host) {
  if (host->delivered < host->batch.count) return;
  Posts spent = {host->batch.items, 0, host->batch.capacity};
  mutex_lock(&host->mutex);
  host->batch = host->incoming;
  host->incoming = spent;
  mutex_unlock(&host->mutex);
  host->retired += host->delivered;
  host->delivered = 0;
}

/* An error ends this turn's share of the batch, so that reporting it comes last. */
static void deliver(Loop *loop, Mail *mail) {
  Host *host = OWNER_OF(mail, Host, mail);
  int status = LUA_OK;
  if (loop) {
    take_batch(host);
    lua_pushcfunction(loop->co, run_batch);
    lua_pushlightuserdata(loop->co, host);
    status = lua_pcall(loop->co, 1, 0, 0);
    if (loop_forked(loop)) loop_refuse(loop->co, loop);
    mutex_lock(&host->mutex);
    host->mail_in_use = false;
    if (host->incoming.count || host->delivered < host->batch.count) send_mail(host);
    mutex_unlock(&host->mutex);
  }
  host_release(host);
  if (status == LUA_OK) return;
  lua_pushliteral(loop->co, "raised by a callback that C code posted");
  failure_report(loop->co, loop);
}

uint64_t host_posts_taken(Host *host) {
  mutex_lock(&host->mutex);
  uint64_t posted = host->posted;
  mutex_unlock(&host->mutex);
  return posted;
}

static bool take_post(Host *host, Post post) {
  mutex_lock(&host->mutex);
  Posts *posts = &host->incoming;
  bool taken = !host->closed && ARRAY_RESERVE(posts->items, posts->capacity, posts->count + 1);
  if (taken) {
    posts->items[posts->count++] = post;
    host->posted++;
    if (!host->mail_in_use) send_mail(host);
  }
  mutex_unlock(&host->mutex);
  return taken;
}

int host_post(Host *host, evloop_Callback callback, void *data) {
  bool taken = !host_forked(host) && take_post(host, (Post){callback, data});
  if (!taken) callback(NULL, data);
  return taken;
}
