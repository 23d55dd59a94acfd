#include "platform/spawn.h"

#if !IS_WINDOWS

#include "platform/descriptor.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#if HAS_LINUX
#include <sys/syscall.h>
#endif

#if defined(__FreeBSD__) || defined(__NetBSD__)
#include <sys/param.h>
#include <sys/sysctl.h>
#endif

#ifdef __FreeBSD__
#include <sys/user.h>
#elif defined(__NetBSD__)
#include <sys/proc.h>
#endif

#ifdef __APPLE__
#include <crt_externs.h>
#define environ (*_NSGetEnviron()) /* a loadable module cannot link to the variable */
#elif !defined(__linux__)
extern char **environ;
#endif

typedef posix_spawn_file_actions_t Actions;

char **spawn_environment(void) { return environ; }

/* Lua's own io.open makes descriptors that would be inherited. */
static int close_the_rest(Actions *actions) {
#if defined(__FreeBSD__) ||                                                                        \
    (HAS_LINUX && defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 34))
  return posix_spawn_file_actions_addclosefrom_np(actions, 3);
#elif defined(__APPLE__) /* CLOSE_BY_DEFAULT closes all that no action names */
  int error = 0;
  for (int fd = 0; !error && fd < 3; fd++)
    if (fcntl(fd, F_GETFD) == 0) error = posix_spawn_file_actions_addinherit_np(actions, fd);
  return error;
#elif defined(__NetBSD__) || defined(__OpenBSD__) /* their /dev/fd has a fixed list of entries */
  int error = 0;
  for (int fd = 3, end = getdtablesize(); !error && fd < end; fd++)
    if (fcntl(fd, F_GETFD) == 0) error = posix_spawn_file_actions_addclose(actions, fd);
  return error;
#else
  DIR *directory = opendir("/dev/fd");
  if (!directory) return errno;
  int error = 0;
  for (const struct dirent *entry; !error && (entry = readdir(directory));) {
    int fd = (int)strtol(entry->d_name, NULL, 10);
    if (fd > 2 && fcntl(fd, F_GETFD) == 0) error = posix_spawn_file_actions_addclose(actions, fd);
  }
  closedir(directory);
  return error;
#endif
}

static int change_directory(Actions *actions, const char *path) {
#if defined(__OpenBSD__) || defined(__DragonFly__)
  (void)actions, (void)path;
  return ENOSYS;
#elif defined(__NetBSD__)
  return posix_spawn_file_actions_addchdir(actions, path);
#else
  return posix_spawn_file_actions_addchdir_np(actions, path);
#endif
}

/* A pipe that got the number of a closed standard descriptor would be overwritten in the child. */
static int open_pipe(int standard, int *ours, int *theirs) {
  int fds[2], error = pipe_open(fds);
  if (error) return error;
  *ours = fds[standard == 0];
  *theirs = fds[standard != 0];
  descriptor_unblock(*ours);
  if (*theirs > 2) return 0;
  int low = *theirs;
  *theirs = fcntl(low, F_DUPFD_CLOEXEC, 3);
  error = *theirs < 0 ? errno : 0;
  close(low);
  return error;
}

bool spawn_can_use(int fd, int standard) {
  return (fcntl(fd, F_GETFL) & O_ACCMODE) != (standard == 0 ? O_WRONLY : O_RDONLY);
}

void spawn_set_blocking(int fd, bool blocking) {
#ifdef F_SETNOSIGPIPE
  fcntl(fd, F_SETNOSIGPIPE, !blocking);
#endif
  int flags = fcntl(fd, F_GETFL);
  fcntl(fd, F_SETFL, blocking ? flags & ~O_NONBLOCK : flags | O_NONBLOCK);
}

/* A standard descriptor is copied first, as the child may have replaced it by the time it is used.
 */
static int wire_given(Actions *actions, int standard, int fd, int *copy) {
  if (fd <= 2) fd = *copy = fcntl(fd, F_DUPFD_CLOEXEC, 3);
  return fd < 0 ? errno : posix_spawn_file_actions_adddup2(actions, fd, standard);
}

static int wire(Actions *actions, const Command *command, int standard, int *ours, int *theirs) {
  Wiring wiring = command->wiring[standard];
  if (wiring == WIRE_GIVEN) return wire_given(actions, standard, command->given[standard], theirs);
  if (wiring == WIRE_INHERIT) return 0;
  if (wiring == WIRE_STDOUT) return posix_spawn_file_actions_adddup2(actions, 1, standard);
  if (wiring == WIRE_NULL)
    return posix_spawn_file_actions_addopen(actions, standard, "/dev/null", O_RDWR, 0);
  int error = open_pipe(standard, ours, theirs);
  return error ? error : posix_spawn_file_actions_adddup2(actions, *theirs, standard);
}

static int start_with_shell(const Command *command, char *script, const Actions *actions,
                            const posix_spawnattr_t *attributes, pid_t *child) {
  size_t count = 1;
  while (command->arguments[count]) count++;
  char **words = (char **)calloc(count + 3, sizeof *words);
  if (!words) return ENOMEM;
  words[0] = (char *)"/bin/sh";
  words[1] = (char *)"--";
  words[2] = script;
  for (size_t i = 1; i < count; i++) words[i + 2] = command->arguments[i];
  int error = posix_spawn(child, words[0], actions, attributes, words, command->environment);
  free((void *)words);
  return error;
}

/* As execvp does, this gives a file of no known format to the shell. */
static int start_file(const Command *command, char *file, const Actions *actions,
                      const posix_spawnattr_t *attributes, pid_t *child) {
  int error =
      posix_spawn(child, file, actions, attributes, command->arguments, command->environment);
  return error == ENOEXEC ? start_with_shell(command, file, actions, attributes, child) : error;
}

/* A relative path starts from the child's directory, so only the child can tell. */
static bool is_missing(const char *file) {
  return file[0] == '/' && access(file, F_OK) != 0 && errno != EACCES && errno != ENAMETOOLONG;
}

/* Not posix_spawnp, which runs no script without #!. On macOS it also looks for a relative path in
 * the parent's directory, and reports ENOENT for a program that it has started. */
static int search_and_start(const Command *command, const Actions *actions,
                            const posix_spawnattr_t *attributes, pid_t *child) {
  char *name = command->arguments[0], file[PATH_MAX];
  if (!*name || strchr(name, '/')) return start_file(command, name, actions, attributes, child);
  const char *rest = getenv("PATH");
  if (!rest) rest = "/usr/local/bin:/bin:/usr/bin";
  int failure = ENOENT;
  do {
    int length = (int)strcspn(rest, ":");
    int size = snprintf(file, sizeof file, "%.*s%s/%s", length, rest, length ? "" : ".", name);
    rest += length;
    if (size >= (int)sizeof file || is_missing(file)) continue;
    int error = start_file(command, file, actions, attributes, child);
    if (error != ENOENT && error != ENOTDIR && error != EACCES) return error;
    if (failure != EACCES) failure = error;
  } while (*rest++);
  return failure;
}

#ifdef __APPLE__
#define CLOSE_BY_DEFAULT POSIX_SPAWN_CLOEXEC_DEFAULT
#else
#define CLOSE_BY_DEFAULT 0
#endif

#ifdef POSIX_SPAWN_SETSID
#define NEW_SESSION POSIX_SPAWN_SETSID
#else
#define NEW_SESSION 0
#endif

/* A new session is a new group as well, and to ask for both fails. */
static int start(const Command *command, const Actions *actions, int *pid) {
  int grouping = command->own_session ? NEW_SESSION
                 : command->own_group ? POSIX_SPAWN_SETPGROUP
                                      : 0;
  if (command->own_session && !grouping) return ENOSYS;
  posix_spawnattr_t attributes;
  int error = posix_spawnattr_init(&attributes);
  if (error) return error;
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE); /* servers ignore it, and the programs that they run need it */
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, (short)(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                                CLOSE_BY_DEFAULT | grouping));
  pid_t child = 0;
  error = search_and_start(command, actions, &attributes, &child);
  posix_spawnattr_destroy(&attributes);
  *pid = child;
  return error;
}

int spawn_child(const Command *command, int *pid, int pipes[3]) {
  int theirs[3] = {-1, -1, -1};
  pipes[0] = pipes[1] = pipes[2] = -1;
  Actions actions;
  int error = posix_spawn_file_actions_init(&actions);
  if (error) return error;
  for (int i = 0; i < 3 && !error; i++) error = wire(&actions, command, i, &pipes[i], &theirs[i]);
  if (!error && command->directory) error = change_directory(&actions, command->directory);
  if (!error) error = close_the_rest(&actions);
  if (!error) error = start(command, &actions, pid);
  posix_spawn_file_actions_destroy(&actions);
  for (int i = 0; i < 3; i++) {
    if (theirs[i] >= 0) close(theirs[i]);
    if (error && pipes[i] >= 0) close(pipes[i]);
  }
  return error;
}

int spawn_exit_descriptor(int pid) {
#if HAS_LINUX && defined(SYS_pidfd_open)
  return (int)syscall(SYS_pidfd_open, pid, 0);
#else
  (void)pid;
  return -1;
#endif
}

int spawn_peek_exit(int pid, Exit *exit) {
  siginfo_t info = {0};
  if (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return errno;
  bool killed = info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED;
  if (!info.si_pid || (!killed && info.si_code != CLD_EXITED)) return EAGAIN;
  *exit = killed ? (Exit){.signal = info.si_status} : (Exit){.code = info.si_status};
  return 0;
}

void spawn_reap(int pid) { waitpid(pid, NULL, WNOHANG); }

/* macOS gives EPERM for a group of zombies, but not for one of them alone. */
int spawn_signal(int pid, bool whole_group, int signal) {
  if (kill(whole_group ? -pid : pid, signal) == 0) return 0;
  if (errno != EPERM || !whole_group) return errno;
  return kill(pid, 0) != 0 && errno == EPERM ? EPERM : ESRCH;
}

#if defined(__FreeBSD__) || defined(__NetBSD__)

/* A group with more members than this is taken to be alive. */
#define MAX_ZOMBIES 32

static bool lists_only_zombies(int group) {
#ifdef __FreeBSD__
#define IS_ZOMBIE(member) ((member).ki_stat == SZOMB)
  struct kinfo_proc members[MAX_ZOMBIES];
  int query[] = {CTL_KERN, KERN_PROC, KERN_PROC_PGRP, group};
#else
#define IS_ZOMBIE(member) ((member).p_realstat == SZOMB)
  struct kinfo_proc2 members[MAX_ZOMBIES];
  int query[] = {CTL_KERN, KERN_PROC2, KERN_PROC_PGRP, group, sizeof *members, MAX_ZOMBIES};
#endif
  size_t size = sizeof members;
  if (sysctl(query, COUNT_OF(query), members, &size, NULL, 0) != 0 || size >= sizeof members)
    return false;
  for (size_t i = 0; i < size / sizeof *members; i++)
    if (!IS_ZOMBIE(members[i])) return false;
  return true;
}

#else

/* A process whose first thread has ended shows as a zombie, while its other threads run. */
static bool is_zombie(int pid) {
  char text[4096];
  snprintf(text, sizeof text, "/proc/%d/status", pid);
  int fd = open(text, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  ssize_t length = read(fd, text, sizeof text - 1);
  close(fd);
  text[length > 0 ? length : 0] = '\0';
  return strstr(text, "\nState:\tZ") && strstr(text, "\nThreads:\t1\n");
}

/* False where there is no /proc like Linux's. */
static bool lists_only_zombies(int group) {
  DIR *directory = opendir("/proc");
  if (!directory) return false;
  bool ended = false;
  for (const struct dirent *entry; (entry = readdir(directory));) {
    int pid = (int)strtol(entry->d_name, NULL, 10);
    if (pid <= 0 || getpgid(pid) != group) continue;
    ended = is_zombie(pid);
    if (!ended) break;
  }
  closedir(directory);
  return ended;
}

#endif

/* Some systems refuse to signal a group of zombies. One search can miss a member that is born
 * meanwhile with a lower id than its parent's, so there are two. */
bool spawn_group_has_ended(int group) {
  if (kill(-group, 0) != 0) return true;
  for (int search = 0; search < 2; search++)
    if (!lists_only_zombies(group)) return false;
  return true;
}

#endif
