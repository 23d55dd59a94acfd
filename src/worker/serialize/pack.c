#include "worker/serialize/message.h"

#include "platform/library.h"
#include "worker/channel/shared_channel.h"
#include "worker/job/job_promise.h"

#include <stdlib.h>
#include <string.h>

/* The packer's slots on the stack, from its `base`. Each is nil until it is needed. */
enum { BUFFER, NUMBERS, OBJECTS, NAMES, CHANNELS, MOVING, SLOTS };

#define LARGEST_MESSAGE ((size_t)1 << 31)

/* It aligns the channels, and leaves any job's message room for a number as its result. */
#define PADDING 16

#define MOVING_HINT ", which moves only as an argument of 'work', as a result or on a channel"

typedef struct Packer {
  lua_State *L;
  Loop *loop;
  Packing packing;
  int base;
  char *bytes;
  size_t size, capacity;
  uint32_t announced, written, channels, parcels;
  /* Until its body is written, a table's header holds the place of the next such header. */
  size_t first_header, last_header;
  bool has_names, fresh_names, may_move;
} Packer;

char message_copies_only;

/* The buffer is a userdata, so that an error leaks nothing. */
static void grow(Packer *packer, size_t more) {
  if (more > LARGEST_MESSAGE - packer->size) luaL_error(packer->L, "cannot copy more than 2 GiB");
  size_t needed = packer->size + more;
  packer->capacity = needed < SIZE_MAX / 2 ? needed * 2 : needed;
  char *bytes = lua_newuserdatauv(packer->L, packer->capacity, 0);
  packer->bytes = memcpy(bytes, packer->bytes, packer->size);
  lua_replace(packer->L, packer->base + BUFFER);
}

ALWAYS_INLINE void put(Packer *packer, Tag tag, const void *payload, size_t size) {
  if (UNLIKELY(packer->capacity - packer->size <= size)) grow(packer, size + 1);
  packer->bytes[packer->size] = (char)tag;
  if (size) memcpy(packer->bytes + packer->size + 1, payload, size);
  packer->size += size + 1;
}

static void put_string(Packer *packer, int index) {
  size_t length;
  const char *text = lua_tolstring(packer->L, index, &length);
  if (length <= UINT8_MAX)
    put(packer, TAG_SHORT_STRING, &(uint8_t){(uint8_t)length}, 1);
  else
    put(packer, TAG_STRING, &length, sizeof length);
  if (packer->capacity - packer->size < length) grow(packer, length);
  memcpy(packer->bytes + packer->size, text, length);
  packer->size += length;
}

static void put_number(Packer *packer, int index) {
  if (!lua_isinteger(packer->L, index)) {
    put(packer, TAG_FLOAT, &(lua_Number){lua_tonumber(packer->L, index)}, sizeof(lua_Number));
    return;
  }
  lua_Integer value = lua_tointeger(packer->L, index);
  if (value >= 0 && value <= UINT8_MAX)
    put(packer, TAG_BYTE, &(uint8_t){(uint8_t)value}, 1);
  else
    put(packer, TAG_INTEGER, &value, sizeof value);
}

/* `problem` is why an object that could move cannot do so now, or NULL. */
static _Noreturn void refuse(Packer *packer, int index, const char *problem) {
  lua_State *L = packer->L;
  const Packing *packing = &packer->packing;
  const char *what = luaL_getmetafield(L, index, "__name") == LUA_TSTRING ? lua_tostring(L, -1)
                     : lua_isthread(L, index)                             ? "coroutine"
                     : lua_isfunction(L, index) ? "C function that no module holds"
                                                : "userdata";
  lua_pushvalue(L, index);
  path_find(L, packer->base + OBJECTS, packer->written);
  int root = 0;
  while (root < packing->count - 1 && !lua_rawequal(L, -2, packing->first + root)) root++;
  const char *start = packing->job && root == 0
                          ? "the job"
                          : lua_pushfstring(L, packing->noun, root + !packing->job);
  const char *path = lua_tostring(L, packing->job && root == 0 ? -1 : -2);
  trace_push_where(L);
  if (problem)
    lua_pushfstring(L, "cannot move %s%s, a %s, to another thread: %s", start, path, what, problem);
  else
    lua_pushfstring(L, "cannot copy %s%s to another thread: it is a %s%s", start, path,
                    strcmp(what, LUA_FILEHANDLE) == 0 ? "file handle" : what,
                    object_mover(L, index) ? MOVING_HINT : "");
  lua_concat(L, 2);
  lua_error(L);
  UNREACHABLE();
}

static void need_table(Packer *packer, int slot) {
  if (!lua_isnil(packer->L, packer->base + slot)) return;
  lua_newtable(packer->L);
  lua_replace(packer->L, packer->base + slot);
}

/* Functions */

typedef struct Dump {
  luaL_Buffer buffer;
  bool begun;
  int result; /* the slot for the finished string */
} Dump;

static int add_code(lua_State *L, const void *code, size_t size, void *state) {
  Dump *dump = state;
  if (!dump->begun) luaL_buffinit(L, &dump->buffer);
  dump->begun = true;
  if (code) {
    luaL_addlstring(&dump->buffer, code, size);
  } else {
    luaL_pushresult(&dump->buffer);
    lua_replace(L, dump->result);
  }
  return 0;
}

static void put_code(Packer *packer, Tag tag, int index) {
  lua_State *L = packer->L;
  static const RegistryKey dumps = {"k"}; /* from a function to its dump */
  registry_push_table(L, &dumps);
  lua_pushvalue(L, index);
  if (lua_rawget(L, -2) == LUA_TNIL) {
    Dump dump = {.result = lua_gettop(L)};
    lua_pushvalue(L, index);
    lua_dump(L, add_code, &dump, false);
    if (LUA_VERSION_NUM < 505) add_code(L, NULL, 0, &dump); /* 5.5 makes this last call itself */
    lua_pushvalue(L, dump.result);
    lua_rawset(L, dump.result - 1);
  }
  put(packer, tag, NULL, 0);
  put_string(packer, -1);
  lua_pop(L, 2);
}

static bool is_environment(lua_State *L, const char *name) {
  lua_pushglobaltable(L);
  bool globals = lua_rawequal(L, -1, -2);
  lua_pop(L, 1);
  return globals || strcmp(name, "_ENV") == 0;
}

static bool is_plain(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TFUNCTION || lua_iscfunction(L, index)) return false;
  const char *name = lua_getupvalue(L, index, 1);
  if (!name) return true;
  lua_pop(L, 1);
  return strcmp(name, "_ENV") == 0 && !lua_upvalueid(L, index, 2);
}

static void put_c_function(Packer *packer, int index) {
  struct {
    lua_CFunction address;
    uint8_t upvalues;
  } header = {lua_tocfunction(packer->L, index), 0};
  while (header.upvalues < UINT8_MAX && lua_upvalueid(packer->L, index, header.upvalues + 1))
    header.upvalues++;
  put(packer, TAG_C_FUNCTION, &header, sizeof header.address + 1);
}

/* Tables and functions */

static void put_value(Packer *packer, int index);

/* A table that looked like a sentinel may have been filled since it got its name. */
static bool put_name(Packer *packer, int index) {
  lua_State *L = packer->L;
  int name = lua_gettop(L) + 1;
  lua_pushvalue(L, index);
  bool named = lua_rawget(L, packer->base + NAMES) != LUA_TNIL;
  bool is_sentinel = named && lua_rawgeti(L, name, 3) && lua_toboolean(L, -1);
  if (is_sentinel) named = is_empty_table(L, index);
  if (named) put(packer, is_sentinel ? TAG_SENTINEL : TAG_NAMED, NULL, 0);
  for (int part = 1; named && part <= 2; part++) {
    lua_rawgeti(L, name, part);
    put_value(packer, lua_gettop(L));
  }
  lua_settop(L, name - 1);
  return named;
}

static void load_names(Packer *packer, bool afresh) {
  names_push(packer->L, packer->loop, afresh);
  lua_replace(packer->L, packer->base + NAMES);
  packer->has_names = true;
  packer->fresh_names = afresh;
}

/* Pops a value that every state has, and puts its tag if the value at `index` is the same. */
static bool put_if_same(Packer *packer, int index, Tag tag) {
  bool same = lua_rawequal(packer->L, -1, index);
  lua_pop(packer->L, 1);
  if (same) put(packer, tag, NULL, 0);
  return same;
}

static bool put_known(Packer *packer, int index) {
  lua_State *L = packer->L;
  if (!packer->has_names) {
    need_table(packer, NUMBERS);
    need_table(packer, OBJECTS);
    load_names(packer, false);
  }
  lua_pushvalue(L, index);
  bool met = lua_rawget(L, packer->base + NUMBERS) != LUA_TNIL;
  if (met) put(packer, TAG_REFERENCE, &(uint32_t){(uint32_t)lua_tointeger(L, -1)}, 4);
  lua_pop(L, 1);
  if (met) return true;
  error_push_cancellation(L, packer->loop);
  if (put_if_same(packer, index, TAG_CANCELLED)) return true;
  /* What sets a worker up cannot rely on any module being there. */
  return !packer->packing.by_address && put_name(packer, index);
}

static void announce_table(Packer *packer) {
  put(packer, TAG_TABLE, &(TableHeader){0}, sizeof(TableHeader));
  uint32_t place = (uint32_t)(packer->size - sizeof(TableHeader));
  if (packer->first_header)
    memcpy(packer->bytes + packer->last_header, &place, sizeof place);
  else
    packer->first_header = place;
  packer->last_header = place;
}

static void put_object(Packer *packer, int index) {
  lua_State *L = packer->L;
  if (put_known(packer, index)) return;
  if (lua_istable(L, index)) {
    announce_table(packer);
  } else if (!lua_iscfunction(L, index)) {
    put_code(packer, TAG_FUNCTION, index);
  } else if (packer->packing.by_address) {
    put_c_function(packer, index);
  } else { /* it may have been added to its module of late */
    if (!packer->fresh_names) load_names(packer, true);
    if (!put_name(packer, index)) refuse(packer, index, NULL);
    return;
  }
  lua_pushvalue(L, index);
  lua_rawseti(L, packer->base + OBJECTS, ++packer->announced);
  lua_pushvalue(L, index);
  lua_pushinteger(L, packer->announced);
  lua_rawset(L, packer->base + NUMBERS);
}

static void put_channel(Packer *packer, int index) {
  if (!endpoint_channel(packer->L, packer->loop, index)) refuse(packer, index, NULL);
  need_table(packer, CHANNELS);
  put(packer, TAG_CHANNEL, &packer->channels, sizeof packer->channels);
  lua_pushvalue(packer->L, index);
  lua_rawseti(packer->L, packer->base + CHANNELS, ++packer->channels);
}

static void prepare_to_move(Packer *packer, int index) {
  lua_State *L = packer->L;
  const Mover *mover = object_mover(L, index);
  if (!mover) refuse(packer, index, NULL);
  const char *problem = mover->prepare(L, packer->loop, lua_touserdata(L, index));
  if (problem) refuse(packer, index, problem);
}

/* MOVING lists the objects, and also maps each to its place, so that it has only one parcel. */
static void put_parcel(Packer *packer, int index) {
  lua_State *L = packer->L;
  if (!packer->may_move) refuse(packer, index, NULL);
  need_table(packer, MOVING);
  lua_pushvalue(L, index);
  bool met = lua_rawget(L, packer->base + MOVING) != LUA_TNIL;
  uint32_t place = met ? (uint32_t)lua_tointeger(L, -1) : packer->parcels;
  lua_pop(L, 1);
  put(packer, TAG_PARCEL, &place, sizeof place);
  if (met) return;
  prepare_to_move(packer, index);
  lua_pushvalue(L, index);
  lua_rawseti(L, packer->base + MOVING, ++packer->parcels);
  lua_pushvalue(L, index);
  lua_pushinteger(L, place);
  lua_rawset(L, packer->base + MOVING);
}

/* The index is absolute. */
static void put_value(Packer *packer, int index) {
  lua_State *L = packer->L;
  switch (lua_type(L, index)) {
  case LUA_TNIL:
    put(packer, TAG_NIL, NULL, 0);
    break;
  case LUA_TBOOLEAN:
    put(packer, lua_toboolean(L, index) ? TAG_TRUE : TAG_FALSE, NULL, 0);
    break;
  case LUA_TNUMBER:
    put_number(packer, index);
    break;
  case LUA_TSTRING:
    put_string(packer, index);
    break;
  case LUA_TLIGHTUSERDATA:
    put(packer, TAG_POINTER, &(void *){lua_touserdata(L, index)}, sizeof(void *));
    packer->may_move &= lua_touserdata(L, index) != &message_copies_only;
    break;
  case LUA_TTABLE:
  case LUA_TFUNCTION:
    put_object(packer, index);
    break;
  default:
    if (object_mover(L, index))
      put_parcel(packer, index);
    else if (!job_promise_test(L, packer->loop, index) || !put_known(packer, index))
      put_channel(packer, index);
  }
}

/* Bodies. The object is on top, at `index`. */

static void put_table_body(Packer *packer, int index) {
  lua_State *L = packer->L;
  size_t place = packer->first_header;
  uint32_t next;
  memcpy(&next, packer->bytes + place, sizeof next);
  packer->first_header = next;
  TableHeader header = {0};
  for (lua_pushnil(L); lua_next(L, index); lua_settop(L, index + 1)) {
    if (!header.pairs && lua_isinteger(L, -2) && lua_tointeger(L, -2) == header.items + 1) {
      header.items++;
    } else {
      header.pairs++;
      put_value(packer, index + 1);
    }
    put_value(packer, index + 2);
  }
  memcpy(packer->bytes + place, &header, sizeof header);
  if (!lua_getmetatable(L, index)) {
    put(packer, TAG_NIL, NULL, 0);
    return;
  }
  error_push_metatable(L);
  if (!put_if_same(packer, index + 1, TAG_ERROR_METATABLE)) put_value(packer, index + 1);
}

/* Returns false, and notes it, if no function before this one has that upvalue. */
static bool put_shared_upvalue(Packer *packer, int index, int upvalue) {
  lua_State *L = packer->L;
  void *identity = lua_upvalueid(L, index, upvalue);
  if (lua_rawgetp(L, packer->base + NUMBERS, identity) == LUA_TNIL) {
    lua_pushinteger(L, (lua_Integer)packer->written << 8 | upvalue);
    lua_rawsetp(L, packer->base + NUMBERS, identity);
    return false;
  }
  struct {
    uint32_t function;
    uint8_t upvalue;
  } first = {(uint32_t)(lua_tointeger(L, -1) >> 8), (uint8_t)lua_tointeger(L, -1)};
  put(packer, TAG_SHARED_UPVALUE, &first, 5);
  return true;
}

static void put_function_body(Packer *packer, int index) {
  lua_State *L = packer->L;
  const char *name;
  for (int i = 1; (name = lua_getupvalue(L, index, i)); i++, lua_settop(L, index)) {
    if (is_environment(L, name))
      put(packer, TAG_GLOBALS, NULL, 0);
    else if (!put_shared_upvalue(packer, index, i))
      put_value(packer, index + 1);
  }
}

static void end_section(Packer *packer) {
  lua_State *L = packer->L;
  put(packer, TAG_END, NULL, 0);
  for (int index = packer->base + SLOTS; packer->written < packer->announced;) {
    if (lua_rawgeti(L, packer->base + OBJECTS, ++packer->written) == LUA_TTABLE)
      put_table_body(packer, index);
    else
      put_function_body(packer, index);
    lua_settop(L, index - 1);
  }
}

static void free_parcels(Message *message) {
  while (message->parcel_count) {
    Parcel *parcel = message->parcels[--message->parcel_count];
    if (parcel->is_full) parcel->mover->discard(parcel->contents, parcel->forks != library_forks);
    free(parcel);
  }
}

/* Gives the message its parcels, still empty. Returns false if there is no memory. */
static bool add_parcels(const Packer *packer, Message *message) {
  lua_State *L = packer->L;
  while (message->parcel_count < packer->parcels) {
    lua_rawgeti(L, packer->base + MOVING, message->parcel_count + 1);
    Parcel empty = {object_mover(L, -1), lua_touserdata(L, -1), .forks = library_forks};
    lua_pop(L, 1);
    Parcel *parcel = malloc(sizeof *parcel + empty.mover->parcel_size);
    if (!parcel) return false;
    *parcel = empty;
    message->parcels[message->parcel_count++] = parcel;
  }
  return true;
}

/* Nothing raises once the channels are held. */
static Message *seal(Packer *packer, size_t first_section) {
  lua_State *L = packer->L;
  size_t padded = (packer->size / PADDING + 1) * PADDING;
  const Packing *packing = &packer->packing;
  size_t capacity = padded + ((size_t)packer->channels + packer->parcels) * sizeof(void *);
  /* A finaliser may have closed one since it was met. */
  for (uint32_t i = 1; i <= packer->parcels; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, packer->base + MOVING, i);
    prepare_to_move(packer, lua_gettop(L));
  }
  for (uint32_t i = 1; i <= packer->channels; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, packer->base + CHANNELS, i);
    if (!endpoint_channel(L, packer->loop, -1))
      luaL_error(L, "cannot copy a channel that is finalised");
  }
  Message *message = packing->spent;
  if (!message || capacity > message->capacity) {
    char *block = malloc(packing->head + sizeof *message + capacity);
    if (!block) raise_no_memory(L);
    message = (Message *)(void *)(block + packing->head);
    *message = (Message){.capacity = (uint32_t)capacity, .is_tail = packing->head > 0};
  }
  message->size = (uint32_t)packer->size;
  message->first_section = (uint32_t)first_section;
  message->channels = (void *)(message->bytes + padded);
  message->parcels = (void *)(message->channels + packer->channels);
  if (!add_parcels(packer, message)) {
    free_parcels(message);
    if (message != packing->spent) free((char *)message - packing->head);
    raise_no_memory(L);
  }
  message->channel_count = packer->channels;
  memcpy(message->bytes, packer->bytes, packer->size);
  for (uint32_t i = 0; i < packer->channels; i++) {
    lua_rawgeti(L, packer->base + CHANNELS, i + 1);
    message->channels[i] = endpoint_channel(L, packer->loop, -1);
    lua_pop(L, 1);
  }
  if (packer->channels) shared_channels_retain(message);
  return message;
}

Message *message_pack(lua_State *L, Loop *loop, Packing packing) {
  char start[1024];
  Packer packer = {
      L, loop, packing, .base = lua_gettop(L) + 1, .bytes = start, .capacity = sizeof start};
  luaL_checkstack(L, SLOTS + LUA_MINSTACK, NULL);
  lua_settop(L, packer.base + SLOTS - 1);
  if (packing.job) {
    if (is_plain(L, packing.first))
      put_code(&packer, TAG_PLAIN_FUNCTION, packing.first);
    else
      put_value(&packer, packing.first);
    end_section(&packer);
  }
  size_t first_section = packer.size;
  packer.may_move = packing.moves;
  for (int i = packing.job; i < packing.count; i++) put_value(&packer, packing.first + i);
  end_section(&packer);
  Message *message = seal(&packer, first_section);
  lua_settop(L, packer.base - 1);
  return message;
}

void message_commit(Message *message) {
  for (uint32_t i = 0; i < message->parcel_count; i++) {
    Parcel *parcel = message->parcels[i];
    parcel->mover->pack(parcel->object, parcel->contents);
    parcel->object = NULL;
    parcel->is_full = true;
  }
}

void message_free(Message *message) {
  if (message) free_parcels(message);
  if (message && message->channel_count) shared_channels_release(message);
  if (message && !message->is_tail) free(message);
}
