/*
 * A library to preload, which gives some of Linux's calls the ways of macOS's.
 */
#define _DEFAULT_SOURCE
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* _GNU_SOURCE would define it too, but would change the type of connect. */
#ifndef RTLD_NEXT
#define RTLD_NEXT ((void *)-1L)
#endif

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static int fail(int error) {
  errno = error;
  return -1;
}

/* glibc declares the entries as only written to. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

/* It refuses long lists and terminals. */
int poll(struct pollfd *entries, nfds_t count, int timeout) {
  if (count > 10240) return fail(EINVAL);
  int refused = 0;
  for (nfds_t i = 0; i < count; i++) {
    entries[i].revents = isatty(entries[i].fd) ? POLLNVAL : 0;
    refused += entries[i].revents != 0;
  }
  return refused ? refused : REAL(poll)(entries, count, timeout);
}

/* A full backlog refuses the connection. */
int connect(int fd, const struct sockaddr *address, socklen_t size) {
  int result = REAL(connect)(fd, address, size);
  return result < 0 && errno == EAGAIN ? fail(ECONNREFUSED) : result;
}

/* With ZOMBIE_GROUPS set, each group is one whose last member has just ended. */
int kill(pid_t pid, int number) {
  return pid < -1 && getenv("ZOMBIE_GROUPS") ? fail(EPERM) : REAL(kill)(pid, number);
}

/* After the start, it looks for the program from the parent's directory. */
int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const arguments[],
                 char *const environment[]) {
  int error = REAL(posix_spawnp)(pid, name, actions, attributes, arguments, environment);
  return !error && strchr(name, '/') && access(name, F_OK) != 0 ? ENOENT : error;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
