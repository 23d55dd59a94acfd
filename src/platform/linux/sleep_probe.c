#include "platform/sleep_probe.h"

#if HAS_LINUX && HAS_THREADS && defined(__LP64__) && (defined(__x86_64__) || defined(__aarch64__))

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

/* By how much a signal may make a time-out longer. */
#define MAX_DELAY (2 * MILLISECOND)

/* A system call, in the order of the fields of /proc's `syscall` file. */
typedef struct SystemCall {
  uint64_t number, arguments[6], sp, pc;
} SystemCall;

/* The result of a call overwrites one of its registers. On x86-64 that is the call's number, which
 * its place implies. On ARM64 it is the first argument, so the handler cannot tell the noted call
 * from the next one, on another descriptor, and must never make a call again. Such a call fails
 * with EINTR there, as on other systems: to withhold the signal would starve the tasks. */
#ifdef __x86_64__
#define CAN_REPEAT true
#define OVERWRITTEN(call) ((call)->number)
#define UNCHANGED(call) ((call)->arguments[0])
#define RESULT(machine) ((machine)->gregs[REG_RAX])

static SystemCall call_in(const mcontext_t *machine) {
  const uint64_t *r = (const uint64_t *)machine->gregs;
  return (SystemCall){0,
                      {r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10], r[REG_R8], r[REG_R9]},
                      r[REG_RSP],
                      r[REG_RIP]};
}

/* The `syscall` instruction leaves its return address in rcx. */
static bool has_just_called(const mcontext_t *machine) {
  return machine->gregs[REG_RCX] == machine->gregs[REG_RIP];
}

#define PC(machine) ((machine)->gregs[REG_RIP])
#define CALL_SIZE 2
#else
#define CAN_REPEAT false
#define OVERWRITTEN(call) ((call)->arguments[0])
#define UNCHANGED(call) ((call)->number)
#define RESULT(machine) ((machine)->regs[0])

static SystemCall call_in(const mcontext_t *machine) {
  const unsigned long long *r = machine->regs;
  return (SystemCall){r[8], {r[0], r[1], r[2], r[3], r[4], r[5]}, machine->sp, machine->pc};
}

static bool has_just_called(const mcontext_t *machine) {
  return ((const uint32_t *)machine->pc)[-1] == 0xd4000001; /* svc #0 */
}

#define PC(machine) ((machine)->pc)
#define CALL_SIZE 4
#endif

/* Tells calls apart by their place and arguments. It and the overwritten register share one atomic
 * word, so the handler never sees half of a note. */
static uint32_t fingerprint(const SystemCall *call) {
  const uint64_t parts[] = {call->pc,           call->sp,           UNCHANGED(call),
                            call->arguments[1], call->arguments[2], call->arguments[3]};
  uint64_t hash = 0;
  for (size_t i = 0; i < COUNT_OF(parts); i++) hash = (hash ^ parts[i]) * 0x9E3779B97F4A7C15;
  return (uint32_t)(hash >> 32) | 1;
}

/* Returns true. */
static bool note(SleepProbe *probe, const SystemCall *call) {
  probe->call = (uint64_t)fingerprint(call) << 32 | (uint32_t)OVERWRITTEN(call);
  return true;
}

static void open_file(SleepProbe *probe, long thread) {
  char path[64];
  snprintf(path, sizeof path, "/proc/self/task/%ld/syscall", thread);
  sleep_probe_close(probe);
  probe->fd = open(path, O_RDONLY | O_CLOEXEC);
  probe->opened_for = thread;
}

/* Returns false if the thread is not asleep in a system call. */
static bool read_call(SleepProbe *probe, SystemCall *call) {
  char text[256], *at = text;
  ssize_t length = pread(probe->fd, text, sizeof text - 1, 0);
  if (length <= 0 || text[0] < '0' || text[0] > '9') return false;
  text[length] = '\0';
  call->number = strtoull(at, &at, 0);
  for (size_t i = 0; i < COUNT_OF(call->arguments); i++) call->arguments[i] = strtoull(at, &at, 0);
  call->sp = strtoull(at, &at, 0);
  call->pc = strtoull(at, &at, 0);
  return true;
}

/* The descriptor is another thread's, which may close it at any moment. ThreadSanitizer would call
 * that a race if this went through the C library. */
static bool has_time_out(uint64_t fd, int option) {
  struct timeval time = {0};
  syscall(SYS_getsockopt, fd, SOL_SOCKET, option, &time, &(socklen_t){sizeof time});
  return time.tv_sec || time.tv_usec;
}

/* Whether the thread has run since a recent look, so that its sleep has only just begun. */
static bool has_just_run(SleepProbe *probe) {
  struct timespec time = {0};
  clock_gettime(probe->cpu_clock, &time);
  Nanos now = clock_now(), cpu_time = time.tv_sec * SECOND + time.tv_nsec;
  bool has_run = cpu_time != probe->cpu_time && now - probe->looked_at < MAX_DELAY;
  probe->looked_at = now;
  probe->cpu_time = cpu_time;
  return has_run;
}

/* Under an emulator such as qemu-user, /proc tells of the emulator's calls, by other numbers. */
static bool sees_another_call(SleepProbe *probe) {
  SystemCall call;
  return read_call(probe, &call) && call.number != SYS_pread64;
}

void sleep_probe_aim_here(SleepProbe *probe) {
  clockid_t cpu_clock;
  pthread_getcpuclockid(pthread_self(), &cpu_clock);
  probe->cpu_clock = cpu_clock;
  long thread = syscall(SYS_gettid);
  if (!probe->thread) {
    open_file(probe, thread);
    probe->is_emulated = sees_another_call(probe);
    if (probe->is_emulated) sleep_probe_close(probe);
  }
  probe->thread = thread;
}

bool sleep_probe_allows_signal(SleepProbe *probe, bool repeated) {
  long thread = probe->thread;
  if (!probe->is_emulated && thread != probe->opened_for) open_file(probe, thread);
  SystemCall call;
  if (!read_call(probe, &call)) return true;
  const uint64_t *arguments = call.arguments;
  switch (call.number) {
  case SYS_clock_nanosleep:
    if (arguments[1] & TIMER_ABSTIME) note(probe, &call);
    return true;
#ifdef SYS_poll
  case SYS_poll:
#endif
  case SYS_nanosleep:
  case SYS_futex:
    return true; /* the system keeps their deadline, for restart_syscall */

#ifdef SYS_select
  case SYS_select:
#endif
  case SYS_pselect6:
  case SYS_ppoll:
    return note(probe, &call); /* they write the time that is left into their argument */

#ifdef SYS_epoll_wait
  case SYS_epoll_wait:
#endif
  case SYS_epoll_pwait: /* the time-out starts over */
    return note(probe, &call) && ((int)arguments[3] < 0 || (!repeated && has_just_run(probe)));

  /* The system restarts the rest by itself, but a terminal's timer starts over. */
  case SYS_recvfrom:
    if (arguments[3] & MSG_WAITALL) return false;
    /* fall through */
  case SYS_read:
  case SYS_accept:
  case SYS_accept4:
    return !repeated && !has_time_out(arguments[0], SO_RCVTIMEO) && note(probe, &call);
  case SYS_write:
    return !repeated && !has_time_out(arguments[0], SO_SNDTIMEO) && note(probe, &call);
  case SYS_wait4:
  case SYS_waitid:
  case SYS_flock:
  case SYS_fcntl:
  case SYS_openat:
    return note(probe, &call);
  default:
    return false;
  }
}

/* Whether the thread stands at the call that was noted, `offset` bytes before its end. If so, gives
 * the call with its overwritten register. */
static bool is_at_noted_call(const SleepProbe *probe, const mcontext_t *machine, unsigned offset,
                             SystemCall *call) {
  uint64_t noted = probe->call;
  *call = call_in(machine);
  call->pc += offset;
  OVERWRITTEN(call) = (uint32_t)noted;
  return noted >> 32 == fingerprint(call);
}

static bool was_cut_short(const mcontext_t *machine) {
  return (long)RESULT(machine) == -EINTR && has_just_called(machine);
}

bool sleep_probe_was_asleep(const SleepProbe *probe, const void *context) {
  const mcontext_t *machine = &((const ucontext_t *)context)->uc_mcontext;
  SystemCall call;
  return was_cut_short(machine) || is_at_noted_call(probe, machine, 0, &call) ||
         is_at_noted_call(probe, machine, CALL_SIZE, &call);
}

void sleep_probe_resume_call(const SleepProbe *probe, void *context) {
  mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
  SystemCall call;
  bool noted = CAN_REPEAT && is_at_noted_call(probe, machine, 0, &call);
  long result = (long)RESULT(machine);
  if (noted && result == -EINTR) {
    RESULT(machine) = OVERWRITTEN(&call);
    PC(machine) -= CALL_SIZE;
  } else if (noted && call.number == SYS_write && result > 0 && result < (long)call.arguments[2]) {
    long rest = syscall(SYS_write, call.arguments[0], call.arguments[1] + result,
                        call.arguments[2] - result);
    RESULT(machine) = result + (rest > 0 ? rest : 0);
  } else if (was_cut_short(machine)) {
    /* restart_syscall gives EINTR for a call that it cannot resume, and once any handler has
     * returned. So a second SIGURG has to wait. An emulator may lack the call. */
    sigset_t mask = ((ucontext_t *)context)->uc_sigmask;
    sigaddset(&mask, SIGURG);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    result = syscall(SYS_restart_syscall);
    if (result >= 0 || errno != ENOSYS) RESULT(machine) = result < 0 ? -errno : result;
  }
}

void sleep_probe_close(SleepProbe *probe) {
  if (probe->fd >= 0) close(probe->fd);
  probe->fd = -1;
}

#else

#pragma GCC diagnostic ignored "-Wunused-parameter"

void sleep_probe_aim_here(SleepProbe *probe) {}
bool sleep_probe_allows_signal(SleepProbe *probe, bool repeated) { return true; }
bool sleep_probe_was_asleep(const SleepProbe *probe, const void *context) { return false; }
void sleep_probe_resume_call(const SleepProbe *probe, void *context) {}
void sleep_probe_close(SleepProbe *probe) {}

#endif
