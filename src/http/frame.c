#include "frame.h"

#include <stdlib.h>
#include <string.h>

enum { FINAL_BIT = 0x80, RESERVED_BITS = 0x70, OPCODE_BITS = 0x0f };
enum { MASK_BIT = 0x80, SIZE_BITS = 0x7f, SIZE_IN_2_BYTES = 126, SIZE_IN_8_BYTES = 127 };

/* UTF-8 */

static size_t skip_ascii(const uint8_t *text, size_t at, size_t size) {
  for (uint64_t words[2]; size - at >= sizeof words; at += sizeof words) {
    memcpy(words, text + at, sizeof words);
    if ((words[0] | words[1]) & UINT64_C(0x8080808080808080)) break;
  }
  while (at < size && text[at] < 0x80) at++;
  return at;
}

/* Moves `*checked` past every whole character. Returns false unless the rest can begin one. */
static bool utf8_advance(const char *bytes, size_t size, size_t *checked) {
  const uint8_t *text = (const uint8_t *)bytes;
  for (size_t at = *checked;;) {
    if (at < size && text[at] < 0x80) at = skip_ascii(text, at, size);
    *checked = at;
    if (at == size) return true;
    uint8_t lead = text[at++];
    if (lead < 0xc2 || lead > 0xf4) return false;
    /* The second byte's range rules out overlong forms, surrogates and all past U+10FFFF. */
    uint8_t least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    for (int left = 1 + (lead >= 0xe0) + (lead >= 0xf0); left > 0; left--, at++) {
      if (at == size) return true;
      if (text[at] < least || text[at] > most) return false;
      least = 0x80;
      most = 0xbf;
    }
  }
}

bool utf8_is_valid(const char *text, size_t size) {
  size_t checked = 0;
  return utf8_advance(text, size, &checked) && checked == size;
}

/* Writing */

bool close_code_is_valid(int64_t code) {
  return (code >= 1000 && code <= 1003) || (code >= 1007 && code <= 1014) ||
         (code >= 3000 && code <= 4999);
}

size_t frame_write_header(char header[MAX_FRAME_HEADER], Opcode opcode, uint64_t size,
                          const uint8_t *mask) {
  size_t extra = size < SIZE_IN_2_BYTES ? 0 : size <= UINT16_MAX ? 2 : 8;
  uint64_t short_size = extra == 0 ? size : extra == 2 ? SIZE_IN_2_BYTES : SIZE_IN_8_BYTES;
  header[0] = (char)(FINAL_BIT | opcode);
  header[1] = (char)((mask ? MASK_BIT : 0) | short_size);
  for (size_t i = extra; i > 0; i--, size >>= 8) header[1 + i] = (char)size;
  if (mask) memcpy(header + 2 + extra, mask, MASK_SIZE);
  return 2 + extra + (mask ? MASK_SIZE : 0);
}

void frame_mask(char *to, const char *from, size_t size, const uint8_t mask[MASK_SIZE],
                size_t offset) {
  size_t at = 0;
  for (; at < size && (offset + at) % MASK_SIZE; at++)
    to[at] = (char)(from[at] ^ mask[(offset + at) % MASK_SIZE]);
  uint32_t key, words[4];
  memcpy(&key, mask, sizeof key);
  for (; size - at >= sizeof words; at += sizeof words) {
    memcpy(words, from + at, sizeof words);
    for (int i = 0; i < 4; i++) words[i] ^= key;
    memcpy(to + at, words, sizeof words);
  }
  for (; at < size; at++) to[at] = (char)(from[at] ^ mask[(offset + at) % MASK_SIZE]);
}

/* Reading */

typedef struct Header {
  Opcode opcode;
  bool is_last;
  uint8_t mask[MASK_SIZE]; /* zeros, if it has none */
  uint64_t payload;
} Header;

static FrameVerdict refuse(FrameEvent *event, int code, const char *reason) {
  event->code = code;
  event->data = reason;
  event->size = strlen(reason);
  return FRAME_REFUSED;
}

/* What the first two bytes of a frame show to be wrong with it, or NULL. */
static const char *problem_with(const FrameDecoder *decoder, const uint8_t *start) {
  if (start[0] & RESERVED_BITS) return "a reserved bit is set";
  if (decoder->expects_masks != ((start[1] & MASK_BIT) != 0))
    return decoder->expects_masks ? "a client's frame has no mask" : "a server's frame has a mask";
  switch (start[0] & OPCODE_BITS) {
  case OPCODE_CONTINUATION:
    return decoder->opcode ? NULL : "a fragment belongs to no message";
  case OPCODE_TEXT:
  case OPCODE_BINARY:
    return decoder->opcode ? "a message begins inside another" : NULL;
  case OPCODE_CLOSE:
  case OPCODE_PING:
  case OPCODE_PONG:
    if (!(start[0] & FINAL_BIT)) return "a control frame is fragmented";
    return (start[1] & SIZE_BITS) > MAX_CONTROL_PAYLOAD ? "a control frame is too long" : NULL;
  default:
    return "an opcode is unknown";
  }
}

/* Returns the header's size, or 0 if it is not all there. Two bytes are. */
static size_t read_header(const uint8_t *start, size_t size, Header *header) {
  uint64_t payload = start[1] & SIZE_BITS;
  size_t extra = payload < SIZE_IN_2_BYTES ? 0 : payload == SIZE_IN_2_BYTES ? 2 : 8;
  size_t total = 2 + extra + (start[1] & MASK_BIT ? MASK_SIZE : 0);
  if (size < total) return 0;
  if (extra) payload = 0;
  for (size_t i = 0; i < extra; i++) payload = payload << 8 | start[2 + i];
  *header = (Header){
      .opcode = start[0] & OPCODE_BITS, .is_last = start[0] & FINAL_BIT, .payload = payload};
  if (start[1] & MASK_BIT) memcpy(header->mask, start + 2 + extra, MASK_SIZE);
  return total;
}

/* Splits the payload of a close into its code and its reason. */
static FrameVerdict read_close(FrameEvent *event) {
  event->code = CLOSE_NO_CODE;
  if (event->size == 0) return FRAME_FOUND;
  if (event->size >= 2) event->code = (uint8_t)event->data[0] << 8 | (uint8_t)event->data[1];
  if (!close_code_is_valid(event->code))
    return refuse(event, CLOSE_PROTOCOL_ERROR, "the close code is invalid");
  event->data += 2;
  event->size -= 2;
  if (!utf8_is_valid(event->data, event->size))
    return refuse(event, CLOSE_NOT_UTF8, "the close reason is not UTF-8");
  return FRAME_FOUND;
}

static FrameVerdict read_control(const Header *header, const char *payload, FrameEvent *event) {
  event->opcode = header->opcode;
  event->data = event->control;
  event->size = (size_t)header->payload;
  event->consumed += event->size;
  frame_mask(event->control, payload, event->size, header->mask, 0);
  return header->opcode == OPCODE_CLOSE ? read_close(event) : FRAME_FOUND;
}

static void begin_frame(FrameDecoder *decoder, const Header *header) {
  if (header->opcode != OPCODE_CONTINUATION) decoder->opcode = header->opcode;
  decoder->in_frame = true;
  decoder->is_last = header->is_last;
  memcpy(decoder->mask, header->mask, MASK_SIZE);
  decoder->frame_start = decoder->size;
  decoder->frame_end = decoder->size + (size_t)header->payload;
}

/* Doubling keeps the time linear, however small the fragments are. */
static bool reserve(FrameDecoder *decoder, size_t needed) {
  if (needed <= decoder->capacity) return true;
  size_t most = decoder->is_last ? decoder->frame_end : decoder->max_message;
  size_t capacity = needed > most / 2 ? most : 2 * needed;
  char *message = realloc(decoder->message, capacity);
  if (!message) return false;
  decoder->message = message;
  decoder->capacity = capacity;
  return true;
}

/* Takes what there is of a data frame's payload. */
static FrameVerdict read_payload(FrameDecoder *decoder, const char *bytes, size_t size,
                                 FrameEvent *event) {
  size_t left = decoder->frame_end - decoder->size, count = size < left ? size : left;
  if (count > 0) {
    if (!reserve(decoder, decoder->size + count)) return FRAME_NO_MEMORY;
    frame_mask(decoder->message + decoder->size, bytes, count, decoder->mask,
               decoder->size - decoder->frame_start);
    decoder->size += count;
    event->consumed += count;
  }
  decoder->in_frame = count < left;
  bool is_whole = decoder->is_last && !decoder->in_frame;
  if (decoder->opcode == OPCODE_TEXT &&
      (!utf8_advance(decoder->message, decoder->size, &decoder->checked) ||
       (is_whole && decoder->checked < decoder->size)))
    return refuse(event, CLOSE_NOT_UTF8, "a text is not UTF-8");
  if (!is_whole) return FRAME_NEEDS_MORE;
  event->opcode = decoder->opcode;
  event->data = decoder->message ? decoder->message : "";
  event->size = decoder->size;
  return FRAME_FOUND;
}

FrameVerdict frame_decode(FrameDecoder *decoder, const char *bytes, size_t size,
                          FrameEvent *event) {
  FrameVerdict verdict = FRAME_NEEDS_MORE;
  for (event->consumed = 0; verdict == FRAME_NEEDS_MORE && event->consumed < size;) {
    if (!decoder->in_frame) {
      const uint8_t *start = (const uint8_t *)bytes + event->consumed;
      size_t left = size - event->consumed;
      if (left < 2) break;
      const char *problem = problem_with(decoder, start);
      if (problem) return refuse(event, CLOSE_PROTOCOL_ERROR, problem);
      Header header;
      size_t header_size = read_header(start, left, &header);
      bool is_control = (start[0] & OPCODE_BITS) >= OPCODE_CLOSE;
      if (!header_size || (is_control && left - header_size < header.payload)) break;
      event->consumed += header_size;
      if (is_control) return read_control(&header, bytes + event->consumed, event);
      if (header.payload > decoder->max_message - decoder->size)
        return refuse(event, CLOSE_TOO_BIG, "a message is too big");
      begin_frame(decoder, &header);
    }
    verdict = read_payload(decoder, bytes + event->consumed, size - event->consumed, event);
  }
  return verdict;
}

bool frame_find_whole(const FrameDecoder *decoder, const char *bytes, size_t size,
                      FrameEvent *event, uint8_t mask[MASK_SIZE]) {
  const uint8_t *start = (const uint8_t *)bytes;
  if (decoder->opcode || size < 2 || problem_with(decoder, start)) return false;
  Header header;
  size_t header_size = read_header(start, size, &header);
  if (!header_size || !header.is_last || header.opcode >= OPCODE_CLOSE ||
      header.payload > size - header_size || header.payload > decoder->max_message)
    return false;
  event->opcode = header.opcode;
  event->data = bytes + header_size;
  event->size = (size_t)header.payload;
  event->consumed = header_size + event->size;
  memcpy(mask, header.mask, MASK_SIZE);
  return true;
}

void frame_decoder_clear(FrameDecoder *decoder) {
  free(decoder->message);
  *decoder =
      (FrameDecoder){.max_message = decoder->max_message, .expects_masks = decoder->expects_masks};
}
