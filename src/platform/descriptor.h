/* Plain operations on descriptors. */
#ifndef EVLOOP_PLATFORM_DESCRIPTOR_H
#define EVLOOP_PLATFORM_DESCRIPTOR_H

#include "platform/config.h"

#include <stdio.h>

BEGIN_INTERNAL

int descriptor_of_file(FILE *file);

/* Looks without waiting: which of IO_READ and IO_WRITE hold now, or IO_BROKEN. */
unsigned descriptor_probe(int fd, unsigned interest);

END_INTERNAL

#endif
