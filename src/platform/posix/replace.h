/* A new file that is written beside an old one, and then takes its place. Both functions may give
 * EIRREPLACEABLE, and leave nothing behind when they fail. */
#ifndef EVLOOP_PLATFORM_POSIX_REPLACE_H
#define EVLOOP_PLATFORM_POSIX_REPLACE_H

#include "platform/files.h"

#if !IS_WINDOWS

#include <limits.h>

BEGIN_INTERNAL

typedef struct Replacement {
  int fd;      /* of the new file */
  bool exists; /* whether there is an old one */
  char target[PATH_MAX], temporary[PATH_MAX];
} Replacement;

int replacement_begin(Replacement *replacement, const char *path, int permissions);

/* Takes the error of the writing, if any, and returns the first error of all. */
int replacement_end(Replacement *replacement, int error, const atomic_bool *cancelled);

END_INTERNAL

#endif

#endif
