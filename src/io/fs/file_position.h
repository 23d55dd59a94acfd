/* A file stream has one position, for reading and writing. The descriptor's own is ahead of it by
 * what has been read ahead, and behind it by what is queued. Calls on the pool that use the
 * descriptor's position all make the same claim, and so keep their order. */
#ifndef EVLOOP_IO_FS_FILE_POSITION_H
#define EVLOOP_IO_FS_FILE_POSITION_H

#include "io/stream/stream.h"
#include "platform/files.h"

BEGIN_INTERNAL

uint64_t file_claim_key(const Stream *stream);

/* Whether a seek has yet to be made on the pool. */
bool file_is_seeking(Stream *stream);

/* Gives what has been read ahead back to the file, unless that has no position. */
void file_unread(Stream *stream);

/* file_transport.c. Disowns the read that is on the pool, and returns how many bytes of it the
 * caller must move the descriptor back by. One that has not ended does that by itself. */
size_t file_disown_read(Stream *stream);

/* file_transport.c. Whether a read or a write has yet to end on the pool. */
bool file_is_busy(const Stream *stream);

/* files.c. Pushes the table that `fs.stat` gives. */
void file_push_status(lua_State *L, const FileStatus *status);

LoopFunction stream_seek, stream_sync, stream_stat;

END_INTERNAL

#endif
