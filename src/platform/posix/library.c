#include "platform/library.h"

#if !IS_WINDOWS

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

unsigned library_forks;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void library_lock(void) { pthread_mutex_lock(&mutex); }
void library_unlock(void) { pthread_mutex_unlock(&mutex); }

static void count_fork(void) {
  library_forks++;
  library_unlock();
}

static void init_once(void) {
  pthread_atfork(library_lock, library_unlock, count_fork);
  Dl_info self;
  if (dladdr(&library_forks, &self))
    dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

void library_init(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, init_once);
}

static void *library_of(void (*function)(void)) {
  Dl_info found;
  return dladdr((void *)function, &found) ? found.dli_fbase : NULL;
}

bool library_is_same(void (*one)(void), void (*other)(void)) {
  return library_of(one) == library_of(other);
}

bool library_at_exit(void (*handler)(void)) { return atexit(handler) == 0; }

#endif
