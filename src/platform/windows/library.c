/* The module in the process, what a host's threads need, and what the C library lacks. */
#include "platform/library.h"

#if IS_WINDOWS

#include "platform/thread.h"
#include "platform/windows/system.h"

#include <stdlib.h>

_Static_assert(sizeof(Mutex) == sizeof(SRWLOCK), "a Mutex holds an SRWLOCK");

uintptr_t thread_identity(void) { return GetCurrentThreadId(); }

void mutex_init(Mutex *mutex) { InitializeSRWLock((SRWLOCK *)mutex); }
void mutex_destroy(Mutex *mutex) { (void)mutex; }
void mutex_lock(Mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void mutex_unlock(Mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }

unsigned library_forks;

static SRWLOCK lock = SRWLOCK_INIT;

void library_lock(void) { AcquireSRWLockExclusive(&lock); }
void library_unlock(void) { ReleaseSRWLockExclusive(&lock); }

/* If Winsock does not start, the loop's first socket fails. */
void library_init(void) {
  static bool done;
  library_lock();
  if (!done) {
    WSADATA winsock;
    HMODULE self;
    done = WSAStartup(MAKEWORD(2, 2), &winsock) == 0;
    GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       (const char *)&library_forks, &self);
  }
  library_unlock();
}

void *memmem(const void *start, size_t size, const void *sought, size_t width) {
  for (const char *bytes = start, *end = bytes + size; (size_t)(end - bytes) >= width; bytes++) {
    bytes = memchr(bytes, *(const char *)sought, (size_t)(end - bytes) - width + 1);
    if (!bytes || memcmp(bytes, sought, width) == 0) return (void *)bytes;
  }
  return NULL;
}

bool library_is_same(void (*one)(void), void (*other)(void)) { return one == other; }

/* What a DLL knows as atexit runs only as DLLs are unloaded, when sockets may no longer work. So
 * this calls the C library's own. */
bool library_at_exit(void (*handler)(void)) {
#ifdef _UCRT
  FARPROC found = GetProcAddress(GetModuleHandleA("ucrtbase.dll"), "_crt_atexit");
#else
  FARPROC found = GetProcAddress(GetModuleHandleA("msvcrt.dll"), "atexit");
#endif
  int (*add_handler)(void (*)(void)) = found ? (int (*)(void (*)(void)))(void *)found : atexit;
  return add_handler(handler) == 0;
}

#endif
