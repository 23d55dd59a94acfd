/* Usage: cpu_time PID. Prints that process's CPU time in nanoseconds. /proc has the sum for all
 * threads, with those that have ended, only in hundredths of a second. */

#define _GNU_SOURCE

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int main(int argc, char **argv) {
  clockid_t cpu_clock;
  struct timespec used;
  if (argc != 2 || clock_getcpuclockid((pid_t)strtol(argv[1], NULL, 10), &cpu_clock) != 0 ||
      clock_gettime(cpu_clock, &used) != 0) {
    fputs("usage: cpu_time PID, of a process that exists\n", stderr);
    return EXIT_FAILURE;
  }
  printf("%lld\n", used.tv_sec * 1000000000LL + used.tv_nsec);
  return 0;
}
