/* The epoll back end. Deadlines go through a timerfd, which wakes sooner after them than any
 * time-out argument does. The timerfd and the waker are edge-triggered, and so need no read. */
#include "platform/poller.h"

#ifdef EVLOOP_POLLER_EPOLL

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define BATCH 256
#define WAKER_KEY UINT64_MAX
#define TIMER_KEY (UINT64_MAX - 1)

struct Poller {
  int fd, timer_fd;
  Nanos alarm; /* when the timerfd goes off */
  Waker waker;
  PollEvent events[BATCH];
};

const char poller_name[] = "epoll";

static int control(Poller *poller, int operation, int fd, uint32_t events, uint64_t key) {
  struct epoll_event event = {.events = events, .data.u64 = key};
  return epoll_ctl(poller->fd, operation, fd, &event) == 0 ? 0 : errno;
}

static int open_descriptors(Poller *poller) {
  poller->fd = epoll_create1(EPOLL_CLOEXEC);
  if (poller->fd < 0) return errno;
  poller->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
  if (poller->timer_fd < 0) return errno;
  int error = waker_open(&poller->waker);
  if (!error)
    error = control(poller, EPOLL_CTL_ADD, poller->timer_fd, EPOLLIN | EPOLLET, TIMER_KEY);
  if (error) return error;
  return control(poller, EPOLL_CTL_ADD, poller->waker.read_fd, EPOLLIN | EPOLLET, WAKER_KEY);
}

int poller_open(Poller **result) {
  Poller *poller = malloc(sizeof *poller);
  if (!poller) return ENOMEM;
  *poller = (Poller){.fd = -1, .timer_fd = -1, .alarm = NEVER, .waker = WAKER_CLOSED};
  int error = open_descriptors(poller);
  if (error)
    poller_close(poller);
  else
    *result = poller;
  return error;
}

void poller_close(Poller *poller) {
  if (poller->fd >= 0) close(poller->fd);
  if (poller->timer_fd >= 0) close(poller->timer_fd);
  waker_close(&poller->waker);
  free(poller);
}

int poller_set(Poller *poller, int fd, uint16_t tag, unsigned before, unsigned after) {
  int operation = !after ? EPOLL_CTL_DEL : before ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
  uint32_t events = (after & IO_READ ? EPOLLIN : 0) | (after & IO_WRITE ? EPOLLOUT : 0) |
                    (after & IO_ONCE ? EPOLLONESHOT : 0);
  uint64_t key = (uint64_t)tag << 32 | (uint32_t)fd;
  int error = control(poller, operation, fd, events, key);
  /* A file that was closed while a copy kept it registered has come back to the same number. */
  return error == EEXIST ? control(poller, EPOLL_CTL_MOD, fd, events, key) : error;
}

static void set_alarm(Poller *poller, Nanos deadline) {
  struct itimerspec setting = {.it_value = clock_timespec(deadline == NEVER ? 0 : deadline)};
  timerfd_settime(poller->timer_fd, TFD_TIMER_ABSTIME, &setting, NULL);
  poller->alarm = deadline;
}

static PollEvent translate(const struct epoll_event *event) {
  uint32_t failed = EPOLLERR | EPOLLHUP;
  return (PollEvent){.fd = (int)(uint32_t)event->data.u64,
                     .tag = (uint16_t)(event->data.u64 >> 32),
                     .events = (event->events & (EPOLLIN | failed) ? IO_READ : 0) |
                               (event->events & (EPOLLOUT | failed) ? IO_WRITE : 0)};
}

int poller_wait(Poller *poller, Nanos deadline, const PollEvent **events) {
  /* An alarm that is too early stays: one needless wake-up is cheaper than moving it each turn. */
  if (deadline > AT_ONCE && deadline < poller->alarm) set_alarm(poller, deadline);
  struct epoll_event ready[BATCH];
  int found = epoll_wait(poller->fd, ready, BATCH, deadline > AT_ONCE ? -1 : 0);
  int count = found < 0 && errno != EINTR ? -errno : 0;
  for (int i = 0; i < found; i++) {
    if (ready[i].data.u64 == TIMER_KEY)
      poller->alarm = NEVER;
    else if (ready[i].data.u64 != WAKER_KEY)
      poller->events[count++] = translate(&ready[i]);
  }
  *events = poller->events;
  return count;
}

int poller_descriptor(const Poller *poller) { return poller->fd; }

void poller_set_alarm(Poller *poller, Nanos deadline) {
  if (deadline == AT_ONCE)
    poller_wake(poller);
  else if (deadline != poller->alarm)
    set_alarm(poller, deadline);
}

void poller_wake(Poller *poller) { waker_signal(&poller->waker); }

bool poller_observe(Poller *poller, const Waker *observer_waker, Nanos deadline) {
  struct pollfd entries[] = {{.fd = poller->fd, .events = POLLIN},
                             {.fd = observer_waker->read_fd, .events = POLLIN}};
  struct timespec left = clock_timespec(clock_left(deadline));
  if (ppoll(entries, 2, deadline == NEVER ? NULL : &left, NULL) < 0) return true;
  if (entries[1].revents) waker_clear(observer_waker);
  return entries[0].revents != 0;
}

#endif
