/* Counting frees most conduits, but not those that hold each other. Only one that is *adrift* can
 * be among them: it has no user, and its messages may hold others. Its queue cannot change, so a
 * sweep over all such needs only the library's lock. */
#include "worker/channel/conduit.h"
#include "platform/library.h"

#include <stdlib.h>

/* A sweep that finds much alive is paid off, this many steps at each release, before the next. So a
 * long chain of channels is not built in quadratic time. */
#define STEPS_PER_RELEASE 16

/* The library's lock guards these, and is held for every static function. */
static List adrift;
static bool sweep_is_due;
static size_t steps_owed, conduits_in_use;
static uint64_t reminders;

static Conduit *conduit_of(Link *link) { return CONTAINER_OF(link, Conduit, link); }
static Message *message_of(Link *link) { return CONTAINER_OF(link, Message, link); }

static void empty_into(Conduit *conduit, List *orphans) {
  for (Link *link; (link = list_pop(&conduit->messages));) list_append(orphans, link);
}

/* It has lost a user or a holder. */
static void reconsider(Conduit *conduit, List *orphans) {
  if (conduit->users > 0) return;
  if (conduit->references == 0) {
    list_discard(&adrift, &conduit->link);
    empty_into(conduit, orphans);
    mutex_destroy(&conduit->mutex);
    free(conduit);
  } else if (conduit->has_carried && conduit->messages) {
    if (!link_in_use(&conduit->link)) list_append(&adrift, &conduit->link);
    sweep_is_due = true;
  }
}

static void release_channels(Message *message, List *orphans) {
  while (message->channel_count) {
    Conduit *conduit = message->channels[--message->channel_count];
    conduit->references--;
    reconsider(conduit, orphans);
  }
}

/* The list grows meanwhile, so no depth of channels in channels recurses. */
static void release_orphans(List *orphans) {
  LIST_EACH(link, *orphans) release_channels(message_of(link), orphans);
}

/* Sweeping */

typedef void Visit(Conduit *held, List *alive);

/* Visits each conduit adrift that this one's messages hold. Returns the steps that it took. */
static size_t visit_held(const Conduit *conduit, Visit *visit, List *alive) {
  size_t steps = 1;
  LIST_EACH(link, conduit->messages) {
    const Message *message = message_of(link);
    steps += 1 + message->channel_count;
    for (uint32_t i = 0; i < message->channel_count; i++)
      if (link_in_use(&message->channels[i]->link)) visit(message->channels[i], alive);
  }
  return steps;
}

static void explain(Conduit *held, List *alive) {
  (void)alive;
  held->unexplained--;
}

static void rescue(Conduit *held, List *alive) {
  if (held->unexplained++ > 0) return;
  list_remove(&adrift, &held->link);
  list_append(alive, &held->link);
}

/* What is held from elsewhere is alive, and so is what that holds. The rest are emptied. */
static void sweep(List *orphans) {
  LIST_EACH(link, adrift) conduit_of(link)->unexplained = conduit_of(link)->references;
  LIST_EACH(link, adrift) visit_held(conduit_of(link), explain, NULL);
  List alive = NULL, all = adrift;
  adrift = NULL;
  for (Link *link; (link = list_pop(&all));)
    list_append(conduit_of(link)->unexplained ? &alive : &adrift, link);
  steps_owed = 0;
  LIST_EACH(link, alive) steps_owed += visit_held(conduit_of(link), rescue, &alive);
  for (Link *link; (link = list_pop(&adrift));) empty_into(conduit_of(link), orphans);
  adrift = alive;
  release_orphans(orphans);
  sweep_is_due = false;
}

/* Ends a release, and lets go of the lock. Returns as conduit_leave does. */
static uint64_t finish_release(List orphans) {
  release_orphans(&orphans);
  steps_owed -= steps_owed < STEPS_PER_RELEASE ? steps_owed : STEPS_PER_RELEASE;
  if (sweep_is_due && (steps_owed == 0 || conduits_in_use == 0)) sweep(&orphans);
  uint64_t reminder = sweep_is_due ? ++reminders : 0;
  library_unlock();
  for (Link *link; (link = list_pop(&orphans));) message_free(message_of(link));
  return reminder;
}

void conduits_remind(uint64_t reminder) {
  library_lock();
  if (reminder != reminders) {
    library_unlock();
    return;
  }
  steps_owed = 0;
  finish_release(NULL);
}

/* Users and references */

Conduit *conduit_new(lua_Integer capacity) {
  Conduit *conduit = calloc(1, sizeof *conduit);
  if (!conduit) return NULL;
  conduit->capacity = capacity;
  mutex_init(&conduit->mutex);
  return conduit_use(conduit);
}

Conduit *conduit_use(Conduit *conduit) {
  for (size_t users = conduit->users; users > 0;)
    if (atomic_compare_exchange_weak(&conduit->users, &users, users + 1)) return conduit;
  library_lock();
  list_discard(&adrift, &conduit->link);
  conduits_in_use += conduit->users++ == 0;
  library_unlock();
  return conduit;
}

uint64_t conduit_leave(Conduit *conduit) {
  for (size_t users = conduit->users; users > 1;)
    if (atomic_compare_exchange_weak(&conduit->users, &users, users - 1)) return 0;
  List orphans = NULL;
  library_lock();
  conduits_in_use -= --conduit->users == 0;
  reconsider(conduit, &orphans);
  return finish_release(orphans);
}

void conduits_hold(const Message *message) {
  library_lock();
  for (uint32_t i = 0; i < message->channel_count; i++) message->channels[i]->references++;
  library_unlock();
}

void conduits_release(Message *message) {
  List orphans = NULL;
  library_lock();
  release_channels(message, &orphans);
  finish_release(orphans);
}
