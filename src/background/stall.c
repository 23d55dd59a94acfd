#include "background/safepoint.h"

#include <stdio.h>
#include <string.h>

#define MAX_C_FRAMES 8

void stall_note(Stall *stall, Obstacle obstacle, lua_State *co, int level) {
  if (atomic_exchange(&stall->busy, true)) return;
  stall->obstacle = obstacle;
  stall->line = 0;
  lua_Debug frame;
  for (int i = 0; co && i < MAX_C_FRAMES && lua_getstack(co, level + i, &frame); i++) {
    lua_getinfo(co, "Sl", &frame);
    if (frame.currentline <= 0) continue;
    stall->line = frame.currentline;
    memcpy(stall->file, frame.short_src, sizeof stall->file);
    break;
  }
  stall->busy = false;
}

void stall_report(Stall *stall) {
  static const char *const advice[] = {
      [IN_C_FUNCTION] = "in a C function: await instead, or give that call to a worker",
      [IN_LIBRARY] = "in a library: if it is your own, name it in event_loop_start's 'interrupt'",
      [IN_EXCLUSIVE] = "in exclusive: leave that now and then",
      [IN_REQUIRE] = "loading a module: do the work after require has returned",
      [IN_TRAVERSAL] = "in pairs over a huge table: await in that loop now and then",
      [IN_DEEP_STACK] = "too many calls deep: await now and then",
      [IN_TASK] = "running a task: await in that task now and then, or use a worker",
      [UNDER_FOREIGN_HOOK] = "under a debug hook: await now and then",
  };
  if (stall->reported || atomic_exchange(&stall->busy, true)) return;
  char place[LUA_IDSIZE + 24] = "";
  if (stall->line) snprintf(place, sizeof place, " at %s:%d", stall->file, stall->line);
  snprintf(stall->report, sizeof stall->report, "tasks have waited %d s for main code%s, %s",
           (int)(STALL_TIMEOUT / SECOND), place, advice[stall->obstacle]);
  stall->busy = false;
  stall->reported = true;
  char line[sizeof stall->report + 16];
  snprintf(line, sizeof line, "evloop: %s\n", stall->report);
  reports_print(NULL, line);
}
