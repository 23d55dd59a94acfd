/* Keeps a file stream's writes in order with the other changes to its path.
 *
 * The stream writes one piece at a time, and each piece claims the path. So that a change cannot
 * come between the pieces of what is queued already, a *gate* goes before it: a call that claims
 * the path for those bytes, and keeps the claim until they have been written. */
#ifndef EVLOOP_IO_FS_FILE_ORDER_H
#define EVLOOP_IO_FS_FILE_ORDER_H

#include "scheduler/operation.h"

BEGIN_INTERNAL

struct Stream;
typedef struct Gate Gate;

/* For a stream that is about to be attached, to write to its path. False if there is no memory. */
bool file_order_add(struct Stream *stream);
void file_order_remove(struct Stream *stream);

/* What the stream claims. */
uint64_t file_order_key(const struct Stream *stream);

/* For a call that is about to be submitted. Returns 0 or an errno value. */
int file_order_before(Loop *loop, const Call *change);

/* For the next three, the stream's output is locked. */

/* Returns how many bytes the stream's next piece may have, or 0 until its gate has opened. Either
 * gives that gate, which file_order_leave must follow, or makes the piece claim the path. */
size_t file_order_enter(struct Stream *stream, Call *piece, Gate **gate);

/* The same for a write that is made on the spot. */
size_t file_order_budget(struct Stream *stream);

/* The output has got to this position. UINT64_MAX says that it will get no further. */
void file_order_reached(struct Stream *stream, uint64_t position);

/* For any thread. The gate may be NULL. */
void file_order_leave(Gate *gate);

END_INTERNAL

#endif
