/*
 * The module `sys`: the OS calls that specs need and Lua lacks.
 *
 * Descriptors, processes and threads are integers, signals are names such as "INT", and times are
 * milliseconds. A call that fails raises. Facts about threads come from Linux's /proc.
 */
#define _GNU_SOURCE

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <lauxlib.h>
#include <lua.h>

static long checked(lua_State *L, long result, const char *call) {
  if (result < 0) luaL_error(L, "%s: %s", call, strerror(errno));
  return result;
}

static int check_int(lua_State *L, int arg) { return (int)luaL_checkinteger(L, arg); }

static int push_integer(lua_State *L, lua_Integer value) {
  lua_pushinteger(L, value);
  return 1;
}

/* heap_bytes() is what malloc has handed out and not got back, or nil if it does not tell. */
static int sys_heap_bytes(lua_State *L) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  size_t __sanitizer_get_current_allocated_bytes(void);
  return push_integer(L, (lua_Integer)__sanitizer_get_current_allocated_bytes());
#elif defined(__GLIBC__)
  struct mallinfo2 usage = mallinfo2();
  return push_integer(L, (lua_Integer)usage.uordblks + (lua_Integer)usage.hblkhd);
#else
  lua_pushnil(L);
  return 1;
#endif
}

/* Time */

/* Sleeps for the whole of `ms`, and returns how often a signal interrupted it. */
static int sleep_through(double ms) {
  long long ns = (long long)(ms * 1e6);
  struct timespec left = {.tv_sec = ns / 1000000000, .tv_nsec = ns % 1000000000};
  int interruptions = 0;
  while (nanosleep(&left, &left) < 0 && errno == EINTR) interruptions++;
  return interruptions;
}

/* sleep(ms) stays inside C, and returns the number of EINTRs. */
static int sys_sleep(lua_State *L) {
  return push_integer(L, sleep_through(luaL_checknumber(L, 1)));
}

static int sleep_until_deadline(int ms) {
  struct timespec end;
  clock_gettime(CLOCK_MONOTONIC, &end);
  end.tv_nsec += ms * 1000000L;
  end.tv_sec += end.tv_nsec / 1000000000;
  end.tv_nsec %= 1000000000;
  return clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL);
}

static int sleep_in_epoll(int ms) {
  int fd = epoll_create1(EPOLL_CLOEXEC);
  int result = epoll_wait(fd, &(struct epoll_event){0}, 1, ms);
  close(fd);
  return result;
}

/* sleep_in(call, ms) makes one system call, of less than a second, and returns whether that worked.
 */
static int sys_sleep_in(lua_State *L) {
  static const char *const calls[] = {"nanosleep", "poll", "select", "deadline", "epoll", NULL};
  int call = luaL_checkoption(L, 1, NULL, calls), ms = check_int(L, 2);
  int result = call == 0   ? nanosleep(&(struct timespec){.tv_nsec = ms * 1000000L}, NULL)
               : call == 1 ? poll(NULL, 0, ms)
               : call == 2 ? select(0, NULL, NULL, NULL, &(struct timeval){.tv_usec = ms * 1000L})
               : call == 3 ? sleep_until_deadline(ms)
                           : sleep_in_epoll(ms);
  lua_pushboolean(L, result == 0);
  return 1;
}

/* now() is a monotonic clock that does not call evloop. */
static int sys_now(lua_State *L) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  lua_pushnumber(L, (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6);
  return 1;
}

/* Descriptors */

static int push_nonblocking_pair(lua_State *L, const int pair[2]) {
  for (int i = 0; i < 2; i++) {
    checked(L, fcntl(pair[i], F_SETFL, O_NONBLOCK), "fcntl");
    lua_pushinteger(L, pair[i]);
  }
  return 2;
}

/* pipe() returns the read end and the write end, both non-blocking. */
static int sys_pipe(lua_State *L) {
  int pair[2];
  checked(L, pipe(pair), "pipe");
  return push_nonblocking_pair(L, pair);
}

static int sys_socketpair(lua_State *L) {
  int pair[2];
  checked(L, socketpair(AF_UNIX, SOCK_STREAM, 0, pair), "socketpair");
  return push_nonblocking_pair(L, pair);
}

/* terminal() returns the master and the slave of a new pseudo-terminal. Both block. */
static int sys_terminal(lua_State *L) {
  int master = (int)checked(L, posix_openpt(O_RDWR | O_NOCTTY), "posix_openpt");
  checked(L, grantpt(master), "grantpt");
  checked(L, unlockpt(master), "unlockpt");
  lua_pushinteger(L, master);
  lua_pushinteger(L, checked(L, open(ptsname(master), O_RDWR | O_NOCTTY), "open"));
  return 2;
}

/* read(fd) returns some bytes, "" at the end of input, or nil if it would block. */
static int sys_read(lua_State *L) {
  char bytes[16384];
  ssize_t count = read(check_int(L, 1), bytes, sizeof bytes);
  if (count < 0 && errno == EAGAIN)
    lua_pushnil(L);
  else
    lua_pushlstring(L, bytes, (size_t)checked(L, count, "read"));
  return 1;
}

/* write(fd, bytes) returns how many were written, or nil if it would block. */
static int sys_write(lua_State *L) {
  size_t size;
  const char *bytes = luaL_checklstring(L, 2, &size);
  ssize_t count = write(check_int(L, 1), bytes, size);
  if (count < 0 && errno == EAGAIN)
    lua_pushnil(L);
  else
    lua_pushinteger(L, checked(L, count, "write"));
  return 1;
}

static int sys_close(lua_State *L) {
  checked(L, close(check_int(L, 1)), "close");
  return 0;
}

static int sys_chdir(lua_State *L) {
  checked(L, chdir(luaL_checkstring(L, 1)), "chdir");
  return 0;
}

static int sys_setenv(lua_State *L) {
  checked(L, setenv(luaL_checkstring(L, 1), luaL_checkstring(L, 2), 1), "setenv");
  return 0;
}

/* dup(fd[, lowest]) */
static int sys_dup(lua_State *L) {
  int lowest = (int)luaL_optinteger(L, 2, 0);
  return push_integer(L, checked(L, fcntl(check_int(L, 1), F_DUPFD, lowest), "dup"));
}

static int sys_dup2(lua_State *L) {
  return push_integer(L, checked(L, dup2(check_int(L, 1), check_int(L, 2)), "dup2"));
}

/* allow_descriptors(count) raises the soft limit, and returns whether the hard one permits that. */
static int sys_allow_descriptors(lua_State *L) {
  rlim_t count = (rlim_t)check_int(L, 1);
  struct rlimit limit;
  checked(L, getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  if (limit.rlim_cur < count) limit.rlim_cur = count;
  lua_pushboolean(L, setrlimit(RLIMIT_NOFILE, &limit) == 0);
  return 1;
}

static int count_entries(lua_State *L, const char *path) {
  DIR *folder = opendir(path);
  if (!folder) return luaL_error(L, "%s: %s", path, strerror(errno));
  int count = 0;
  for (struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
  closedir(folder);
  return count;
}

/* The descriptor that reads the folder is left out. */
static int sys_descriptor_count(lua_State *L) {
  return push_integer(L, count_entries(L, "/proc/self/fd") - 1);
}

/* Threads */

static int sys_thread_id(lua_State *L) { return push_integer(L, syscall(SYS_gettid)); }

/* end_thread() ends the calling thread, as a careless C library might. */
static int sys_end_thread(lua_State *L) {
  (void)L;
  pthread_exit(NULL);
}

static int sys_thread_count(lua_State *L) {
  return push_integer(L, count_entries(L, "/proc/self/task"));
}

static int sys_thread_exists(lua_State *L) {
  const char *path = lua_pushfstring(L, "/proc/self/task/%d", check_int(L, 1));
  lua_pushboolean(L, access(path, F_OK) == 0);
  return 1;
}

/* context_switches(thread) is how often that thread has gone to sleep. */
static int sys_context_switches(lua_State *L) {
  const char *path = lua_pushfstring(L, "/proc/self/task/%d/status", check_int(L, 1));
  FILE *status = fopen(path, "r");
  if (!status) return luaL_error(L, "%s: %s", path, strerror(errno));
  long count = -1;
  for (char line[256]; count < 0 && fgets(line, sizeof line, status);)
    sscanf(line, "voluntary_ctxt_switches: %ld", &count);
  fclose(status);
  return count < 0 ? luaL_error(L, "%s: no count of switches", path) : push_integer(L, count);
}

/* Processes */

/* A sanitizer's allocator does not survive a fork while another thread is inside it, as one
 * that is starting is. So this waits, for up to a second, until the others sleep. */
static void let_threads_settle(void) {
#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
  for (int running = 2, tries = 0; running > 1 && tries < 1000; tries++) {
    sleep_through(1);
    glob_t found;
    if (glob("/proc/self/task/*/stat", 0, NULL, &found) != 0) return;
    running = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
      FILE *file = fopen(found.gl_pathv[i], "r");
      char state = 'S';
      if (file && fscanf(file, "%*d %*s %c", &state) == 1) running += state != 'S';
      if (file) fclose(file);
    }
    globfree(&found);
  }
#endif
}

static int sys_fork(lua_State *L) {
  let_threads_settle();
  fflush(NULL);
  return push_integer(L, checked(L, fork(), "fork"));
}

/* waitpid(pid) returns "exit" or "signal" and a number, as os.execute does. */
static int sys_waitpid(lua_State *L) {
  int status;
  checked(L, TEMP_FAILURE_RETRY(waitpid(check_int(L, 1), &status, 0)), "waitpid");
  lua_pushstring(L, WIFEXITED(status) ? "exit" : "signal");
  lua_pushinteger(L, WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
  return 2;
}

/* alarm(seconds) bounds the life of a forked child. */
static int sys_alarm(lua_State *L) {
  alarm((unsigned)check_int(L, 1));
  return 0;
}

/* Signals */

static int check_signal(lua_State *L, int arg) {
  static const char *const names[] = {"INT", "URG", "USR1", "USR2", "HUP", NULL};
  static const int numbers[] = {SIGINT, SIGURG, SIGUSR1, SIGUSR2, SIGHUP};
  return numbers[luaL_checkoption(L, arg, NULL, names)];
}

/* raise(signal) sends it to the calling thread. */
static int sys_raise(lua_State *L) {
  raise(check_signal(L, 1));
  return 0;
}

/*
 * signal_later(ms, signal[, thread]) has a child process signal this one, or one of its threads.
 * It returns the child, to be passed to waitpid.
 */
static int sys_signal_later(lua_State *L) {
  double ms = luaL_checknumber(L, 1);
  int number = check_signal(L, 2);
  pid_t thread = (pid_t)luaL_optinteger(L, 3, 0);
  pid_t parent = getpid();
  pid_t child = (pid_t)checked(L, fork(), "fork");
  if (child > 0) return push_integer(L, child);
  sleep_through(ms);
  if (getppid() != parent) _exit(1);
  _exit((thread ? syscall(SYS_tgkill, parent, thread, number) : kill(parent, number)) != 0);
}

static atomic_int signals_counted;

static void count_plainly(int number) {
  (void)number;
  signals_counted++;
}

static void count_with_info(int number, siginfo_t *info, void *context) {
  if (info && context && info->si_signo == number) signals_counted++;
}

static struct sigaction replaced;

static void count_and_chain(int number) {
  signals_counted++;
  if (replaced.sa_handler != SIG_DFL && replaced.sa_handler != SIG_IGN) replaced.sa_handler(number);
}

/* handle_signal(signal, how): "plain" and "siginfo" are the two kinds of handler, and both count.
 * "chain" counts too, and then calls the plain handler that it has replaced. */
static int sys_handle_signal(lua_State *L) {
  enum { IGNORE, PLAIN, SIGINFO, CHAIN };
  static const char *const kinds[] = {"ignore", "plain", "siginfo", "chain", NULL};
  int kind = luaL_checkoption(L, 2, NULL, kinds);
  struct sigaction action = {.sa_flags = kind == SIGINFO ? SA_SIGINFO : 0};
  sigemptyset(&action.sa_mask);
  if (kind == SIGINFO)
    action.sa_sigaction = count_with_info;
  else if (kind == CHAIN)
    action.sa_handler = count_and_chain;
  else
    action.sa_handler = kind == PLAIN ? count_plainly : SIG_IGN;
  checked(L, sigaction(check_signal(L, 1), &action, &replaced), "sigaction");
  return 0;
}

static int sys_signals_counted(lua_State *L) { return push_integer(L, signals_counted); }

enum { LAST_STANDARD_SIGNAL = 31 };

/* dispositions() is a table of each signal's handler, good only for comparing with another. */
static int sys_dispositions(lua_State *L) {
  lua_newtable(L);
  for (int number = 1; number <= LAST_STANDARD_SIGNAL; number++) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) < 0) continue;
    lua_pushinteger(L, (lua_Integer)(size_t)action.sa_handler);
    lua_rawseti(L, -2, number);
  }
  return 1;
}

/* blocked_signals() lists the numbers in the calling thread's mask. */
static int sys_blocked_signals(lua_State *L) {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, NULL, &mask);
  lua_newtable(L);
  for (int number = 1, count = 0; number <= LAST_STANDARD_SIGNAL; number++) {
    if (!sigismember(&mask, number)) continue;
    lua_pushinteger(L, number);
    lua_rawseti(L, -2, ++count);
  }
  return 1;
}

int luaopen_sys(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"heap_bytes", sys_heap_bytes},
      {"sleep", sys_sleep},
      {"sleep_in", sys_sleep_in},
      {"now", sys_now},
      {"pipe", sys_pipe},
      {"socketpair", sys_socketpair},
      {"terminal", sys_terminal},
      {"read", sys_read},
      {"write", sys_write},
      {"close", sys_close},
      {"chdir", sys_chdir},
      {"setenv", sys_setenv},
      {"dup", sys_dup},
      {"dup2", sys_dup2},
      {"allow_descriptors", sys_allow_descriptors},
      {"descriptor_count", sys_descriptor_count},
      {"thread_id", sys_thread_id},
      {"end_thread", sys_end_thread},
      {"thread_count", sys_thread_count},
      {"thread_exists", sys_thread_exists},
      {"context_switches", sys_context_switches},
      {"fork", sys_fork},
      {"waitpid", sys_waitpid},
      {"alarm", sys_alarm},
      {"raise", sys_raise},
      {"signal_later", sys_signal_later},
      {"handle_signal", sys_handle_signal},
      {"signals_counted", sys_signals_counted},
      {"dispositions", sys_dispositions},
      {"blocked_signals", sys_blocked_signals},
      {NULL, NULL},
  };
  luaL_newlib(L, functions);
  return 1;
}
