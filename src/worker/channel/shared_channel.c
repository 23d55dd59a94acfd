/* Counting frees most channels, but not those that hold each other. Only one that is a *candidate*
 * can be among them: it has no user, and its messages may hold others. Its queue cannot change, so
 * a sweep over all such needs only the library's lock. */
#include "worker/channel/shared_channel.h"
#include "platform/library.h"

#include <stdlib.h>

/* A sweep that finds much alive is paid off, this many steps at each release, before the next. So a
 * long chain of channels is not built in quadratic time. */
#define STEPS_PER_RELEASE 16

/* The library's lock guards these, and is held for every function that uses them. */
static List candidates;
static bool sweep_is_due;
static size_t steps_owed, channels_in_use;
static uint64_t reminders;

static SharedChannel *channel_of(Link *link) { return CONTAINER_OF(link, SharedChannel, link); }

static Message *returned_of(HeapNode *node) { return CONTAINER_OF(node, Message, node); }

static bool is_older(HeapNode *a, HeapNode *b) {
  return returned_of(a)->order < returned_of(b)->order;
}

void shared_channel_put_back(SharedChannel *channel, Message *message) {
  heap_add(&channel->returned, &message->node, is_older);
}

Message *shared_channel_pop(SharedChannel *channel) {
  if (channel->returned)
    return returned_of(heap_remove(&channel->returned, channel->returned, is_older));
  return channel->messages ? message_of(list_pop(&channel->messages)) : NULL;
}

static void empty_into(SharedChannel *channel, List *orphans) {
  for (Message *message; (message = shared_channel_pop(channel));)
    list_append(orphans, &message->link);
}

/* It has lost a user or a holder. */
static void reconsider(SharedChannel *channel, List *orphans) {
  if (channel->users > 0) return;
  if (channel->references == 0) {
    list_discard(&candidates, &channel->link);
    empty_into(channel, orphans);
    mutex_destroy(&channel->mutex);
    free(channel);
  } else if (channel->has_carried && (channel->messages || channel->returned)) {
    if (!link_in_use(&channel->link)) list_append(&candidates, &channel->link);
    sweep_is_due = true;
  }
}

static void release_channels(Message *message, List *orphans) {
  while (message->channel_count) {
    SharedChannel *channel = message->channels[--message->channel_count];
    channel->references--;
    reconsider(channel, orphans);
  }
}

/* The list grows meanwhile, so no depth of channels in channels recurses. */
static void release_orphans(List *orphans) {
  LIST_EACH(link, *orphans) release_channels(message_of(link), orphans);
}

/* Sweeping */

typedef void Visit(SharedChannel *held, List *alive);

/* These visit each candidate that is held, and return the steps that they took. */
static size_t visit_message(const Message *message, Visit *visit, List *alive) {
  for (uint32_t i = 0; i < message->channel_count; i++)
    if (link_in_use(&message->channels[i]->link)) visit(message->channels[i], alive);
  return 1 + message->channel_count;
}

static size_t visit_held(const SharedChannel *channel, Visit *visit, List *alive) {
  size_t steps = 1;
  HEAP_EACH(node, channel->returned) steps += visit_message(returned_of(node), visit, alive);
  LIST_EACH(link, channel->messages) steps += visit_message(message_of(link), visit, alive);
  return steps;
}

static void discount(SharedChannel *held, List *alive) {
  (void)alive;
  held->outside_references--;
}

static void mark_alive(SharedChannel *held, List *alive) {
  if (held->outside_references++ > 0) return;
  list_remove(&candidates, &held->link);
  list_append(alive, &held->link);
}

/* What is held from elsewhere is alive, and so is what that holds. The rest are emptied. */
static void sweep(List *orphans) {
  LIST_EACH(link, candidates) channel_of(link)->outside_references = channel_of(link)->references;
  LIST_EACH(link, candidates) visit_held(channel_of(link), discount, NULL);
  List alive = NULL, all = candidates;
  candidates = NULL;
  for (Link *link; (link = list_pop(&all));)
    list_append(channel_of(link)->outside_references ? &alive : &candidates, link);
  steps_owed = 0;
  LIST_EACH(link, alive) steps_owed += visit_held(channel_of(link), mark_alive, &alive);
  for (Link *link; (link = list_pop(&candidates));) empty_into(channel_of(link), orphans);
  candidates = alive;
  release_orphans(orphans);
  sweep_is_due = false;
}

/* Ends a release, and lets go of the lock. Returns as shared_channel_leave does. */
static uint64_t finish_release(List orphans) {
  release_orphans(&orphans);
  steps_owed -= steps_owed < STEPS_PER_RELEASE ? steps_owed : STEPS_PER_RELEASE;
  if (sweep_is_due && (steps_owed == 0 || channels_in_use == 0)) sweep(&orphans);
  uint64_t reminder = sweep_is_due ? ++reminders : 0;
  library_unlock();
  for (Link *link; (link = list_pop(&orphans));) message_free(message_of(link));
  return reminder;
}

void shared_channels_remind(uint64_t reminder) {
  library_lock();
  if (reminder != reminders) {
    library_unlock();
    return;
  }
  steps_owed = 0;
  finish_release(NULL);
}

/* Users and references */

SharedChannel *shared_channel_new(lua_Integer capacity) {
  SharedChannel *channel = calloc(1, sizeof *channel);
  if (!channel) return NULL;
  channel->capacity = capacity;
  mutex_init(&channel->mutex);
  return shared_channel_use(channel);
}

SharedChannel *shared_channel_use(SharedChannel *channel) {
  for (size_t users = channel->users; users > 0;)
    if (atomic_compare_exchange_weak(&channel->users, &users, users + 1)) return channel;
  library_lock();
  list_discard(&candidates, &channel->link);
  channels_in_use += channel->users++ == 0;
  library_unlock();
  return channel;
}

uint64_t shared_channel_leave(SharedChannel *channel) {
  for (size_t users = channel->users; users > 1;)
    if (atomic_compare_exchange_weak(&channel->users, &users, users - 1)) return 0;
  List orphans = NULL;
  library_lock();
  channels_in_use -= --channel->users == 0;
  reconsider(channel, &orphans);
  return finish_release(orphans);
}

void shared_channels_retain(const Message *message) {
  library_lock();
  for (uint32_t i = 0; i < message->channel_count; i++) message->channels[i]->references++;
  library_unlock();
}

void shared_channels_release(Message *message) {
  List orphans = NULL;
  library_lock();
  release_channels(message, &orphans);
  finish_release(orphans);
}
