/* The jobs that a crew has yet to take: how the owner adds one, and how a member finds the next.
 *
 * A lock that both sides took for every job would cost more than a small job does. So the owner
 * pushes jobs on a stack of *arrivals*, without the mutex, and a member moves them all to the queue
 * once that is empty. */
#include "worker/pool/crew.h"

#include "worker/job/queue.h"

#define MAX_SPINNERS 2
#define LINGER_TIME (10 * MICROSECOND)

static Job *first_job(List list) { return list ? CONTAINER_OF(list, Job, completion.link) : NULL; }

/* Not writing what is there already keeps the cache line shared. */
static void set_flag(atomic_bool *flag, bool value) {
  if (*flag != value) *flag = value;
}

void backlog_gather(Crew *crew) {
  List arrived = NULL;
  for (Link *link = crew->arrivals ? atomic_exchange(&crew->arrivals, NULL) : NULL, *next; link;
       link = next) {
    next = link->next;
    list_prepend(&arrived, link);
  }
  if (!crew->queue) {
    crew->queue = arrived;
    return;
  }
  for (Link *link; (link = list_pop(&arrived));) list_append(&crew->queue, link);
}

static bool has_sleeper(const Crew *crew) {
  LIST_EACH(link, crew->members) {
    if (member_of(link)->asleep) return true;
  }
  return false;
}

/* A sleeper may be held up by a task of its own. Only one that is in its poller is sure to come. */
static void ring_sleepers(const Crew *crew) {
  LIST_EACH(link, crew->members) {
    Member *member = member_of(link);
    if (!member->asleep) continue;
    bool polls = member->inbox && member->inbox->sleepers > 0;
    member_ring(member);
    if (polls) return;
  }
}

/* The owner pushes a job and then reads `drowsy`; this writes that and then looks for jobs. So one
 * of the two sees the other's write. */
void backlog_rouse(Crew *crew) {
  bool drowsy = !crew->spinners && has_sleeper(crew);
  set_flag(&crew->drowsy, drowsy);
  if (crew->queue && crew->spinners) set_flag(&crew->stirred, true);
  if (drowsy && (crew->queue || crew->arrivals)) ring_sleepers(crew);
}

void backlog_add(Crew *crew, Job *job, bool front) {
  Link *link = &job->completion.link;
  job->ticket = crew_ticket(crew, front);
  if (!front) {
    link->next = atomic_load_explicit(&crew->arrivals, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&crew->arrivals, &link->next, link)) continue;
    set_flag(&crew->stirred, true);
    if (!crew->drowsy) return;
  }
  mutex_lock(&crew->mutex);
  if (front) list_prepend(&crew->queue, link);
  backlog_rouse(crew);
  mutex_unlock(&crew->mutex);
}

/* The mutex is held. */
static Finding find_job(Member *member, int64_t own) {
  Crew *crew = member->crew;
  if (crew->killed || member->given_up) return FOUND_END;
  if (!crew->queue) {
    set_flag(&crew->stirred, crew->closing);
    backlog_gather(crew);
  }
  Job *shared = first_job(crew->queue), *again = first_job(member->recurring);
  Job *job = again && (!shared || again->ticket < shared->ticket) ? again : shared;
  if (!job || own < job->ticket)
    return own != NO_TICKET ? FOUND_OWN : crew->closing ? FOUND_END : FOUND_NOTHING;
  list_remove(job == again ? &member->recurring : &crew->queue, &job->completion.link);
  member->running = member->job = job;
  job->taken = true;
  atomic_store_explicit(&job->busy, true, memory_order_relaxed);
  return FOUND_JOB;
}

/* An owner that has not looked at the last outcome is giving more jobs, and is slowed down by a
 * member that takes each as it comes. */
static void linger(const Crew *crew) {
  for (Nanos end = clock_now() + LINGER_TIME; crew->inbox->has_completions && clock_now() < end;)
    continue;
}

/* The next job often comes at once, so a member spins for a moment before it sleeps. It lets go of
 * the mutex meanwhile. */
static void spin(Crew *crew) {
  crew->spinners++;
  set_flag(&crew->drowsy, false);
  mutex_unlock(&crew->mutex);
  if (thread_spin_until(&crew->stirred)) linger(crew);
  mutex_lock(&crew->mutex);
  crew->spinners--;
}

Finding backlog_take(Member *member, int64_t own) {
  Crew *crew = member->crew;
  mutex_lock(&crew->mutex);
  member->ready = true;
  member->asleep = false;
  Finding finding = find_job(member, own);
  if (HAS_THREADS && finding == FOUND_NOTHING && crew->spinners < MAX_SPINNERS &&
      !turn_is_due(member->loop)) {
    spin(crew);
    finding = find_job(member, own);
  }
  member->asleep = finding == FOUND_NOTHING;
  backlog_rouse(crew);
  mutex_unlock(&crew->mutex);
  return finding;
}
