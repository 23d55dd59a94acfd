#include "platform/windows/system.h"

#if IS_WINDOWS

#include <string.h>

static const struct {
  unsigned long windows;
  int error;
  const char *text; /* where strerror has none, or a poor one */
} errors[] = {
    {WSAEACCES, EACCES, NULL},
    {WSAEADDRINUSE, EADDRINUSE, "Address already in use"},
    {WSAEADDRNOTAVAIL, EADDRNOTAVAIL, "Cannot assign requested address"},
    {WSAEAFNOSUPPORT, EAFNOSUPPORT, "Address family not supported"},
    {WSAEALREADY, EALREADY, "Operation already in progress"},
    {WSAECONNABORTED, ECONNABORTED, "Connection aborted"},
    {WSAECONNREFUSED, ECONNREFUSED, "Connection refused"},
    {WSAECONNRESET, ECONNRESET, "Connection reset by peer"},
    {WSAEDESTADDRREQ, EDESTADDRREQ, "Destination address required"},
    {WSAEFAULT, EINVAL, NULL},
    {WSAEHOSTDOWN, EHOSTUNREACH, NULL},
    {WSAEHOSTUNREACH, EHOSTUNREACH, "No route to host"},
    {WSAEINTR, EINTR, NULL},
    {WSAEINVAL, EINVAL, NULL},
    {WSAEISCONN, EISCONN, "Socket is already connected"},
    {WSAEMFILE, EMFILE, NULL},
    {WSAEMSGSIZE, EMSGSIZE, "Message too long"},
    {WSAENETDOWN, ENETDOWN, "Network is down"},
    {WSAENETRESET, ENETRESET, "Network dropped the connection"},
    {WSAENETUNREACH, ENETUNREACH, "Network is unreachable"},
    {WSAENOBUFS, ENOBUFS, "No buffer space available"},
    {WSAENOPROTOOPT, ENOPROTOOPT, "Protocol not available"},
    {WSAENOTCONN, ENOTCONN, "Socket is not connected"},
    {WSAENOTSOCK, EBADF, NULL},
    {WSAEOPNOTSUPP, ENOTSUP, "Operation not supported"},
    {WSAEPROTONOSUPPORT, EPROTONOSUPPORT, "Protocol not supported"},
    {WSAESHUTDOWN, EPIPE, NULL},
    {WSAETIMEDOUT, ETIMEDOUT, "Connection timed out"},
    {WSAEWOULDBLOCK, EAGAIN, NULL},
    {ERROR_ACCESS_DENIED, EACCES, NULL},
    {ERROR_ALREADY_EXISTS, EEXIST, NULL},
    {ERROR_CALL_NOT_IMPLEMENTED, ENOSYS, "not available on Windows"},
    {ERROR_DIRECTORY, ENOTDIR, NULL},
    {ERROR_DIR_NOT_EMPTY, ENOTEMPTY, NULL},
    {ERROR_DISK_FULL, ENOSPC, NULL},
    {ERROR_FILENAME_EXCED_RANGE, ENAMETOOLONG, NULL},
    {ERROR_FILE_EXISTS, EEXIST, NULL},
    {ERROR_FILE_NOT_FOUND, ENOENT, NULL},
    {ERROR_INVALID_DRIVE, ENOENT, NULL},
    {ERROR_INVALID_NAME, ENOENT, NULL},
    {ERROR_NOT_ENOUGH_MEMORY, ENOMEM, NULL},
    {ERROR_NOT_SAME_DEVICE, EXDEV, NULL},
    {ERROR_PATH_NOT_FOUND, ENOENT, NULL},
    {ERROR_SHARING_VIOLATION, EBUSY, NULL},
    {ERROR_WRITE_PROTECT, EROFS, NULL},
};

int errno_from_windows(unsigned long error) {
  for (size_t i = 0; i < COUNT_OF(errors); i++)
    if (errors[i].windows == error) return errors[i].error;
  return error ? EIO : 0;
}

const char *errno_text(int error) {
  if (error == EPOLLER_LIMIT) return "more sockets are waited for than select can take";
  for (size_t i = 0; i < COUNT_OF(errors); i++)
    if (errors[i].error == error && errors[i].text) return errors[i].text;
  return strerror(error);
}

#endif
