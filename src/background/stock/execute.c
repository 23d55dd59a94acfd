/* os.execute, with tasks running until the command ends. */
#include "background/safepoint.h"
#include "background/stock/stock.h"
#include "platform/shell.h"

#include <errno.h>
#include <lualib.h>

static void wait_for_shell(void *shell) { shell_wait(shell); }

static int execute(lua_State *L) {
  const char *command = luaL_optstring(L, 1, NULL);
  Loop *loop = stock_loop_for_wait(L);
  Shell shell;
  if (!command || !loop || !shell_start(&shell, command)) return execute_replacements[0].stock(L);
  if (!safe_points_wait(L, loop, wait_for_shell, &shell)) shell_wait(&shell);
  shell_finish(&shell);
  errno = shell.error;
  return luaL_execresult(L, shell.status);
}

Replacement execute_replacements[] = {{LUA_OSLIBNAME, "execute", .function = execute}, {0}};
