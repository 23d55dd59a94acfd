/* The file of a Unix listener. One that os.exit left behind would keep the next server from
 * listening, so the exit removes them all, whichever thread or message holds their listeners. */
#ifndef EVLOOP_IO_NET_SOCKET_FILE_H
#define EVLOOP_IO_NET_SOCKET_FILE_H

#include "platform/config.h"

BEGIN_INTERNAL

typedef struct SocketFile SocketFile;

/* Takes charge of a file that has just been made. Without memory, removes it and returns NULL. */
SocketFile *socket_file_adopt(const char *path);

/* Removes the file, unless this is the child of a fork. Any thread may call it, also with NULL. */
void socket_file_release(SocketFile *file);

END_INTERNAL

#endif
