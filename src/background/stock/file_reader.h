/* Reading a Lua file through stdio, with tasks running whenever that would block.
 *
 * The wait is outside stdio, whose lock on the FILE would stop a task's io.popen or fflush. */
#ifndef EVLOOP_BACKGROUND_STOCK_FILE_READER_H
#define EVLOOP_BACKGROUND_STOCK_FILE_READER_H

#include "platform/input_wait.h"
#include "scheduler/driver.h"

BEGIN_INTERNAL

/* It lasts for one call from Lua, which keeps the file on its stack. */
typedef struct FileReader {
  lua_State *L;
  Loop *loop; /* NULL once tasks cannot run in this call */
  luaL_Stream *stream;
  int error; /* the errno value of the last read that failed, or 0 */

  lua_Hook hook; /* the main coroutine's, as last seen; Ctrl-C changes it */
  bool interrupted;
  lua_CFunction close; /* the file's own, while it has ours */
  InputWait wait;
} FileReader;

/* The file is open. The loop may be NULL. */
void file_reader_init(FileReader *reader, lua_State *L, Loop *loop, luaL_Stream *stream);

/* For the loop thread, which may have been the one to take Ctrl-C. Ends the wait if the main
 * coroutine's hook is new. */
void file_reader_notice_hook(FileReader *reader, lua_Hook hook);

/* These read less than they are asked for only at the end of input or after an error. They raise if
 * a task has closed the file. */

/* With `line`, it also stops after a newline. */
size_t file_reader_read(FileReader *reader, char *buffer, size_t size, bool line);

/* Returns a byte or EOF. */
int file_reader_getc(FileReader *reader);

END_INTERNAL

#endif
