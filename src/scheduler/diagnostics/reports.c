/* Reports on stderr. A server must go on while nobody reads its log, so what stderr does not take
 * at once waits here. That queue is the process's, and the library's lock guards it. */
#include "scheduler/diagnostics/diagnostics.h"

#include "platform/array.h"
#include "platform/descriptor.h"

#include <errno.h>
#include <string.h>

/* Past this many bytes, reports are only counted. */
#define MAX_QUEUED ((size_t)16 << 20)

/* A pipe or a terminal that is writable takes this much without blocking. */
#define WRITE_SIZE 256

#define RETRY_INTERVAL (20 * MILLISECOND)

static struct ReportQueue {
  char *data;
  size_t start, end, capacity, dropped;
  unsigned forks;
} queue;

static void clear(void) {
  free(queue.data);
  queue = (struct ReportQueue){.forks = library_forks};
}

/* The parent of a fork makes its own reports. */
static void lock_queue(void) {
  library_lock();
  if (queue.forks != library_forks) clear();
}

static bool append(const char *text, size_t size) {
  if (queue.start > queue.capacity / 2) {
    memmove(queue.data, queue.data + queue.start, queue.end - queue.start);
    queue.end -= queue.start;
    queue.start = 0;
  }
  if (!buffer_reserve(&queue.data, &queue.capacity, queue.end + size)) return false;
  memcpy(queue.data + queue.end, text, size);
  queue.end += size;
  return true;
}

static void append_dropped_count(void) {
  char line[96];
  int size =
      snprintf(line, sizeof line, "evloop: stderr had no room for %zu report(s)\n", queue.dropped);
  if (append(line, (size_t)size)) queue.dropped = 0;
}

/* Whole lines stay together, so that other writers to stderr do not cut them. */
static Transfer write_some(int fd, Slice text) {
  if (fd < 0) { /* it cannot be polled */
    size_t written = fwrite(text.data, 1, text.size, stderr);
    return fflush(stderr) == 0 ? (Transfer)written : 0;
  }
  if (!descriptor_probe(fd, IO_WRITE, AT_ONCE)) return -EAGAIN;
  if (text.size > WRITE_SIZE) {
    size_t size = WRITE_SIZE;
    while (size > 0 && text.data[size - 1] != '\n') size--;
    text.size = size ? size : WRITE_SIZE;
  }
  return descriptor_write(fd, &text, 1);
}

/* Returns whether anything is left. If stderr fails, there is nowhere to say so. */
static bool send_queue(void) {
  Transfer sent = 1;
  lock_queue();
  while (sent > 0 && queue.start < queue.end) {
    Slice text = {queue.data + queue.start, queue.end - queue.start};
    sent = write_some(descriptor_of_file(stderr), text);
    if (sent > 0) queue.start += (size_t)sent;
    if (queue.start == queue.end && queue.dropped) append_dropped_count();
  }
  if (sent != -EAGAIN) clear();
  library_unlock();
  return sent == -EAGAIN;
}

static void try_sending(Loop *loop, Timer *timer) {
  if (!send_queue() || timer_running(timer)) return;
  timer->fire = try_sending;
  timer->deadline = loop_deadline(loop, RETRY_INTERVAL);
  timer_start(&loop->reactor, timer);
}

void reports_print(Loop *loop, const char *text) {
  fflush(stderr);
  lock_queue();
  if (queue.end - queue.start > MAX_QUEUED || !append(text, strlen(text))) queue.dropped++;
  library_unlock();
  if (loop)
    try_sending(loop, &loop->failures.report_timer);
  else
    send_queue();
}

void reports_finish(void) {
  while (send_queue()) descriptor_probe(descriptor_of_file(stderr), IO_WRITE, NEVER);
}
