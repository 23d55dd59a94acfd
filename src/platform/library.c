#include "platform/library.h"

#include <dlfcn.h>
#include <pthread.h>

unsigned library_forks;

static void count_fork(void) { library_forks++; }

static void init_once(void) {
  pthread_atfork(NULL, NULL, count_fork);
  Dl_info self;
  if (dladdr(&library_forks, &self))
    dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

void library_init(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, init_once);
}
