/*
 * pool_release
 *
 * Releases a claim just after the thread pool's only thread has been woken for a long call. That
 * call waits for the one behind the claim, and prints whether it ran. No Lua program can hold a
 * pool thread like this.
 */
#include "reactor/thread_pool.h"

#include <stdio.h>

static atomic_bool successor_ran;
static atomic_int ended;

static void do_nothing(Call *call) { (void)call; }

static void note_run(Call *call) {
  (void)call;
  successor_ran = true;
}

static void wait_for_successor(Call *call) {
  (void)call;
  for (Nanos end = clock_now() + 10 * SECOND; !successor_ran && clock_now() < end;)
    clock_sleep(MILLISECOND);
  puts(successor_ran ? "ran" : "held up");
}

static void count_end(struct Loop *loop, Completion *completion) {
  (void)loop, (void)completion;
  ended++;
}

static void submit(ThreadPool *pool, Call *call) {
  call->detached = true;
  call->completion.deliver = count_end;
  thread_pool_submit(pool, call);
}

int main(void) {
  static Call holder = {.work = do_nothing, .keeps_claims = true, .claims = {{.key = 1}}};
  static Call successor = {.work = note_run, .claims = {{.key = 1}}};
  static Call long_call = {.work = wait_for_successor};
  Inbox *inbox = inbox_open(NULL);
  ThreadPool *pool = thread_pool_open(inbox);
  submit(pool, &holder);
  clock_sleep(50 * MILLISECOND); /* the thread goes to sleep */
  submit(pool, &successor);
  submit(pool, &long_call);
  thread_pool_release(&holder);
  while (ended < 3) clock_sleep(MILLISECOND);
  thread_pool_close(pool);
  inbox_release(inbox);
  return 0;
}
