/* Reports on stderr. A server must go on while nobody reads its log, so what stderr does not take
 * at once waits here. The backlog is the process's, and the library's lock guards it. */
#include "scheduler/diagnostics/diagnostics.h"

#include "platform/array.h"
#include "platform/descriptor.h"

#include <errno.h>
#include <string.h>

/* Past this many bytes, reports are only counted. */
#define MAX_BACKLOG ((size_t)16 << 20)

/* A pipe or a terminal that is writable takes this much without blocking. */
#define WRITE_SIZE 256

#define RETRY_INTERVAL (20 * MILLISECOND)

static struct Backlog {
  char *data;
  size_t start, end, capacity, dropped;
  unsigned forks;
} backlog;

static void clear(void) {
  free(backlog.data);
  backlog = (struct Backlog){.forks = library_forks};
}

/* The parent of a fork makes its own reports. */
static void lock_backlog(void) {
  library_lock();
  if (backlog.forks != library_forks) clear();
}

static bool append(const char *text, size_t size) {
  if (backlog.start > backlog.capacity / 2) {
    memmove(backlog.data, backlog.data + backlog.start, backlog.end - backlog.start);
    backlog.end -= backlog.start;
    backlog.start = 0;
  }
  if (!buffer_reserve(&backlog.data, &backlog.capacity, backlog.end + size)) return false;
  memcpy(backlog.data + backlog.end, text, size);
  backlog.end += size;
  return true;
}

static void append_dropped_count(void) {
  char line[96];
  int size = snprintf(line, sizeof line, "evloop: stderr had no room for %zu report(s)\n",
                      backlog.dropped);
  if (append(line, (size_t)size)) backlog.dropped = 0;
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
static bool send_backlog(void) {
  Transfer sent = 1;
  lock_backlog();
  while (sent > 0 && backlog.start < backlog.end) {
    Slice text = {backlog.data + backlog.start, backlog.end - backlog.start};
    sent = write_some(descriptor_of_file(stderr), text);
    if (sent > 0) backlog.start += (size_t)sent;
    if (backlog.start == backlog.end && backlog.dropped) append_dropped_count();
  }
  if (sent != -EAGAIN) clear();
  library_unlock();
  return sent == -EAGAIN;
}

static void try_sending(Loop *loop, Timer *timer) {
  if (!send_backlog() || timer_running(timer)) return;
  timer->fire = try_sending;
  timer->deadline = loop_deadline(loop, RETRY_INTERVAL);
  timer_start(&loop->reactor, timer);
}

void reports_print(Loop *loop, const char *text) {
  fflush(stderr);
  lock_backlog();
  if (backlog.end - backlog.start > MAX_BACKLOG || !append(text, strlen(text))) backlog.dropped++;
  library_unlock();
  if (loop)
    try_sending(loop, &loop->failures.report_timer);
  else
    send_backlog();
}

void reports_finish(void) {
  while (send_backlog()) descriptor_probe(descriptor_of_file(stderr), IO_WRITE, NEVER);
}
