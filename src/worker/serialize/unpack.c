#include "worker/serialize/message.h"

#include "worker/channel/shared_channel.h"

#include <string.h>

/* Its list of objects is at `objects` on the stack. Above that is a list of each table's
 * header, which is needed again for the body, and then one of the objects for its parcels. */
typedef struct Unpacker {
  lua_State *L;
  Loop *loop;
  const Message *message;
  size_t offset;
  int objects, earlier;
  uint32_t earlier_count, count;
  size_t promised; /* entries that tables have been given room for */
} Unpacker;

static _Noreturn void damaged(const Unpacker *unpacker) {
  luaL_error(unpacker->L, "a message between threads is damaged");
  UNREACHABLE();
}

ALWAYS_INLINE const char *skip(Unpacker *unpacker, size_t size) {
  if (UNLIKELY(size > unpacker->message->size - unpacker->offset)) damaged(unpacker);
  unpacker->offset += size;
  return unpacker->message->bytes + unpacker->offset - size;
}

#define TAKE(unpacker, type)                                                                       \
  (*(type *)memcpy(&(type){0}, skip(unpacker, sizeof(type)), sizeof(type)))

static const char *take_text(Unpacker *unpacker, Tag tag, size_t *length) {
  if (tag != TAG_SHORT_STRING && tag != TAG_STRING) damaged(unpacker);
  *length = tag == TAG_STRING ? TAKE(unpacker, size_t) : TAKE(unpacker, uint8_t);
  return skip(unpacker, *length);
}

static void push_text(Unpacker *unpacker, Tag tag) {
  size_t length;
  const char *text = take_text(unpacker, tag, &length);
  lua_pushlstring(unpacker->L, text, length);
}

static void push_code(Unpacker *unpacker) {
  size_t length;
  const char *code = take_text(unpacker, TAKE(unpacker, uint8_t), &length);
  if (luaL_loadbufferx(unpacker->L, code, length, "=copy", "b") != LUA_OK) lua_error(unpacker->L);
}

static void push_c_function(Unpacker *unpacker) {
  lua_CFunction address = TAKE(unpacker, lua_CFunction);
  int upvalues = TAKE(unpacker, uint8_t);
  luaL_checkstack(unpacker->L, upvalues + LUA_MINSTACK, NULL);
  lua_settop(unpacker->L, lua_gettop(unpacker->L) + upvalues);
  lua_pushcclosure(unpacker->L, address, upvalues);
}

static void number_object(Unpacker *unpacker) {
  lua_State *L = unpacker->L;
  for (int list = 0; unpacker->count == 0 && list < 2; list++) {
    lua_newtable(L);
    lua_replace(L, unpacker->objects + list);
  }
  lua_pushvalue(L, -1);
  lua_rawseti(L, unpacker->objects, ++unpacker->count);
}

static void push_table(Unpacker *unpacker) {
  TableHeader header = TAKE(unpacker, TableHeader);
  unpacker->promised += (size_t)header.items + header.pairs;
  if (unpacker->promised > unpacker->message->size) damaged(unpacker);
  lua_createtable(unpacker->L, (int)header.items, (int)header.pairs);
  number_object(unpacker);
  lua_pushinteger(unpacker->L, (lua_Integer)((uint64_t)header.items << 32 | header.pairs));
  lua_rawseti(unpacker->L, unpacker->objects + 1, unpacker->count);
}

static void push_numbered(Unpacker *unpacker) {
  uint32_t number = TAKE(unpacker, uint32_t);
  if (number == 0 || number > unpacker->earlier_count + unpacker->count) damaged(unpacker);
  if (number <= unpacker->earlier_count)
    lua_rawgeti(unpacker->L, unpacker->earlier, number);
  else
    lua_rawgeti(unpacker->L, unpacker->objects, number - unpacker->earlier_count);
}

static void push_named(Unpacker *unpacker) {
  push_text(unpacker, TAKE(unpacker, uint8_t));
  Tag tag = TAKE(unpacker, uint8_t);
  if (tag == TAG_NIL)
    lua_pushnil(unpacker->L);
  else
    push_text(unpacker, tag);
  names_resolve(unpacker->L);
}

static void push_channel(Unpacker *unpacker) {
  uint32_t place = TAKE(unpacker, uint32_t);
  if (place >= unpacker->message->channel_count) damaged(unpacker);
  endpoint_push(unpacker->L, unpacker->loop, unpacker->message->channels[place], 0);
}

static void push_arrival(Unpacker *unpacker) {
  lua_State *L = unpacker->L;
  uint32_t place = TAKE(unpacker, uint32_t);
  if (place >= unpacker->message->parcel_count) damaged(unpacker);
  if (lua_rawgeti(L, unpacker->objects + 2, place + 1) != LUA_TNIL) return;
  const Mover *mover = unpacker->message->parcels[place]->mover;
  lua_pushstring(L, mover->module);
  lua_insert(L, -2);
  names_resolve(L);
  lua_pop(L, 1);
  mover->create(L, unpacker->loop);
  lua_pushvalue(L, -1);
  lua_rawseti(L, unpacker->objects + 2, place + 1);
}

/* A job's first section has met none of them. */
static void empty_parcels(const Unpacker *unpacker) {
  lua_State *L = unpacker->L;
  for (uint32_t i = 0; i < unpacker->message->parcel_count; i++, lua_pop(L, 1)) {
    Parcel *parcel = unpacker->message->parcels[i];
    if (lua_rawgeti(L, unpacker->objects + 2, i + 1) == LUA_TNIL || !parcel->is_full) continue;
    parcel->is_full = false;
    parcel->mover->unpack(lua_touserdata(L, -1), parcel->contents);
  }
  lua_remove(L, unpacker->objects + 2);
}

/* Returns false if the tag is not that of a scalar. */
ALWAYS_INLINE bool push_scalar(Unpacker *unpacker, Tag tag) {
  lua_State *L = unpacker->L;
  switch (tag) {
  case TAG_NIL:
    lua_pushnil(L);
    break;
  case TAG_FALSE:
  case TAG_TRUE:
    lua_pushboolean(L, tag == TAG_TRUE);
    break;
  case TAG_BYTE:
    lua_pushinteger(L, TAKE(unpacker, uint8_t));
    break;
  case TAG_INTEGER:
    lua_pushinteger(L, TAKE(unpacker, lua_Integer));
    break;
  case TAG_FLOAT:
    lua_pushnumber(L, TAKE(unpacker, lua_Number));
    break;
  default:
    return false;
  }
  return true;
}

static void push_tagged(Unpacker *unpacker, Tag tag) {
  if (push_scalar(unpacker, tag)) return;
  lua_State *L = unpacker->L;
  switch (tag) {
  case TAG_SHORT_STRING:
  case TAG_STRING:
    push_text(unpacker, tag);
    break;
  case TAG_TABLE:
    push_table(unpacker);
    break;
  case TAG_REFERENCE:
    push_numbered(unpacker);
    break;
  case TAG_POINTER:
    lua_pushlightuserdata(L, TAKE(unpacker, void *));
    break;
  case TAG_FUNCTION:
  case TAG_PLAIN_FUNCTION:
    push_code(unpacker);
    if (tag == TAG_FUNCTION) number_object(unpacker);
    break;
  case TAG_C_FUNCTION:
    push_c_function(unpacker);
    number_object(unpacker);
    break;
  case TAG_GLOBALS:
    lua_pushglobaltable(L);
    break;
  case TAG_NAMED:
  case TAG_SENTINEL:
    push_named(unpacker);
    if (tag == TAG_NAMED || is_empty_table(L, -1)) break;
    lua_pop(L, 1); /* this side has filled it, so it is data after all */
    lua_newtable(L);
    break;
  case TAG_ERROR_METATABLE:
    error_push_metatable(L);
    break;
  case TAG_CANCELLED:
    error_push_cancellation(L, unpacker->loop);
    break;
  case TAG_CHANNEL:
    push_channel(unpacker);
    break;
  case TAG_PARCEL:
    push_arrival(unpacker);
    break;
  default:
    damaged(unpacker);
  }
}

static void push_value(Unpacker *unpacker) { push_tagged(unpacker, TAKE(unpacker, uint8_t)); }

/* Bodies. The object is on top. */

/* What an object's finaliser releases belongs to the original, so a copy is not marked for one. */
static void set_metatable(lua_State *L) {
  int metatable = lua_gettop(L);
  lua_pushliteral(L, "__gc");
  lua_pushvalue(L, -1);
  bool finalises = lua_rawget(L, metatable) != LUA_TNIL;
  if (finalises) {
    lua_pushvalue(L, -2);
    lua_pushnil(L);
    lua_rawset(L, metatable);
  }
  lua_pushvalue(L, metatable);
  lua_setmetatable(L, metatable - 1);
  if (finalises) lua_rawset(L, metatable);
  lua_settop(L, metatable - 1);
}

static void fill_table(Unpacker *unpacker, uint32_t number) {
  lua_State *L = unpacker->L;
  lua_rawgeti(L, unpacker->objects + 1, number);
  uint64_t header = (uint64_t)lua_tointeger(L, -1);
  lua_pop(L, 1);
  for (uint64_t i = 1; i <= header >> 32; i++) {
    push_value(unpacker);
    lua_rawseti(L, -2, (lua_Integer)i);
  }
  for (uint32_t i = 0; i < (uint32_t)header; i++) {
    push_value(unpacker);
    push_value(unpacker);
    lua_rawset(L, -3);
  }
  Tag tag = TAKE(unpacker, uint8_t);
  if (tag == TAG_NIL) return;
  push_tagged(unpacker, tag);
  if (!lua_istable(L, -1)) damaged(unpacker);
  set_metatable(L);
}

static void share_upvalue(Unpacker *unpacker, int upvalue) {
  lua_State *L = unpacker->L;
  push_numbered(unpacker);
  int other = TAKE(unpacker, uint8_t);
  if (!lua_isfunction(L, -1) || lua_iscfunction(L, -1) || lua_iscfunction(L, -2) ||
      !lua_upvalueid(L, -1, other))
    damaged(unpacker);
  lua_upvaluejoin(L, -2, upvalue, -1, other);
  lua_pop(L, 1);
}

static void fill_function(Unpacker *unpacker) {
  for (int i = 1; lua_upvalueid(unpacker->L, -1, i); i++) {
    Tag tag = TAKE(unpacker, uint8_t);
    if (tag == TAG_SHARED_UPVALUE) {
      share_upvalue(unpacker, i);
    } else {
      push_tagged(unpacker, tag);
      lua_setupvalue(unpacker->L, -2, i);
    }
  }
}

int message_push_scalars(lua_State *L, const Message *message, size_t offset) {
  Unpacker unpacker = {.L = L, .message = message, .offset = offset};
  int count = 0;
  for (Tag tag; (tag = TAKE(&unpacker, uint8_t)) != TAG_END; count++) {
    if (count < MAX_SCALARS && push_scalar(&unpacker, tag)) continue;
    lua_pop(L, count);
    return -1;
  }
  return count;
}

int message_unpack(lua_State *L, Loop *loop, const Message *message, size_t offset, int earlier) {
  Unpacker unpacker = {L, loop, message, offset, .objects = lua_gettop(L) + 1, .earlier = earlier};
  if (earlier && lua_istable(L, earlier)) unpacker.earlier_count = (uint32_t)lua_rawlen(L, earlier);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  lua_settop(L, unpacker.objects + 1);
  if (message->parcel_count) lua_newtable(L);
  int count = 0;
  for (Tag tag; (tag = TAKE(&unpacker, uint8_t)) != TAG_END;) {
    push_tagged(&unpacker, tag);
    if (++count % 8 == 0) luaL_checkstack(L, 2 * LUA_MINSTACK, "too many values");
  }
  for (uint32_t number = 1; number <= unpacker.count; number++, lua_pop(L, 1)) {
    if (lua_rawgeti(L, unpacker.objects, number) == LUA_TTABLE)
      fill_table(&unpacker, number);
    else
      fill_function(&unpacker);
  }
  if (message->parcel_count) empty_parcels(&unpacker);
  lua_remove(L, unpacker.objects + 1);
  return count;
}
