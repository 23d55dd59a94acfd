/* For libFuzzer: wherever a head is cut, going on from there gives what starting afresh gives, and
 * a verdict never changes with later bytes. A request's fields also survive a trip through a Lua
 * table. The first bytes choose between request and response, the limit and the cuts. */
#include "http/fields.h"

#include <stdlib.h>

#include <lauxlib.h>

#define SETTINGS 3
#define MAX_INPUT 65536

typedef struct Input {
  const char *data;
  size_t size, max;
  bool response, bodiless;
} Input;

/* Parses a copy at the end of an array, so that the sanitizer sees a read past `size` bytes. */
static HeadResult parse(Head *head, const Input *input, size_t size, HeadProgress progress) {
  static char room[MAX_INPUT];
  const char *copy = memcpy(room + MAX_INPUT - size, input->data, size);
  memset(head, 0xa5, offsetof(Head, fields[8])); /* The parser must not count on what was there. */
  return input->response
             ? head_parse_response(head, copy, size, input->max, progress, input->bodiless)
             : head_parse_request(head, copy, size, input->max, progress);
}

static void expect_same(HeadResult result, const Head *a, const Head *b) {
  if (result == HEAD_MORE && a->progress != b->progress) abort();
  if (result == HEAD_BAD && (a->status != b->status || a->error != b->error)) abort();
  if (result != HEAD_DONE) return;
  if (a->size != b->size || a->length != b->length || a->keep_alive != b->keep_alive) abort();
  if (a->field_count != b->field_count || a->status != b->status) abort();
  for (size_t i = 0; i < a->field_count; i++) {
    const Field *field = &a->fields[i];
    if (field->value.start != b->fields[i].value.start) abort();
    if (field->value.size != b->fields[i].value.size) abort();
    if (field->value.start + field->value.size >= a->size) abort();
  }
}

static void check_cuts(const Input *input, uint8_t seed, HeadResult verdict, const Head *whole) {
  static Head fresh, resumed;
  size_t longest = 1 + seed % 32 + input->size / 64;
  HeadProgress progress = 0;
  HeadResult result = HEAD_MORE;
  for (size_t size = 0; size < input->size && result == HEAD_MORE; progress = resumed.progress) {
    seed = (uint8_t)(seed * 73 + 41);
    size += 1 + seed % longest;
    if (size > input->size) size = input->size;
    result = parse(&resumed, input, size, progress);
    if (result != parse(&fresh, input, size, 0)) abort();
    expect_same(result, &resumed, &fresh);
  }
  if (result != verdict) abort();
  expect_same(verdict, &resumed, whole);
}

/* An error here ends the process, since nothing catches it. */
static void check_table(lua_State *L, const Input *input, const Head *head) {
  static Head again;
  fields_push_cache(L);
  fields_push(L, head, input->data, 1);
  lua_pop(L, 1);
  fields_push(L, head, input->data, 1); /* This one comes from the cache. */
  lua_remove(L, 1);
  if (lua_gettop(L) != 1) abort();
  if (input->response) return;
  Buffer buffer;
  buffer_init(L, &buffer);
  buffer_add_literal(&buffer, "GET / HTTP/1.");
  buffer_add_count(&buffer, (uint64_t)head->minor);
  buffer_add_literal(&buffer, "\r\n");
  FieldsMet met = fields_write(L, 1, &buffer, 0);
  buffer_add_literal(&buffer, "\r\n");
  if (met.kinds != head->kinds || lua_gettop(L) != 2) abort();
  HeadResult result = head_parse_request(&again, buffer.data, buffer.size, SIZE_MAX, 0);
  if (result == HEAD_BAD && head->field_count > HEAD_MAX_FIELDS) return; /* A Host was added. */
  if (result != HEAD_DONE || again.size != buffer.size) abort();
  if (again.length != head->length || again.keep_alive != head->keep_alive) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static Head whole;
  if (size <= SETTINGS || size > MAX_INPUT) return 0;
  Input input = {.data = (const char *)data + SETTINGS,
                 .size = size - SETTINGS,
                 .max = data[0] & 4 ? data[1] : SIZE_MAX,
                 .response = data[0] & 1,
                 .bodiless = data[0] & 2};
  HeadResult verdict = parse(&whole, &input, input.size, 0);
  check_cuts(&input, data[2], verdict, &whole);
  if (verdict != HEAD_DONE) return 0;
  lua_State *L = luaL_newstate();
  check_table(L, &input, &whole);
  lua_close(L);
  return 0;
}
