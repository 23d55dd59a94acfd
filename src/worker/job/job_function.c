/* A job's function on the worker's side. Its upvalues are copies, so a change to them would be
 * lost, and is looked for after the job. The same check lets the next job with the very same
 * function and upvalues use this copy again, which spares loading it. */
#include "worker/pool/worker_pool.h"

#include <stdlib.h>
#include <string.h>

#define LARGEST_KEPT ((size_t)64 << 10)

enum { FUNCTION = 1, OBJECTS };

/* After the digests come the bytes that it was made from, if it is kept. */
typedef struct Copy {
  size_t size, count;
  uint64_t digests[];
} Copy;

Code *code_new(const Message *message) {
  if (message->bytes[0] != TAG_PLAIN_FUNCTION) return NULL;
  uint32_t size = message->first_section;
  Code *code = malloc(sizeof *code + sizeof *message + size);
  if (!code) return NULL;
  *code = (Code){1, (Message *)(void *)(code + 1)};
  *code->message = (Message){.size = size, .first_section = size};
  memcpy(code->message->bytes, message->bytes, size);
  return code;
}

Code *code_retain(Code *code) {
  atomic_fetch_add_explicit(&code->references, 1, memory_order_relaxed);
  return code;
}

void code_release(Code *code) {
  if (code && --code->references == 0) free(code);
}

static uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15u;
  return hash ^ hash >> 29;
}

static uint64_t digest_bytes(const char *bytes, size_t size) {
  uint64_t hash = size, word;
  for (; size >= sizeof word; bytes += sizeof word, size -= sizeof word)
    hash = mix(hash, *(uint64_t *)memcpy(&word, bytes, sizeof word));
  word = 0;
  return mix(hash, *(uint64_t *)memcpy(&word, bytes, size));
}

/* An object counts by its address, which the list of objects keeps from being used again. */
static uint64_t digest_value(lua_State *L, int index) {
  int type = lua_type(L, index);
  if (type == LUA_TSTRING) {
    size_t length;
    const char *text = lua_tolstring(L, index, &length);
    return digest_bytes(text, length);
  }
  if (lua_isinteger(L, index)) return mix(LUA_NUMTYPES, (uint64_t)lua_tointeger(L, index));
  if (type == LUA_TNUMBER)
    return digest_bytes((const char *)&(lua_Number){lua_tonumber(L, index)}, sizeof(lua_Number)) +
           1;
  return mix(mix(1, (uint64_t)type * 2 + (uint64_t)lua_toboolean(L, index)),
             (uintptr_t)lua_topointer(L, index));
}

/* The order of the pairs plays no part. */
static uint64_t digest_table(lua_State *L) {
  uint64_t sum = 0;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
    sum += mix(mix(1, digest_value(L, -2)), digest_value(L, -1));
  if (lua_getmetatable(L, -1)) {
    sum += digest_value(L, -1);
    lua_pop(L, 1);
  }
  return sum;
}

/* A pass over the list of objects on top, with a digest for each table and for each upvalue of a
 * function. It stores them, or else stops at the first that differs. */
typedef struct Walk {
  Copy *copy;
  bool stores;
  size_t position;
  lua_Integer object;
  int upvalue;
} Walk;

static bool visit(Walk *walk, uint64_t digest) {
  if (walk->stores) walk->copy->digests[walk->position] = digest;
  return walk->copy->digests[walk->position++] == digest;
}

static bool walk_objects(lua_State *L, Walk *walk) {
  bool same = true;
  for (lua_Integer count = (lua_Integer)lua_rawlen(L, -1); same && walk->object < count;) {
    walk->upvalue = 0;
    if (lua_rawgeti(L, -1, ++walk->object) == LUA_TTABLE) same = visit(walk, digest_table(L));
    while (same && lua_getupvalue(L, -1, walk->upvalue + 1)) {
      walk->upvalue++;
      same = visit(walk, digest_value(L, -1));
      lua_pop(L, 1);
    }
    lua_pop(L, 1);
  }
  return same;
}

static size_t count_digests(lua_State *L) {
  size_t count = 0;
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, -1); i > 0; i--, lua_pop(L, 1)) {
    count += lua_rawgeti(L, -1, i) == LUA_TTABLE;
    for (int upvalue = 1; lua_isfunction(L, -1) && lua_upvalueid(L, -1, upvalue); upvalue++)
      count++;
  }
  return count;
}

static bool is_unchanged(lua_State *L, int index, Walk *walk) {
  *walk = (Walk){.copy = lua_touserdata(L, index)};
  if (!walk->copy || walk->copy->count == 0) return true;
  lua_getiuservalue(L, index, OBJECTS);
  bool same = walk_objects(L, walk);
  lua_pop(L, 1);
  return same;
}

void job_function_check(lua_State *L, int index) {
  Walk walk;
  if (is_unchanged(L, index, &walk)) return;
  lua_getiuservalue(L, index, OBJECTS);
  int objects = lua_gettop(L);
  lua_rawgeti(L, objects, walk.object);
  const char *name = walk.upvalue ? lua_getupvalue(L, -1, walk.upvalue) : NULL;
  lua_settop(L, objects + 1);
  path_find(L, objects, walk.object - 1);
  lua_pushfstring(L,
                  "the job%s%s%s%s was changed, but it is a copy, so the change would be lost: "
                  "return the result instead",
                  lua_tostring(L, -1), name ? "'s upvalue '" : "", name ? name : "",
                  name ? "'" : "");
  lua_error(L);
}

static char *bytes_of(Copy *copy) { return (char *)(copy->digests + copy->count); }

static bool push_kept(lua_State *L, const Message *message, const Copies *copies) {
  for (int age = 1; age <= MAX_COPIES; age++) {
    int anchor = copies->anchors[(copies->next + MAX_COPIES - age) % MAX_COPIES];
    if (!anchor) break;
    anchor_push(L, anchor);
    Copy *copy = lua_touserdata(L, -1);
    Walk walk;
    if (copy->size == message->first_section &&
        memcmp(bytes_of(copy), message->bytes, copy->size) == 0 && is_unchanged(L, -1, &walk))
      return true;
    lua_pop(L, 1);
  }
  return false;
}

static void push_new(lua_State *L, Loop *loop, const Message *message, Copies *copies) {
  bool keeps = message->first_section <= LARGEST_KEPT && !message->channel_count;
  size_t size = keeps ? message->first_section : 0;
  message_unpack(L, loop, message, 0, 0);
  lua_insert(L, -2);
  size_t count = count_digests(L);
  Copy *copy = lua_newuserdatauv(L, sizeof *copy + count * sizeof(uint64_t) + size, OBJECTS);
  *copy = (Copy){size, count};
  memcpy(bytes_of(copy), message->bytes, size);
  lua_insert(L, -3);
  walk_objects(L, &(Walk){.copy = copy, .stores = true});
  lua_setiuservalue(L, -3, OBJECTS);
  lua_setiuservalue(L, -2, FUNCTION);
  if (!keeps) return;
  int anchor = anchor_new(L, loop, -1);
  if (copies->anchors[copies->next]) anchor_drop(L, loop, copies->anchors[copies->next]);
  copies->anchors[copies->next] = anchor;
  copies->next = (copies->next + 1) % MAX_COPIES;
}

/* Pushes the list of the copy's objects, and its function. */
static void push_copy(lua_State *L, Loop *loop, const Message *message, Copies *copies,
                      int *record) {
  if (message->channel_count || !push_kept(L, message, copies)) push_new(L, loop, message, copies);
  if (((const Copy *)lua_touserdata(L, -1))->count > 0) *record = anchor_new(L, loop, -1);
  lua_getiuservalue(L, -1, FUNCTION);
  lua_getiuservalue(L, -2, OBJECTS);
  lua_replace(L, -3);
}

static void push_shared(lua_State *L, Loop *loop, Code *code, Copies *copies, int *record) {
  if (UNLIKELY(code != copies->code)) {
    push_copy(L, loop, code->message, copies, record);
    int anchor = anchor_new(L, loop, -1);
    lua_pop(L, 2);
    if (copies->code) anchor_drop(L, loop, copies->code_anchor);
    code_release(copies->code);
    copies->code = code_retain(code);
    copies->code_anchor = anchor;
  }
  anchor_push(L, copies->code_anchor);
}

/* No check covers the _ENV of a function that has no other upvalue. */
static void restore_environment(lua_State *L) {
  lua_pushglobaltable(L);
  if (!lua_setupvalue(L, -2, 1)) lua_pop(L, 1);
}

/* `objects` is as `earlier` in message_unpack. */
static int push_arguments(lua_State *L, Loop *loop, const Message *message, int objects) {
  int count = message_push_scalars(L, message, message->first_section);
  if (count >= 0) return count;
  count = message_unpack(L, loop, message, message->first_section, objects);
  lua_remove(L, -count - 1);
  return count;
}

int job_function_push(lua_State *L, Loop *loop, Code *code, const Message *message, Copies *copies,
                      int *record) {
  if (code && record) {
    push_shared(L, loop, code, copies, record);
    restore_environment(L);
    return push_arguments(L, loop, message, 0);
  }
  int objects = lua_gettop(L) + 1;
  if (record)
    push_copy(L, loop, message, copies, record);
  else
    message_unpack(L, loop, code ? code->message : message, 0, 0);
  if (message->bytes[0] == TAG_PLAIN_FUNCTION) restore_environment(L);
  int count = push_arguments(L, loop, message, objects);
  lua_remove(L, objects);
  return count;
}
