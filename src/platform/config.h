/* What this build has, and what the compiler offers. It sets the C library's feature macros, so it
 * comes before any system header: every source file starts with a header that leads here. */
#ifndef EVLOOP_PLATFORM_CONFIG_H
#define EVLOOP_PLATFORM_CONFIG_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

/* On a 32-bit system, these make room for files past 2 GiB, large inode numbers, and times after
 * 2038. No off_t or time_t may pass to or from another library, which can have the narrow ones. */
#undef _FILE_OFFSET_BITS
#define _FILE_OFFSET_BITS 64
#undef _TIME_BITS
#define _TIME_BITS 64

/* src/platform/windows/ stands in for each file that is marked !IS_WINDOWS. */
#ifdef _WIN32
#define IS_WINDOWS 1
#define EVLOOP_POLLER_SELECT
#undef __USE_MINGW_ANSI_STDIO
#define __USE_MINGW_ANSI_STDIO 1 /* a printf that knows %zu */
#else
#define IS_WINDOWS 0
#endif

/* EVLOOP_PORTABLE turns off, on Linux, all that other Unix systems lack. */
#if defined(__linux__) && !defined(EVLOOP_PORTABLE)
#define HAS_LINUX 1
#else
#define HAS_LINUX 0
#endif

/* macOS's poll refuses devices, terminals among them, and more than 10,240 entries. Its select has
 * neither limit, and stands in for it. The portable build does the same, so that this is tested. */
#if defined(__APPLE__) || defined(EVLOOP_PORTABLE)
#define HAS_FULL_POLL 0
#define _DARWIN_UNLIMITED_SELECT
#else
#define HAS_FULL_POLL 1
#endif

#if !defined(EVLOOP_POLLER_EPOLL) && !defined(EVLOOP_POLLER_POLL) && !defined(EVLOOP_POLLER_SELECT)
#if HAS_LINUX
#define EVLOOP_POLLER_EPOLL
#else
#define EVLOOP_POLLER_POLL
#endif
#endif

#ifdef EVLOOP_NO_THREADS
#define HAS_THREADS 0
#else
#define HAS_THREADS 1
#endif

#define HAS_POSIX_SIGNALS (!IS_WINDOWS)

/* The loop thread asks main code for a safe point with a signal. */
#define HAS_LOOP_THREAD (HAS_THREADS && HAS_POSIX_SIGNALS)

/* Only for what serves the loop thread: MinGW's thread-local storage needs another DLL. */
#if HAS_LOOP_THREAD
#define SAFE_POINT_LOCAL _Thread_local
#else
#define SAFE_POINT_LOCAL
#endif

/* A checked build asserts the scheduler's rules. */
#ifdef EVLOOP_CHECKED
#define IS_CHECKED 1
#else
#define IS_CHECKED 0
#endif

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Declarations between these two stay out of the library's exports, whatever the compiler flags. */
#if IS_WINDOWS
#define BEGIN_INTERNAL
#define END_INTERNAL
#define INTERNAL
#define EXPORTED __declspec(dllexport)
void *memmem(const void *start, size_t size, const void *sought, size_t width);
#else
#define BEGIN_INTERNAL _Pragma("GCC visibility push(hidden)")
#define END_INTERNAL _Pragma("GCC visibility pop")
#define INTERNAL __attribute__((visibility("hidden"))) /* for one that no header declares */
#define EXPORTED __attribute__((visibility("default")))
#endif

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define FLATTEN __attribute__((flatten)) /* inlines all that the function calls in its file */
#define PREFETCH(address) __builtin_prefetch((const void *)(address))
#define UNREACHABLE() __builtin_unreachable()
#define STACK_POSITION() ((uintptr_t)__builtin_frame_address(0))

/* As a member, it keeps what different threads write on different cache lines. */
typedef char CacheGap[64];

/* The struct of which `pointer` is the given member. */
#define CONTAINER_OF(pointer, type, member)                                                        \
  ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#endif
