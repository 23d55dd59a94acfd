/*
 * A library to preload. Before any accept reaches the system, one fails with each of the
 * errors that ACCEPT_ERRORS names, such as "EINTR EPROTO", and prints that name.
 */
#define _GNU_SOURCE

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* clang-format off */
#define NAMED(name) {#name, name}

static const struct {
  const char *name;
  int number;
} errors[] = {
  NAMED(EINTR), NAMED(ECONNABORTED), NAMED(ENETDOWN), NAMED(EPROTO), NAMED(ENOPROTOOPT),
  NAMED(EHOSTDOWN), NAMED(ENONET), NAMED(EHOSTUNREACH), NAMED(EOPNOTSUPP), NAMED(ENETUNREACH),
  NAMED(EMFILE),
};
/* clang-format on */

int accept4(int listener, void *address, void *size, int flags) {
  static size_t next;
  const char *wanted = getenv("ACCEPT_ERRORS");
  for (; wanted && next < sizeof errors / sizeof *errors; next++) {
    if (!strstr(wanted, errors[next].name)) continue;
    puts(errors[next].name);
    errno = errors[next++].number;
    return -1;
  }
  return (int)syscall(SYS_accept4, listener, address, size, flags);
}

int accept(int listener, void *address, void *size) { return accept4(listener, address, size, 0); }
