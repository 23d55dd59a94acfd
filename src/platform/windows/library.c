/* The module in the process, and what the C library lacks. */
#include "platform/library.h"

#if IS_WINDOWS

#include "platform/windows/system.h"

#include <stdlib.h>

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

static void (*_Atomic exit_handlers[4])(void);
static atomic_size_t exit_handler_count;

static void *function_in(const char *library, const char *name) {
  HMODULE module = GetModuleHandleA(library);
  return module ? (void *)GetProcAddress(module, name) : NULL;
}

/* ExitProcess kills the other threads, whatever locks they hold, and then unloads the DLLs. */
static bool threads_were_killed(void) {
  BOOLEAN(WINAPI * is_unloading)(void) = function_in("ntdll.dll", "RtlDllShutdownInProgress");
  return is_unloading && is_unloading();
}

/* A program that skips `exit` gets what _exit gives elsewhere: a handler would wait for ever. */
static void run_exit_handlers(void) {
  if (threads_were_killed()) return;
  for (size_t i = COUNT_OF(exit_handlers); i-- > 0;) {
    void (*handler)(void) = atomic_exchange(&exit_handlers[i], NULL);
    if (handler) handler();
  }
}

static bool run_at_exit_of(const char *library, const char *name) {
  int (*add_handler)(void (*)(void)) = function_in(library, name);
  return add_handler && add_handler(run_exit_handlers) == 0;
}

/* What a DLL knows as atexit runs only as DLLs are unloaded. So this calls the C library's own, in
 * both of Windows' C libraries: the program need not use the same one as the module. */
bool library_at_exit(void (*handler)(void)) {
  size_t slot = exit_handler_count++;
  if (slot >= COUNT_OF(exit_handlers)) return false;
  exit_handlers[slot] = handler;
  bool in_msvcrt = run_at_exit_of("msvcrt.dll", "atexit");
  return run_at_exit_of("ucrtbase.dll", "_crt_atexit") || in_msvcrt;
}

#endif
