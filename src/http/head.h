/* The parser of HTTP/1.1 heads: a start line and its fields. It is a pure function over bytes,
 * which allocates nothing and gives places in its input.
 *
 * A request must be exactly what RFC 9112 describes, since a proxy in front may read anything else
 * in another way. A response may also have bare LFs, folded lines and white space before a colon.
 */
#ifndef EVLOOP_HTTP_HEAD_H
#define EVLOOP_HTTP_HEAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

enum { HEAD_MAX_FIELDS = 256, HEAD_MAX_SIZE = (1 << 24) - 1 };

/* The lengths of a body that are not a count of bytes. */
enum { HEAD_CHUNKED = -1, HEAD_UNTIL_CLOSE = -2 };

/* The fields that mean something to the library. */
typedef enum FieldKind {
  FIELD_OTHER,
  FIELD_ACCEPT_ENCODING,
  FIELD_CONNECTION,
  FIELD_CONTENT_ENCODING,
  FIELD_CONTENT_LENGTH,
  FIELD_CONTENT_TYPE,
  FIELD_COOKIE,
  FIELD_DATE,
  FIELD_EXPECT,
  FIELD_HOST,
  FIELD_KEEP_ALIVE,
  FIELD_SET_COOKIE,
  FIELD_TRANSFER_ENCODING,
  FIELD_UPGRADE,
  FIELD_USER_AGENT
} FieldKind;

/* A set of kinds is a sum of these. */
#define FIELD_BIT(kind) (1u << (kind))

/* A place in the input. It holds no pointer, so it is as good for a copy of the head. */
typedef struct Span {
  uint32_t start, size;
} Span;

typedef struct Field {
  Span name, value; /* The value has no white space at its ends. */
  FieldKind kind;
  bool folded; /* The value has line breaks in it. */
} Field;

typedef enum HeadResult { HEAD_DONE, HEAD_MORE, HEAD_BAD } HeadResult;

/* How far an incomplete head has been checked. It is never negative, and fits a Lua integer. */
typedef int64_t HeadProgress;

/* The parser's output, which needs no initialising. */
typedef struct Head {
  HeadProgress progress; /* After HEAD_MORE. */
  const char *error;     /* After HEAD_BAD: a static phrase that names the cause. */
  int status;            /* A response's own; after HEAD_BAD, the one to refuse a request with. */

  size_t size; /* Includes the blank line, and any empty lines before the start line. */
  int minor;   /* 0 for HTTP/1.0, and otherwise 1. */
  Span method, target;
  Span path;  /* Not decoded. "*" for OPTIONS *; empty, which means "/", for "http://host". */
  Span query; /* What follows the "?". */
  Span reason;

  int64_t length; /* Of the body: 0 for none, a count, HEAD_CHUNKED or HEAD_UNTIL_CLOSE. */
  bool keep_alive;
  bool expect;  /* The client waits for "100 Continue". */
  bool upgrade; /* There is an Upgrade field, and Connection names it. */

  unsigned kinds; /* The set of the fields' kinds. */
  size_t field_count;
  Field fields[HEAD_MAX_FIELDS + 1]; /* The authority of an absolute target stands in for Host. */
} Head;

/* Parses the request head at the start of `data`, which may be at most `max` bytes long.
 * `progress` is 0, or the head's `progress` from a call that had fewer of the same bytes. It never
 * changes the result, but keeps the cost linear when a head arrives in many pieces.
 * CONNECT is refused with 501. */
HeadResult head_parse_request(Head *head, const char *data, size_t size, size_t max,
                              HeadProgress progress);

/* The same for a response. `bodiless` says that it answers HEAD or CONNECT, and so has no body
 * whatever its fields say; the parser knows that of 1xx, 204 and 304. */
HeadResult head_parse_response(Head *head, const char *data, size_t size, size_t max,
                               HeadProgress progress, bool bodiless);

/* The kind of a name that is a token, in any letter case. */
FieldKind head_field_kind(const char *name, size_t size);

/* The name of a kind, in lower case; NULL for FIELD_OTHER. */
const char *head_field_name(FieldKind kind);

/* Whether the text may be sent as a method or a field's name; as a field's value. */
bool head_is_token(const char *text, size_t size);
bool head_is_value(const char *text, size_t size);

/* Whether a list with commas has `word`, in any letter case. `word` has only small letters,
 * digits and hyphens. */
bool head_list_has(const char *list, size_t size, const char *word);

/* The value of a Content-Length, or -1 unless it is all digits and fits. */
int64_t head_parse_length(const char *text, size_t size);

/* -1 unless the byte is a hexadecimal digit. */
static inline int hex_value(char digit) {
  if (digit >= '0' && digit <= '9') return digit - '0';
  if (digit >= 'a' && digit <= 'f') return digit - 'a' + 10;
  if (digit >= 'A' && digit <= 'F') return digit - 'A' + 10;
  return -1;
}

/* For each byte that a token may have, its lower case; 0 for the others. */
extern const char head_token_lower[256];

#pragma GCC visibility pop

#endif
