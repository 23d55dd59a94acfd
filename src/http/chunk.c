#include "chunk.h"

#include "head.h"

/* What the next byte belongs to. */
typedef enum State {
  SIZE_START,
  SIZE,
  EXTENSION_START,
  EXTENSION_NAME,
  VALUE_START,
  VALUE,
  QUOTED,
  ESCAPED,
  AFTER_QUOTED,
  IGNORED, /* The rest of a size's line in a response. */
  SIZE_LF,
  DATA_CR,
  DATA_LF,
  TRAILER_START,
  TRAILER_NAME,
  TRAILER_VALUE,
  TRAILER_LF,
  LAST_LF,
  DONE,
  BAD
} State;

static const char bad_size[] = "a malformed chunk size";
static const char bad_extension[] = "a malformed chunk extension";
static const char bad_trailer[] = "a malformed trailer";

static State refuse(ChunkDecoder *decoder, const char *error) {
  decoder->error = error;
  return BAD;
}

static bool is_token(char c) { return head_token_lower[(unsigned char)c] != 0; }

/* After a size, or a part of an extension. */
static State end_item(ChunkDecoder *decoder, char c, const char *error) {
  if (c == '\r') return SIZE_LF;
  if (decoder->lenient && (c == ';' || c == ' ' || c == '\t')) return IGNORED;
  return c == ';' ? EXTENSION_START : refuse(decoder, error);
}

static State read_size(ChunkDecoder *decoder, char c) {
  int digit = hex_value(c);
  if (digit < 0)
    return decoder->state == SIZE ? end_item(decoder, c, bad_size) : refuse(decoder, bad_size);
  if (decoder->size > INT64_MAX / 16) return refuse(decoder, "too large a chunk");
  decoder->size = decoder->size * 16 + (uint64_t)digit;
  return SIZE;
}

/* Each chunk makes up for as much overhead as its data, and the longest plain line. So a body may
 * have any number of chunks, but its framing cannot be much more than its data. */
static State begin_data(ChunkDecoder *decoder) {
  if (decoder->size == 0) return TRAILER_START;
  uint64_t credit = decoder->size + CHUNK_MAX_LINE + 2;
  decoder->overhead = credit < decoder->overhead ? decoder->overhead - (uint32_t)credit : 0;
  decoder->remaining = decoder->size;
  decoder->size = 0;
  return DATA_CR;
}

/* A request may not have a field of framing among its trailers, where another parser may obey it.
 */
static State read_trailer_name(ChunkDecoder *decoder, char c) {
  if (is_token(c)) {
    if (decoder->name_size < sizeof decoder->name) decoder->name[decoder->name_size++] = c;
    return TRAILER_NAME;
  }
  if (c != ':' || decoder->name_size == 0) return refuse(decoder, bad_trailer);
  FieldKind kind = head_field_kind(decoder->name, decoder->name_size);
  decoder->name_size = 0;
  bool frames =
      kind == FIELD_CONTENT_LENGTH || kind == FIELD_TRANSFER_ENCODING || kind == FIELD_CONNECTION;
  if (frames && !decoder->lenient) return refuse(decoder, "a header of framing among the trailers");
  return TRAILER_VALUE;
}

static State next_state(ChunkDecoder *decoder, char c) {
  static const char bare_cr[] = "a CR without an LF", overrun[] = "a chunk longer than its size";
  switch ((State)decoder->state) {
  case SIZE_START:
  case SIZE:
    return read_size(decoder, c);
  case EXTENSION_START:
    return is_token(c) ? EXTENSION_NAME : refuse(decoder, bad_extension);
  case EXTENSION_NAME:
    if (c == '=') return VALUE_START;
    return is_token(c) ? EXTENSION_NAME : end_item(decoder, c, bad_extension);
  case VALUE_START:
    if (c == '"') return QUOTED;
    return is_token(c) ? VALUE : refuse(decoder, bad_extension);
  case VALUE:
    return is_token(c) ? VALUE : end_item(decoder, c, bad_extension);
  case QUOTED:
    if (c == '"') return AFTER_QUOTED;
    if (c == '\\') return ESCAPED;
    /* fall through */
  case ESCAPED:
    return head_is_value(&c, 1) ? QUOTED : refuse(decoder, bad_extension);
  case AFTER_QUOTED:
    return end_item(decoder, c, bad_extension);
  case IGNORED:
    return head_is_value(&c, 1) ? IGNORED : end_item(decoder, c, bad_extension);
  case SIZE_LF:
    return c == '\n' ? begin_data(decoder) : refuse(decoder, bare_cr);
  case DATA_CR:
    return c == '\r' ? DATA_LF : refuse(decoder, overrun);
  case DATA_LF:
    return c == '\n' ? SIZE_START : refuse(decoder, bare_cr);
  case TRAILER_START:
    return c == '\r' ? LAST_LF : read_trailer_name(decoder, c);
  case TRAILER_NAME:
    return read_trailer_name(decoder, c);
  case TRAILER_VALUE:
    if (c == '\r') return TRAILER_LF;
    return head_is_value(&c, 1) ? TRAILER_VALUE : refuse(decoder, bad_trailer);
  case TRAILER_LF:
    return c == '\n' ? TRAILER_START : refuse(decoder, bare_cr);
  case LAST_LF:
    return c == '\n' ? DONE : refuse(decoder, bare_cr);
  default:
    return (State)decoder->state;
  }
}

ChunkResult chunk_decode(ChunkDecoder *decoder, const char *data, size_t size, size_t *used) {
  size_t count = 0;
  while (count < size && decoder->remaining == 0 && decoder->state < DONE) {
    decoder->state = ++decoder->overhead > CHUNK_MAX_OVERHEAD
                         ? refuse(decoder, "too many chunk extensions or trailers")
                         : next_state(decoder, data[count]);
    count++;
  }
  *used = count;
  if (decoder->remaining > 0) return CHUNK_DATA;
  if (decoder->state < DONE) return CHUNK_MORE;
  return decoder->state == DONE ? CHUNK_DONE : CHUNK_BAD;
}

size_t chunk_write_line(char line[CHUNK_MAX_LINE], uint64_t size) {
  size_t digits = 1;
  for (uint64_t rest = size / 16; rest > 0; rest /= 16) digits++;
  for (size_t i = digits; i-- > 0; size /= 16) line[i] = "0123456789abcdef"[size % 16];
  line[digits] = '\r';
  line[digits + 1] = '\n';
  return digits + 2;
}
