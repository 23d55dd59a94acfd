#include "tls/library.h"

#include <dlfcn.h>
#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void library_lock(void) { pthread_mutex_lock(&mutex); }
void library_unlock(void) { pthread_mutex_unlock(&mutex); }

static void init_once(void) {
  pthread_atfork(library_lock, library_unlock, library_unlock);
  Dl_info self;
  if (dladdr(&mutex, &self)) dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

void library_init(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, init_once);
}
