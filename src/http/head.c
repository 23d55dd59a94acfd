/* A head is read a line at a time, which checks its syntax and notes where its parts are. What the
 * fields mean is judged once all of them are known. */
#include "head.h"

#include <string.h>

typedef unsigned char Byte;

/* Classes of bytes. */
enum {
  BLANK = 1,
  TOKEN = 2,
  TARGET = 4,
  VALUE = 8,
  LENIENT_VALUE = 16, /* RFC 9110, 5.5, lets a recipient keep the other control bytes. */
  HOST_NAME = 32,
  IP_LITERAL = 64
};

#define IN(c, low, high) ((c) >= (low) && (c) <= (high))
#define IS_ALNUM(c) (IN(c, '0', '9') || IN(c, 'a', 'z') || IN(c, 'A', 'Z'))
#define IS_UNRESERVED(c) (IS_ALNUM(c) || (c) == '-' || (c) == '.' || (c) == '_' || (c) == '~')
#define IS_TOKEN(c)                                                                                \
  (IS_UNRESERVED(c) || (c) == '!' || IN(c, '#', '\'') || IN(c, '*', '+') || (c) == '^' ||          \
   (c) == '`' || (c) == '|')
#define IS_HOST_NAME(c)                                                                            \
  (IS_UNRESERVED(c) || (c) == '!' || IN(c, '$', '+') || (c) == ';' || (c) == '=')
#define CLASSES_OF(c)                                                                              \
  (((c) == ' ' || (c) == '\t') * BLANK + IS_TOKEN(c) * TOKEN +                                     \
   ((c) > ' ' && (c) != 0x7f && (c) != '#') * TARGET +                                             \
   ((c) == '\t' || ((c) >= ' ' && (c) != 0x7f)) * VALUE +                                          \
   ((c) != 0 && (c) != '\r' && (c) != '\n') * LENIENT_VALUE + IS_HOST_NAME(c) * HOST_NAME +        \
   (IS_UNRESERVED(c) || (c) == ':' || (c) == '%') * IP_LITERAL)
#define LOWER_OF(c) (char)(IS_TOKEN(c) * ((c) + IN(c, 'A', 'Z') * ('a' - 'A')))

#define EACH_4(f, c) f(c), f((c) + 1), f((c) + 2), f((c) + 3)
#define EACH_16(f, c) EACH_4(f, c), EACH_4(f, (c) + 4), EACH_4(f, (c) + 8), EACH_4(f, (c) + 12)
#define EACH_64(f, c)                                                                              \
  EACH_16(f, c), EACH_16(f, (c) + 16), EACH_16(f, (c) + 32), EACH_16(f, (c) + 48)
#define EACH_BYTE(f) EACH_64(f, 0), EACH_64(f, 64), EACH_64(f, 128), EACH_64(f, 192)

static const Byte classes[256] = {EACH_BYTE(CLASSES_OF)};
const char head_token_lower[256] = {EACH_BYTE(LOWER_OF)};

/* Returns the end of the run of bytes of a class. */
static inline const Byte *skip(const Byte *at, const Byte *end, unsigned class) {
  for (; end - at >= 4; at += 4) {
    if (!(classes[at[0]] & class)) return at;
    if (!(classes[at[1]] & class)) return at + 1;
    if (!(classes[at[2]] & class)) return at + 2;
    if (!(classes[at[3]] & class)) return at + 3;
  }
  while (at < end && (classes[*at] & class)) at++;
  return at;
}

/* The first byte is the lowest. Compilers make one load of this. */
static inline uint64_t load_word(const Byte *at) {
  return (uint64_t)at[0] | (uint64_t)at[1] << 8 | (uint64_t)at[2] << 16 | (uint64_t)at[3] << 24 |
         (uint64_t)at[4] << 32 | (uint64_t)at[5] << 40 | (uint64_t)at[6] << 48 |
         (uint64_t)at[7] << 56;
}

/* As `skip`, for the values that are most of a head: eight bytes at a time, up to a control byte.
 */
static inline const Byte *skip_value(const Byte *at, const Byte *end, unsigned class) {
  const uint64_t ones = UINT64_MAX / 255;
  for (; end - at >= 8; at += 8) {
    uint64_t word = load_word(at);
    uint64_t controls = ((word - ones * ' ') | (word + ones)) & ~word & ones * 0x80;
    if (!controls) continue;
    at += (unsigned)__builtin_ctzll(controls) / 8;
    if (*at == '\r') return at;
    break;
  }
  return skip(at, end, class);
}

static inline const Byte *trim_end(const Byte *start, const Byte *end) {
  while (end > start && (classes[end[-1]] & BLANK)) end--;
  return end;
}

bool head_is_token(const char *text, size_t size) {
  const Byte *end = (const Byte *)text + size;
  return size > 0 && skip((const Byte *)text, end, TOKEN) == end;
}

bool head_is_value(const char *text, size_t size) {
  const Byte *end = (const Byte *)text + size;
  return skip_value((const Byte *)text, end, VALUE) == end;
}

static inline bool is_quad(const char *text, const char *word) {
  uint32_t have, want;
  memcpy(&have, text, 4);
  memcpy(&want, word, 4);
  return (have | 0x20202020) == want;
}

/* Whether the text is `word`, in any letter case. A word has only small letters, digits and
 * hyphens. Setting the bit of lower case turns nothing else into those but control bytes. */
static inline bool is_word(const char *text, size_t size, const char *word, size_t word_size) {
  if (size != word_size) return false;
  for (; size >= 4; size -= 4)
    if (!is_quad(text + size - 4, word + size - 4)) return false;
  while (size-- > 0)
    if ((text[size] | 0x20) != word[size]) return false;
  return true;
}

#define IS_WORD(text, size, word) is_word(text, size, "" word, sizeof(word) - 1)

/* clang-format off */
#define KNOWN_NAMES(f) \
  f('a', "accept-encoding", FIELD_ACCEPT_ENCODING) \
  f('c', "connection", FIELD_CONNECTION) \
  f('c', "content-encoding", FIELD_CONTENT_ENCODING) \
  f('c', "content-length", FIELD_CONTENT_LENGTH) \
  f('c', "content-type", FIELD_CONTENT_TYPE) \
  f('c', "cookie", FIELD_COOKIE) \
  f('d', "date", FIELD_DATE) \
  f('e', "expect", FIELD_EXPECT) \
  f('h', "host", FIELD_HOST) \
  f('k', "keep-alive", FIELD_KEEP_ALIVE) \
  f('s', "set-cookie", FIELD_SET_COOKIE) \
  f('t', "transfer-encoding", FIELD_TRANSFER_ENCODING) \
  f('u', "upgrade", FIELD_UPGRADE) \
  f('u', "user-agent", FIELD_USER_AGENT)
/* clang-format on */

/* A name's first letter and size find its kind. The compiler warns if two share a slot. */
#define SLOT(first, size) (((first)*1 + (size)) % 64)
#define AS_KIND(first, name, kind) [SLOT(first, sizeof(name) - 1)] = (kind),
#define AS_NAME(first, name, kind) [kind] = {name, sizeof(name) - 1},

static const Byte kinds[64] = {KNOWN_NAMES(AS_KIND)};
static const struct {
  const char *text;
  size_t size;
} names[] = {KNOWN_NAMES(AS_NAME)};

static inline FieldKind kind_of(const char *name, size_t size) {
  FieldKind kind = kinds[SLOT((size_t)head_token_lower[(Byte)*name], size)];
  return is_word(name, size, names[kind].text, names[kind].size) ? kind : FIELD_OTHER;
}

FieldKind head_field_kind(const char *name, size_t size) {
  return size > 0 ? kind_of(name, size) : FIELD_OTHER;
}

const char *head_field_name(FieldKind kind) { return names[kind].text; }

/* A comma-separated list, and its current item. */
typedef struct List {
  const char *rest, *end, *item;
  size_t size;
} List;

/* Moves to the next item that is not empty. The line breaks of a folded value are white space. */
static bool list_next(List *list) {
  const char *at = list->rest;
  while (at < list->end && (*at == ',' || (Byte)*at <= ' ')) at++;
  list->item = at;
  while (at < list->end && *at != ',') at++;
  list->rest = at;
  while (at > list->item && (Byte)at[-1] <= ' ') at--;
  list->size = (size_t)(at - list->item);
  return list->size > 0;
}

bool head_list_has(const char *text, size_t size, const char *word) {
  for (List list = {.rest = text, .end = text + size}; list_next(&list);)
    if (is_word(list.item, list.size, word, strlen(word))) return true;
  return false;
}

static inline bool is_digit(int c) { return c >= '0' && c <= '9'; }

int64_t head_parse_length(const char *text, size_t size) {
  int64_t length = 0;
  for (size_t i = 0; i < size; i++) {
    if (!is_digit(text[i]) || length > (INT64_MAX - (text[i] - '0')) / 10) return -1;
    length = length * 10 + (text[i] - '0');
  }
  return size > 0 ? length : -1;
}

/* A host and perhaps a port. A comma is refused, since that is what two joined Hosts look like. */
static bool is_authority(const Byte *at, const Byte *end) {
  if (at < end && *at == '[') {
    const Byte *address = at + 1;
    at = skip(address, end, IP_LITERAL);
    if (at == address || at == end || *at++ != ']') return false;
  } else {
    at = skip(at, end, HOST_NAME);
  }
  if (at < end && *at++ != ':') return false;
  while (at < end && is_digit(*at)) at++;
  return at == end;
}

/* Lines. */

typedef struct Parser {
  Head *head;
  const Byte *data, *end;
  const Byte *line; /* The start of the line that is being read. */
  const Byte *at;
  bool response;
  bool in_fields; /* The start line has been read. */
  unsigned run;   /* After HEAD_MORE: the class of further bytes that would change nothing. */
  Span authority; /* Of an absolute target. */
} Parser;

static HeadResult refuse(Head *head, int status, const char *error) {
  head->status = status;
  head->error = error;
  return HEAD_BAD;
}

static inline HeadResult need_more(Parser *parser, unsigned run) {
  parser->run = run;
  return HEAD_MORE;
}

static inline Span span_of(const Parser *parser, const Byte *start, const Byte *end) {
  return (Span){(uint32_t)(start - parser->data), (uint32_t)(end - start)};
}

/* Reads the line break that must come at `at`. `error` describes any other byte. */
static inline HeadResult read_line_break(Parser *parser, const Byte *at, const char *error) {
  if (at == parser->end) return need_more(parser, 0);
  if (*at == '\r') {
    if (++at == parser->end) return need_more(parser, 0);
    if (*at != '\n') return refuse(parser->head, 400, "a CR without an LF");
  } else if (*at != '\n') {
    return refuse(parser->head, 400, error);
  } else if (!parser->response) {
    return refuse(parser->head, 400, "an LF without a CR");
  }
  parser->at = at + 1;
  return HEAD_DONE;
}

/* Reads the rest of a line, and gives it without the white space at its ends. */
static inline HeadResult read_text(Parser *parser, const Byte *at, Span *text) {
  unsigned class = parser->response ? LENIENT_VALUE : VALUE;
  while (at < parser->end && (classes[*at] & BLANK)) at++;
  const Byte *stop = skip_value(at, parser->end, class);
  if (stop == parser->end) return need_more(parser, class);
  *text = span_of(parser, at, trim_end(at, stop));
  return read_line_break(parser, stop, "a control byte in the head");
}

/* Reads the bytes of `pattern`, in which # stands for a digit. */
static HeadResult read_pattern(Parser *parser, const char *pattern, const char *error) {
  for (; *pattern; pattern++, parser->at++) {
    if (parser->at == parser->end) return need_more(parser, 0);
    if (*pattern == '#' ? !is_digit(*parser->at) : *parser->at != (Byte)*pattern)
      return refuse(parser->head, 400, error);
  }
  return HEAD_DONE;
}

static inline HeadResult read_version(Parser *parser) {
  const Byte *at = parser->at;
  if (parser->end - at >= 8 && memcmp(at, "HTTP/1.", 7) == 0 && (at[7] == '0' || at[7] == '1')) {
    parser->head->minor = at[7] - '0';
    parser->at += 8;
    return HEAD_DONE;
  }
  HeadResult result = read_pattern(parser, "HTTP/#.#", "a malformed HTTP version");
  return result != HEAD_DONE ? result : refuse(parser->head, 505, "an unsupported HTTP version");
}

/* Reads a run of bytes of a class, and the space after it. */
static inline HeadResult read_part(Parser *parser, unsigned class, Span *part, const char *error) {
  const Byte *stop = skip(parser->at, parser->end, class);
  if (stop == parser->end) return need_more(parser, class);
  if (stop == parser->at || *stop != ' ') return refuse(parser->head, 400, error);
  *part = span_of(parser, parser->at, stop);
  parser->at = stop + 1;
  return HEAD_DONE;
}

static inline bool method_is(const Parser *parser, const char *name) {
  Span method = parser->head->method;
  return method.size == strlen(name) && memcmp(parser->data + method.start, name, method.size) == 0;
}

/* Notes the authority of an absolute target, and returns the start of its path, or NULL. */
static const Byte *skip_origin(Parser *parser, const Byte *scheme, const Byte *end) {
  const Byte *at = skip(scheme, end, TOKEN);
  const char *name = (const char *)scheme;
  size_t size = (size_t)(at - scheme);
  if (!IS_WORD(name, size, "http") && !IS_WORD(name, size, "https")) return NULL;
  if (end - at < 3 || memcmp(at, "://", 3) != 0) return NULL;
  const Byte *host = at += 3;
  while (at < end && *at != '/' && *at != '?') at++;
  if (at == host || *host == ':' || !is_authority(host, at)) return NULL;
  parser->authority = span_of(parser, host, at);
  return at;
}

static inline HeadResult split_target(Parser *parser) {
  Head *head = parser->head;
  const Byte *path = parser->data + head->target.start, *end = path + head->target.size;
  if (method_is(parser, "CONNECT")) return refuse(head, 501, "the method CONNECT");
  if (*path != '/' && !(*path == '*' && path + 1 == end && method_is(parser, "OPTIONS"))) {
    path = skip_origin(parser, path, end);
    if (!path) return refuse(head, 400, "a malformed target");
  }
  const Byte *mark = memchr(path, '?', (size_t)(end - path));
  head->path = span_of(parser, path, mark ? mark : end);
  head->query = span_of(parser, mark ? mark + 1 : end, end);
  return HEAD_DONE;
}

static inline HeadResult read_request_line(Parser *parser) {
  Head *head = parser->head;
  HeadResult result = read_part(parser, TOKEN, &head->method, "a malformed method");
  if (result == HEAD_DONE) result = read_part(parser, TARGET, &head->target, "a malformed target");
  if (result == HEAD_DONE) result = read_version(parser);
  if (result == HEAD_DONE) result = read_line_break(parser, parser->at, "a malformed HTTP version");
  return result == HEAD_DONE ? split_target(parser) : result;
}

static HeadResult read_status_line(Parser *parser) {
  static const char malformed[] = "a malformed status";
  Head *head = parser->head;
  HeadResult result = read_version(parser);
  if (result == HEAD_DONE) result = read_pattern(parser, " ###", malformed);
  if (result != HEAD_DONE) return result;
  head->status = (int)head_parse_length((const char *)parser->at - 3, 3);
  if (head->status < 100) return refuse(head, 400, malformed);
  if (parser->at < parser->end && *parser->at == ' ')
    return read_text(parser, parser->at, &head->reason);
  return read_line_break(parser, parser->at, malformed);
}

/* Reads a line that starts with white space, which continues the field before it. */
static HeadResult read_folded_line(Parser *parser) {
  Head *head = parser->head;
  if (!parser->response || head->field_count == 0)
    return refuse(head, 400, "a header line that starts with white space");
  Span text;
  HeadResult result = read_text(parser, parser->at, &text);
  if (result != HEAD_DONE || text.size == 0) return result;
  Field *field = &head->fields[head->field_count - 1];
  field->folded = field->value.size > 0;
  if (!field->folded) field->value.start = text.start;
  field->value.size = text.start + text.size - field->value.start;
  return HEAD_DONE;
}

static inline HeadResult read_field(Parser *parser) {
  Head *head = parser->head;
  const Byte *name = parser->at;
  if (head->field_count == HEAD_MAX_FIELDS && (classes[*name] & TOKEN))
    return refuse(head, 431, "too many headers");
  const Byte *stop = skip(name, parser->end, TOKEN), *colon = stop;
  if (stop == parser->end) return need_more(parser, TOKEN);
  if (classes[*stop] & BLANK) {
    if (stop == name) return read_folded_line(parser);
    if (!parser->response) return refuse(head, 400, "white space in or after a header's name");
    colon = skip(stop, parser->end, BLANK);
    if (colon == parser->end) return need_more(parser, BLANK);
  }
  if (stop == name || *colon != ':') return refuse(head, 400, "a malformed header name");
  Field *field = &head->fields[head->field_count];
  field->name = span_of(parser, name, stop);
  field->folded = false;
  HeadResult result = read_text(parser, colon + 1, &field->value);
  head->field_count += result == HEAD_DONE;
  return result;
}

/* Reads from `parser->line` to the end of the head. */
__attribute__((flatten)) static HeadResult read_lines(Parser *parser) {
  for (parser->at = parser->line;; parser->line = parser->at) {
    if (parser->at == parser->end) return need_more(parser, 0);
    HeadResult result;
    if (*parser->at == '\r' || *parser->at == '\n') {
      result = read_line_break(parser, parser->at, NULL);
      if (parser->in_fields) return result;
    } else if (parser->in_fields) {
      result = read_field(parser);
    } else {
      result = parser->response ? read_status_line(parser) : read_request_line(parser);
      parser->in_fields = result == HEAD_DONE;
    }
    if (result != HEAD_DONE) return result;
  }
}

/* Progress. A call goes on in the run of bytes where the last one stopped. When that run ends, it
 * reads that line again, and when the head ends, the whole head. A line has only a few runs, so no
 * byte is read more than a few times. */

enum { SIZE_BITS = 24, COUNT_BITS = 9, RUN_BITS = 5 };

static HeadProgress save_progress(const Parser *parser) {
  HeadProgress progress = parser->end - parser->data;
  progress = progress << SIZE_BITS | (parser->line - parser->data);
  progress = progress << COUNT_BITS | (HeadProgress)(parser->head->field_count + parser->in_fields);
  return progress << RUN_BITS | parser->run;
}

static size_t take_bits(uint64_t *bits, int count) {
  size_t taken = *bits & ((1u << count) - 1);
  *bits >>= count;
  return taken;
}

/* Whether the head is still incomplete, judging by the bytes that `progress` has not seen. */
static bool still_incomplete(Parser *parser, uint64_t progress) {
  unsigned run = (unsigned)take_bits(&progress, RUN_BITS);
  size_t lines = take_bits(&progress, COUNT_BITS), line = take_bits(&progress, SIZE_BITS);
  size_t seen = take_bits(&progress, SIZE_BITS);
  if (seen > (size_t)(parser->end - parser->data) || line > seen || lines > HEAD_MAX_FIELDS + 1)
    return false;
  Head *head = parser->head;
  parser->run = run;
  parser->line = parser->data + line;
  parser->in_fields = lines > 0;
  head->field_count = lines - parser->in_fields;
  if (head->field_count > 0) head->fields[head->field_count - 1] = (Field){0}; /* For a fold. */
  return skip(parser->data + seen, parser->end, run) == parser->end ||
         read_lines(parser) == HEAD_MORE;
}

static HeadResult read_head(Parser *parser, size_t size, size_t max, HeadProgress progress) {
  Head *head = parser->head;
  if (max > HEAD_MAX_SIZE) max = HEAD_MAX_SIZE;
  parser->end = size > 0 ? parser->data + (size < max ? size : max) : parser->data;
  HeadResult result = HEAD_MORE;
  if (progress == 0 || !still_incomplete(parser, (uint64_t)progress)) {
    memset(head, 0, offsetof(Head, fields));
    parser->line = parser->data;
    parser->in_fields = false;
    result = read_lines(parser);
  }
  if (result == HEAD_DONE) head->size = (size_t)(parser->at - parser->data);
  if (result != HEAD_MORE) return result;
  if (size >= max && parser->run == TARGET) return refuse(head, 414, "too long a target");
  if (size >= max) return refuse(head, 431, "too large a head");
  head->progress = save_progress(parser);
  return HEAD_MORE;
}

/* Meaning. */

/* What the fields say, taken together. */
typedef struct Facts {
  Field *host;
  int64_t length;
  unsigned repeated;               /* The set of kinds that came more than once. */
  unsigned codings, chunked;       /* How many transfer codings, and how many were "chunked". */
  bool ends_chunked, bad_length;   /* A length is bad if it is malformed, or two differ. */
  bool loose;                      /* A field of framing was not in its plainest form. */
  bool close, keep_alive, upgrade; /* The options of Connection. */
  bool expect, expect_other;
} Facts;

/* Whether the white space after a value, which a line break ends, has a tab. */
static bool has_tab(const char *at) {
  while (*at == ' ') at++;
  return *at == '\t';
}

static void note_length(Facts *facts, List list) {
  const char *value = list.rest;
  facts->bad_length |= !list_next(&list);
  facts->loose |= list.item != value || list.item + list.size != list.end || has_tab(list.end);
  do {
    int64_t length = head_parse_length(list.item, list.size);
    facts->bad_length |= length < 0 || (facts->length >= 0 && facts->length != length);
    facts->length = length;
  } while (list_next(&list));
}

static void note_codings(Facts *facts, List list, bool response) {
  facts->loose |= !IS_WORD(list.rest, (size_t)(list.end - list.rest), "chunked");
  facts->loose |= has_tab(list.end);
  while (list_next(&list)) {
    if (response && IS_WORD(list.item, list.size, "identity")) continue;
    facts->ends_chunked = IS_WORD(list.item, list.size, "chunked");
    facts->chunked += facts->ends_chunked;
    facts->codings++;
  }
}

static void note_connection(Facts *facts, List list) {
  if (IS_WORD(list.rest, (size_t)(list.end - list.rest), "keep-alive")) { /* Nearly always. */
    facts->keep_alive = true;
    return;
  }
  while (list_next(&list)) {
    facts->keep_alive |= IS_WORD(list.item, list.size, "keep-alive");
    facts->close |= IS_WORD(list.item, list.size, "close");
    facts->upgrade |= IS_WORD(list.item, list.size, "upgrade");
  }
}

static void note_expectations(Facts *facts, List list) {
  while (list_next(&list))
    *(IS_WORD(list.item, list.size, "100-continue") ? &facts->expect : &facts->expect_other) = true;
}

static inline bool has(const Head *head, FieldKind kind) { return head->kinds & FIELD_BIT(kind); }

/* Gives each field its kind, and sets what is the same for requests and responses. */
static void gather_facts(const Parser *parser, Facts *facts) {
  Head *head = parser->head;
  const char *data = (const char *)parser->data;
  *facts = (Facts){.length = -1};
  for (Field *field = head->fields; field < head->fields + head->field_count; field++) {
    FieldKind kind = field->kind = kind_of(data + field->name.start, field->name.size);
    facts->repeated |= head->kinds & FIELD_BIT(kind);
    head->kinds |= FIELD_BIT(kind);
    const char *value = data + field->value.start;
    List list = {.rest = value, .end = value + field->value.size};
    switch (kind) {
    case FIELD_HOST:
      facts->host = field;
      break;
    case FIELD_CONTENT_LENGTH:
      note_length(facts, list);
      break;
    case FIELD_TRANSFER_ENCODING:
      note_codings(facts, list, parser->response);
      break;
    case FIELD_CONNECTION:
      note_connection(facts, list);
      break;
    case FIELD_EXPECT:
      note_expectations(facts, list);
      break;
    default:
      break;
    }
  }
  head->keep_alive = !facts->close && (head->minor == 1 || facts->keep_alive);
  head->upgrade = facts->upgrade && head->minor == 1 && has(head, FIELD_UPGRADE);
}

static HeadResult judge_host(const Parser *parser, const Facts *facts) {
  Head *head = parser->head;
  Field *host = facts->host;
  if (!host && head->minor == 1) return refuse(head, 400, "no Host");
  if (facts->repeated & FIELD_BIT(FIELD_HOST)) return refuse(head, 400, "more than one Host");
  if (host) {
    const Byte *value = parser->data + host->value.start;
    if (!is_authority(value, value + host->value.size))
      return refuse(head, 400, "a malformed Host");
  }
  if (parser->authority.size == 0) return HEAD_DONE;
  if (!host) {
    host = &head->fields[head->field_count++];
    *host = (Field){.kind = FIELD_HOST};
    head->kinds |= FIELD_BIT(FIELD_HOST);
  }
  host->value = parser->authority;
  return HEAD_DONE;
}

static const char both_lengths[] = "both Transfer-Encoding and Content-Length";
static const char bad_length[] = "a malformed or ambiguous Content-Length";
static const char unsupported_coding[] = "an unsupported Transfer-Encoding";

/* Lists, repeats and trailing tabs are refused even where they agree: other parsers differ there.
 */
static HeadResult judge_request_length(Head *head, const Facts *facts) {
  unsigned framing = FIELD_BIT(FIELD_CONTENT_LENGTH) | FIELD_BIT(FIELD_TRANSFER_ENCODING);
  bool loose = facts->loose || (facts->repeated & framing);
  if (has(head, FIELD_TRANSFER_ENCODING)) {
    if (has(head, FIELD_CONTENT_LENGTH)) return refuse(head, 400, both_lengths);
    if (head->minor == 0) return refuse(head, 400, "Transfer-Encoding in HTTP/1.0");
    if (facts->ends_chunked && facts->chunked == 1 && facts->codings > 1)
      return refuse(head, 501, unsupported_coding);
    if (loose) return refuse(head, 400, "a Transfer-Encoding that is not just chunked");
    head->length = HEAD_CHUNKED;
  } else if (has(head, FIELD_CONTENT_LENGTH)) {
    if (loose || facts->bad_length) return refuse(head, 400, bad_length);
    head->length = facts->length;
  }
  return HEAD_DONE;
}

static HeadResult judge_response_length(Head *head, const Facts *facts) {
  if (facts->codings > 0) {
    if (has(head, FIELD_CONTENT_LENGTH)) return refuse(head, 400, both_lengths);
    if (facts->codings > 1 || !facts->ends_chunked) return refuse(head, 501, unsupported_coding);
    head->length = HEAD_CHUNKED;
    head->keep_alive &= head->minor == 1; /* RFC 9112, 6.1. */
  } else if (has(head, FIELD_CONTENT_LENGTH)) {
    if (facts->bad_length) return refuse(head, 400, bad_length);
    head->length = facts->length;
  } else {
    head->length = HEAD_UNTIL_CLOSE;
    head->keep_alive = false;
  }
  return HEAD_DONE;
}

HeadResult head_parse_request(Head *head, const char *data, size_t size, size_t max,
                              HeadProgress progress) {
  Parser parser = {.head = head, .data = (const Byte *)data};
  HeadResult result = read_head(&parser, size, max, progress);
  if (result != HEAD_DONE) return result;
  Facts facts;
  gather_facts(&parser, &facts);
  if (judge_host(&parser, &facts) == HEAD_BAD || judge_request_length(head, &facts) == HEAD_BAD)
    return HEAD_BAD;
  if (head->minor == 0) return HEAD_DONE; /* HTTP/1.0 has no expectations. */
  head->expect = facts.expect;
  return facts.expect_other ? refuse(head, 417, "an unsupported Expect") : HEAD_DONE;
}

HeadResult head_parse_response(Head *head, const char *data, size_t size, size_t max,
                               HeadProgress progress, bool bodiless) {
  Parser parser = {.head = head, .data = (const Byte *)data, .response = true};
  HeadResult result = read_head(&parser, size, max, progress);
  if (result != HEAD_DONE) return result;
  Facts facts;
  gather_facts(&parser, &facts);
  if (bodiless || head->status < 200 || head->status == 204 || head->status == 304)
    return HEAD_DONE;
  return judge_response_length(head, &facts);
}
