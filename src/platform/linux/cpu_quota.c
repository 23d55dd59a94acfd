#include "platform/config.h"

#if HAS_LINUX

#include "platform/linux/cpu_quota.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Whether a list with commas has the controller. */
static bool lists_cpu(char *list) {
  for (const char *word; (word = strsep(&list, ","));)
    if (strcmp(word, "cpu") == 0) return true;
  return false;
}

/* Finds the process's group. Returns the version of its hierarchy, or 0. A machine may have both,
 * and then the controller is in version 1 if that lists it. */
static int find_group(char group[PATH_MAX]) {
  FILE *file = fopen("/proc/self/cgroup", "re");
  if (!file) return 0;
  int version = 0;
  char *line = NULL;
  for (size_t size = 0; version != 1 && getline(&line, &size, file) > 0;) {
    char *rest = line;
    strsep(&rest, ":");
    char *controllers = strsep(&rest, ":");
    if (!rest || (*controllers && !lists_cpu(controllers))) continue;
    version = *controllers ? 1 : 2;
    snprintf(group, PATH_MAX, "%s", strsep(&rest, "\n"));
  }
  free(line);
  fclose(file);
  return version;
}

/* Returns 0 if the file or its word is missing, and no more than that for "max" and -1. */
static long long read_number(const char *directory, const char *name, bool second) {
  char path[PATH_MAX], text[64];
  if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path) return 0;
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  const char *word = fgets(text, sizeof text, file);
  fclose(file);
  if (word && second) word = strchr(word, ' ');
  return word ? strtoll(word, NULL, 10) : 0;
}

/* A group is bound by the quotas of those above it too. The mount point is `top` bytes long. */
static int limit_by_groups(int cores, int version, char *directory, size_t top) {
  for (;;) {
    long long quota = read_number(directory, version == 1 ? "cpu.cfs_quota_us" : "cpu.max", false);
    long long period =
        read_number(directory, version == 1 ? "cpu.cfs_period_us" : "cpu.max", version == 2);
    if (quota > 0 && period > 0 && (quota - 1) / period < cores)
      cores = (int)((quota - 1) / period) + 1;
    char *slash = strrchr(directory + top, '/');
    if (!slash) return cores;
    *slash = '\0';
  }
}

/* The list of mounts has a space or a backslash in a path as three octal digits. */
static char *unescape(char *path) {
  char *to = path;
  for (const char *from = path; *from; from++, to++) {
    bool escaped = *from == '\\' && strspn(from + 1, "01234567") >= 3;
    *to = (char)(escaped ? (from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0') : *from);
    if (escaped) from += 3;
  }
  *to = '\0';
  return path;
}

/* A line is "id parent device root mount-point ... - type source options". A container often has
 * only its own part of the hierarchy mounted, and `root` says which. */
static int limit_by_mount(int cores, int version, const char *group, char *line) {
  char *rest = strstr(line, " - ");
  if (!rest) return cores;
  *rest = '\0';
  rest += 3;
  if (strcmp(strsep(&rest, " "), version == 1 ? "cgroup" : "cgroup2") != 0) return cores;
  strsep(&rest, " ");
  if (version == 1 && !lists_cpu(strsep(&rest, "\n"))) return cores;
  for (int field = 0; field < 3; field++) strsep(&line, " ");
  char *root = strsep(&line, " "), *mount_point = strsep(&line, " "), directory[PATH_MAX];
  if (!root || !mount_point) return cores;
  size_t length = strcmp(unescape(root), "/") == 0 ? 0 : strlen(root);
  if (strncmp(group, root, length) != 0 || (group[length] && group[length] != '/')) return cores;
  if (snprintf(directory, PATH_MAX, "%s%s", unescape(mount_point), group + length) >= PATH_MAX)
    return cores;
  return limit_by_groups(cores, version, directory, strlen(mount_point));
}

int cpu_quota_limit(int cores) {
  char group[PATH_MAX], *line = NULL;
  int version = find_group(group);
  FILE *mounts = version ? fopen("/proc/self/mountinfo", "re") : NULL;
  if (!mounts) return cores;
  for (size_t size = 0; getline(&line, &size, mounts) > 0;)
    cores = limit_by_mount(cores, version, group, line);
  free(line);
  fclose(mounts);
  return cores;
}

#endif
