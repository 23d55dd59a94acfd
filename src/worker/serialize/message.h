/* A message is a copy of Lua values that belongs to no state.
 *
 * It is a row of values, each a tag and its payload. A table or a function is only announced where
 * it is first met, and numbered; its *body* follows after the row, in the order of those numbers.
 * So neither side recurses, and cycles and shared parts are references to a number.
 *
 * A job's message has two such sections, the function and the arguments, whose numbers run on. */
#ifndef EVLOOP_WORKER_SERIALIZE_MESSAGE_H
#define EVLOOP_WORKER_SERIALIZE_MESSAGE_H

#include "platform/heap.h"
#include "scheduler/task.h"

BEGIN_INTERNAL

typedef enum Tag {
  TAG_END, /* of a row */
  TAG_NIL,
  TAG_FALSE,
  TAG_TRUE,
  TAG_BYTE,           /* an integer from 0 to 255 */
  TAG_INTEGER,        /* a lua_Integer */
  TAG_FLOAT,          /* a lua_Number */
  TAG_POINTER,        /* a light userdata */
  TAG_SHORT_STRING,   /* a byte of length, and the text */
  TAG_STRING,         /* a size_t of length, and the text */
  TAG_TABLE,          /* a TableHeader; its body is its items, its pairs and its metatable */
  TAG_FUNCTION,       /* its code, as a string; its body is its upvalues */
  TAG_PLAIN_FUNCTION, /* the same with no upvalue but _ENV, and so no number and no body */
  TAG_C_FUNCTION,     /* its address and a byte of upvalues; its body is those */
  TAG_REFERENCE,      /* a uint32_t number */
  TAG_SHARED_UPVALUE, /* a function's uint32_t number, and a byte for its upvalue */
  TAG_GLOBALS,
  TAG_NAMED,    /* a module's name, and a field's or nil */
  TAG_SENTINEL, /* the same, for a field that is an empty table */
  TAG_ERROR_METATABLE,
  TAG_CANCELLED,
  TAG_CHANNEL, /* a uint32_t place in the message's channels */
  TAG_PARCEL,  /* a uint32_t place in the message's parcels */
} Tag;

typedef struct TableHeader {
  uint32_t items, pairs;
} TableHeader;

/* An object that moves with a message. See Mover. */
typedef struct Parcel {
  const Mover *mover;
  void *object; /* that it is still to be filled from */
  bool is_full;
  unsigned forks;
  max_align_t contents[];
} Parcel;

typedef struct Message {
  union {
    Link link;
    HeapNode node; /* while it is among those that were given back */
  };
  uint64_t order; /* among all that its channel has had */
  uint32_t size, first_section, capacity, channel_count, parcel_count;
  bool is_tail;                    /* of a larger block, with which it is freed */
  struct SharedChannel **channels; /* each is held */
  Parcel **parcels;
  char bytes[];
} Message;

static inline Message *message_of(Link *link) { return CONTAINER_OF(link, Message, link); }

typedef struct Packing {
  int first, count; /* the values' place on the stack */
  bool job;         /* the first is a job's function */
  bool by_address;  /* any C function may cross */
  const char *noun; /* for errors, with %d for the value's place: "argument %d" */
  bool moves;       /* objects may move with it, though not with a job's function */
  /* Freeing memory that another thread allocated is slow, so a job has one block for its whole
   * trip. */
  size_t head;    /* the message is to be the tail of a block, this many bytes in */
  Message *spent; /* such a tail, without channels or parcels, to use again if the message fits */
} Packing;

/* Raises, and names the culprit, if something cannot cross. The message is the caller's to free,
 * and so is its block. */
Message *message_pack(lua_State *L, Loop *loop, Packing packing);

/* A light userdata of this address, in a row, keeps all that is packed after it from moving. */
extern char message_copies_only;

/* Moves the objects into the message. Until then they are whole, and stay so if it is freed. Call
 * it before Lua allocates again, and before another thread can see the message. */
void message_commit(Message *message);

/* For any thread. NULL is allowed. It closes the objects that were not unpacked. */
void message_free(Message *message);

/* Pushes the values of the section that starts at `offset`, and returns their number. Beneath them
 * it pushes the list of the section's tables and functions, or nil. `earlier` is the absolute index
 * of that list for the first section, or 0. It may raise, and may call `require`. Objects leave
 * their parcels only if it succeeds. */
int message_unpack(lua_State *L, Loop *loop, const Message *message, size_t offset, int earlier);

/* For a section of a few values that are nil, booleans or numbers: pushes them, and returns their
 * number. For any other it returns -1. It never raises, and needs MAX_SCALARS free slots. */
#define MAX_SCALARS 8
int message_push_scalars(lua_State *L, const Message *message, size_t offset);

/* names.c. Pushes the table from the values that cross by name to { module, field, is_sentinel }.
 * It is built again if the loaded modules have changed, or if `afresh`. */
void names_push(lua_State *L, Loop *loop, bool afresh);

/* Replaces a module's name and a field's, or nil, with the value. Raises if there is none. */
void names_resolve(lua_State *L);
bool is_empty_table(lua_State *L, int index);

/* path.c. Replaces a value with the one that it was reached from, and text such as ".files[3]".
 * `objects` is the absolute index of the message's list, whose first `count` are searched. */
void path_find(lua_State *L, int objects, lua_Integer count);

END_INTERNAL

#endif
