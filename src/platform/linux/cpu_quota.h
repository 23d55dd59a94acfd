/* The CPU quota of the process's control group, which is how a container's is set. */
#ifndef EVLOOP_PLATFORM_LINUX_CPU_QUOTA_H
#define EVLOOP_PLATFORM_LINUX_CPU_QUOTA_H

#include "platform/config.h"

BEGIN_INTERNAL

/* Returns `cores`, or the quota in cores, rounded up, if that is less. */
int cpu_quota_limit(int cores);

END_INTERNAL

#endif
