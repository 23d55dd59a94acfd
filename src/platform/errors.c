#include "platform/errors.h"

#include "platform/descriptor.h"

#include <stdarg.h>
#include <string.h>

/* clang-format off */
#define NAMED(error) {error, #error}

static const struct {
  int error;
  const char *name;
} names[] = {
  NAMED(E2BIG), NAMED(EACCES), NAMED(EADDRINUSE), NAMED(EADDRNOTAVAIL), NAMED(EAFNOSUPPORT),
  NAMED(EAGAIN), NAMED(EALREADY), NAMED(EBADF), NAMED(EBUSY), NAMED(ECHILD), NAMED(ECONNABORTED),
  NAMED(ECONNREFUSED), NAMED(ECONNRESET), NAMED(EDESTADDRREQ), NAMED(EEXIST),
  NAMED(EFBIG), NAMED(EHOSTUNREACH), NAMED(EINTR), NAMED(EINVAL), NAMED(EIO), NAMED(EISCONN),
  NAMED(EISDIR), NAMED(ELOOP), NAMED(EMFILE), NAMED(EMLINK), NAMED(EMSGSIZE), NAMED(ENAMETOOLONG),
  NAMED(ENETDOWN), NAMED(ENETRESET), NAMED(ENETUNREACH), NAMED(ENFILE), NAMED(ENOBUFS),
  NAMED(ENODEV), NAMED(ENOENT), NAMED(ENOEXEC), NAMED(ENOMEM), NAMED(ENOPROTOOPT), NAMED(ENOSPC),
  NAMED(ENOSYS), NAMED(ENOTCONN), NAMED(ENOTDIR), NAMED(ENOTEMPTY), NAMED(ENOTSOCK), NAMED(ENOTSUP),
  NAMED(ENOTTY), NAMED(ENXIO), NAMED(EOVERFLOW), NAMED(EPERM), NAMED(EPIPE), NAMED(EPROTO),
  NAMED(EPROTONOSUPPORT), NAMED(EPROTOTYPE), NAMED(ERANGE), NAMED(EROFS), NAMED(ESPIPE),
  NAMED(ESRCH), NAMED(ETIMEDOUT), NAMED(ETXTBSY), NAMED(EXDEV),
#ifdef EDQUOT
  NAMED(EDQUOT),
#endif
};
/* clang-format on */

const char *errno_name(int error) {
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (names[i].error == error) return names[i].name;
  return "EUNKNOWN";
}

int errno_named(const char *name) {
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (strcmp(names[i].name, name) == 0) return names[i].error;
  return EIO;
}

#if !IS_WINDOWS
const char *errno_text(int error) {
  if (error != EPOLLER_LIMIT) return strerror(error);
  return "the descriptor's number is past what select can take; build for poll";
}
#endif

#define STDERR_DESCRIPTOR 2

void error_print(const char *format, ...) {
  char text[8192];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  descriptor_write(STDERR_DESCRIPTOR, &(Slice){text, strlen(text)}, 1);
}
