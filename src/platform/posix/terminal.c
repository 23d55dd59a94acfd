#include "platform/terminal.h"

#if !IS_WINDOWS

#include "platform/library.h"
#include "platform/posix/chained_handler.h"
#include "platform/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

int terminal_test_file(FILE *file, bool *is_terminal) {
  *is_terminal = isatty(fileno(file));
  return 0;
}

int terminal_size(int *columns, int *rows) {
  static const int descriptors[] = {STDOUT_FILENO, STDERR_FILENO, STDIN_FILENO};
  for (size_t i = 0; i < COUNT_OF(descriptors); i++) {
    struct winsize size;
    if (ioctl(descriptors[i], TIOCGWINSZ, &size) != 0 || !size.ws_col || !size.ws_row) continue;
    *columns = size.ws_col;
    *rows = size.ws_row;
    return 0;
  }
  return ENOTTY;
}

/* The mode */

/* Signal handlers use this too, so a spin lock guards it, which is held with signals blocked. */
static struct {
  atomic_bool locked;
  _Atomic pid_t process; /* that wants raw mode, or 0. The child of a fork leaves the mode alone */
  int fd;
  struct termios earlier, raw;
} mode;

static void lock_mode(sigset_t *mask) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, mask);
  while (atomic_exchange(&mode.locked, true)) sched_yield();
}

static void unlock_mode(const sigset_t *mask) {
  mode.locked = false;
  pthread_sigmask(SIG_SETMASK, mask, NULL);
}

static bool is_raw_wanted(void) { return mode.process == getpid(); }

static bool is_in_background(int fd) {
  pid_t foreground = tcgetpgrp(fd);
  return foreground > 0 && foreground != getpgrp();
}

/* The system stops a background job that drains its terminal, with SIGTTOU. No lock is held, so
 * that a signal can still end the job. */
static void wait_for_foreground(int fd) {
  while (is_in_background(fd) && tcdrain(fd) != 0 && errno == EINTR) continue;
}

static bool is_still_raw(void) {
  struct termios now;
  return tcgetattr(mode.fd, &now) == 0 && now.c_iflag == mode.raw.c_iflag &&
         now.c_lflag == mode.raw.c_lflag;
}

/* A shell that has taken the terminal back may have set a mode of its own, which must stay. */
static void restore_mode(void) {
  if (is_raw_wanted() && (!is_in_background(mode.fd) || is_still_raw()))
    tcsetattr(mode.fd, TCSANOW, &mode.earlier);
}

/* A job that is continued in the background runs on. To stop it again would hold up the signal that
 * a shell's `kill` sends with SIGCONT. */
static void resume_raw(void) {
  if (is_raw_wanted() && !is_in_background(mode.fd)) tcsetattr(mode.fd, TCSANOW, &mode.raw);
}

static int begin_raw(int fd) {
  if (is_in_background(fd)) return EIO;
  if (tcgetattr(fd, &mode.earlier) != 0) return errno;
  mode.raw = mode.earlier;
  mode.raw.c_iflag &= ~(tcflag_t)(ICRNL | IGNCR | INLCR | ISTRIP | IXON);
  mode.raw.c_lflag &= ~(tcflag_t)(ECHO | ECHONL | ICANON | IEXTEN);
  mode.raw.c_cc[VMIN] = 1;
  mode.raw.c_cc[VTIME] = 0;
  mode.fd = fd;
  mode.process = getpid();
  if (tcsetattr(fd, TCSANOW, &mode.raw) == 0) return 0;
  mode.process = 0;
  return errno;
}

static void end_raw(void) {
  sigset_t mask;
  lock_mode(&mask);
  restore_mode();
  mode.process = 0;
  unlock_mode(&mask);
}

/* Signals. Only a default action is replaced: a signal that the program handles ends nothing. */

static const int guarded[] = {SIGHUP,  SIGINT,  SIGQUIT,   SIGILL,  SIGTRAP, SIGABRT, SIGBUS,
                              SIGFPE,  SIGUSR1, SIGSEGV,   SIGUSR2, SIGPIPE, SIGALRM, SIGTERM,
                              SIGXCPU, SIGXFSZ, SIGVTALRM, SIGPROF, SIGSYS,  SIGTSTP, SIGCONT};

static const struct sigaction default_action = {.sa_handler = SIG_DFL};

/* Returns once a stopped process goes on, or if the system discards the signal. After a fault the
 * default action stays, or the instruction would fail again for ever. */
static void take_default_action(int number) {
  struct sigaction replaced;
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  sigaction(number, &default_action, &replaced);
  raise(number);
  pthread_sigmask(SIG_UNBLOCK, &only, NULL);
  pthread_sigmask(SIG_BLOCK, &only, NULL);
  if (signal_can_be_watched(number)) sigaction(number, &replaced, NULL);
}

static void on_signal(int number) {
  int saved_errno = errno;
  sigset_t mask;
  lock_mode(&mask);
  if (number != SIGCONT) {
    restore_mode();
    take_default_action(number);
  }
  resume_raw();
  unlock_mode(&mask);
  errno = saved_errno;
}

static const struct sigaction guard_action = {.sa_handler = on_signal,
                                              .sa_flags = SA_RESTART | SA_ONSTACK};

static void on_interrupt(int number, siginfo_t *info, void *context);

static ChainedHandler interrupt = {.number = SIGINT, .handler = on_interrupt};

/* The handler of `lua` sets the default action, so that a second Ctrl-C is fatal. */
static void on_interrupt(int number, siginfo_t *info, void *context) {
  int saved_errno = errno;
  chained_handler_pass_on(&interrupt, info, context);
  struct sigaction now;
  if (is_raw_wanted() && sigaction(number, NULL, &now) == 0 && now.sa_handler == SIG_DFL)
    sigaction(number, &guard_action, NULL);
  errno = saved_errno;
}

static void replace_actions(const struct sigaction *from, const struct sigaction *to) {
  for (size_t i = 0; i < COUNT_OF(guarded); i++) {
    struct sigaction now;
    signal_swap_action(guarded[i], NULL, &now);
    if (now.sa_handler == from->sa_handler) signal_swap_action(guarded[i], to, NULL);
  }
}

static void guard_signals(void) {
  chained_handler_retain(&interrupt);
  replace_actions(&default_action, &guard_action);
}

static void unguard_signals(void) {
  replace_actions(&guard_action, &default_action);
  chained_handler_release(&interrupt);
}

/* Retaining raw mode. The library's lock guards these. */

static int retain_count;
static bool is_registered;

static void after_fork(void) {
  mode.locked = false;
  mode.process = 0;
  if (!retain_count) return;
  retain_count = 0;
  unguard_signals();
  close(mode.fd);
}

/* The descriptor is a copy, as the program may close or replace its standard input. */
static int retain_first(void) {
  if (!is_registered)
    is_registered = library_at_exit(end_raw) && pthread_atfork(NULL, NULL, after_fork) == 0;
  if (!is_registered) return ENOMEM;
  int fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
  if (fd < 0) return errno;
  guard_signals();
  sigset_t mask;
  lock_mode(&mask);
  int error = begin_raw(fd);
  unlock_mode(&mask);
  if (!error) return 0;
  unguard_signals();
  close(fd);
  return error;
}

int terminal_retain_raw(void) {
  if (!isatty(STDIN_FILENO)) return ENOTTY;
  wait_for_foreground(STDIN_FILENO);
  library_lock();
  int error = retain_count ? 0 : retain_first();
  if (!error) retain_count++;
  library_unlock();
  return error;
}

void terminal_release_raw(void) {
  library_lock();
  if (--retain_count == 0) {
    end_raw();
    unguard_signals();
    close(mode.fd);
  }
  library_unlock();
}

#endif
