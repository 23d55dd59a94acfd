/* libFuzzer's target for WebSocket frames. An input's first two bytes choose the side, the limit
 * and the size of the pieces. The rest must decode alike whole and in those pieces, and each
 * message must come back unchanged from being written and read again. */
#include "http/frame.h"

#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : abort())

static uint64_t mix(uint64_t digest, uint64_t value) { return (digest ^ value) * 0x100000001b3; }

/* By code points, which is not how the decoder does it. */
static bool is_utf8(const uint8_t *text, size_t size) {
  static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
  for (size_t at = 0; at < size;) {
    uint32_t point = text[at++];
    if (point < 0x80) continue;
    size_t more = point >= 0xf0 ? 3 : point >= 0xe0 ? 2 : 1;
    if (point < 0xc0 || point >= 0xf8 || size - at < more) return false;
    point &= 0x3fU >> more;
    for (size_t i = 0; i < more; i++) {
      if ((text[at] & 0xc0) != 0x80) return false;
      point = point << 6 | (text[at++] & 0x3f);
    }
    if (point < least[more] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
      return false;
  }
  return true;
}

static void check_round_trip(const FrameEvent *sent) {
  static const uint8_t mask[MASK_SIZE] = {1, 0x82, 3, 0xf4};
  char *frame = malloc(MAX_FRAME_HEADER + sent->size);
  size_t size = frame_write_header(frame, sent->opcode, sent->size, mask);
  frame_mask(frame + size, sent->data, sent->size, mask, 0);
  FrameDecoder decoder = {.max_message = sent->size, .expects_masks = true};
  FrameEvent event;
  CHECK(frame_decode(&decoder, frame, size + sent->size, &event) == FRAME_FOUND);
  CHECK(event.consumed == size + sent->size && event.opcode == sent->opcode);
  CHECK(event.size == sent->size && memcmp(event.data, sent->data, sent->size) == 0);
  frame_decoder_clear(&decoder);
  free(frame);
}

static uint64_t note(uint64_t digest, FrameDecoder *decoder, const FrameEvent *event) {
  for (size_t i = 0; i < event->size; i++) digest = mix(digest, (uint8_t)event->data[i]);
  if (event->opcode == OPCODE_TEXT || event->opcode == OPCODE_CLOSE)
    CHECK(is_utf8((const uint8_t *)event->data, event->size));
  if (event->opcode == OPCODE_CLOSE) digest = mix(digest, (uint64_t)event->code);
  if (event->opcode < OPCODE_CLOSE) {
    check_round_trip(event);
    frame_decoder_clear(decoder);
  }
  return mix(digest, event->opcode);
}

/* Each piece has an allocation of its own, so that a read past it is caught. */
static uint64_t digest_of(FrameDecoder decoder, const uint8_t *data, size_t size, size_t step) {
  uint64_t digest = 1;
  FrameVerdict verdict = FRAME_NEEDS_MORE;
  for (size_t start = 0, end = 0; verdict == FRAME_FOUND ? start < size : end < size;) {
    if (verdict == FRAME_NEEDS_MORE || start == end) end = size - end < step ? size : end + step;
    char *piece = memcpy(malloc(end - start), data + start, end - start);
    FrameEvent event;
    verdict = frame_decode(&decoder, piece, end - start, &event);
    free(piece);
    CHECK(event.consumed <= end - start && decoder.capacity <= decoder.max_message);
    start += event.consumed;
    if (verdict == FRAME_FOUND) digest = note(digest, &decoder, &event);
    if (verdict != FRAME_REFUSED) continue;
    digest = mix(digest, (uint64_t)event.code);
    break;
  }
  frame_decoder_clear(&decoder);
  return digest;
}

/* The short way must find only what the decoder finds, but for a text that is not UTF-8. */
static void check_short_way(FrameDecoder decoder, const char *bytes, size_t size) {
  FrameEvent whole, decoded;
  uint8_t mask[MASK_SIZE];
  if (!frame_find_whole(&decoder, bytes, size, &whole, mask)) return;
  if (frame_decode(&decoder, bytes, size, &decoded) == FRAME_FOUND) {
    CHECK(whole.opcode == decoded.opcode && whole.consumed == decoded.consumed);
    CHECK(whole.size == decoded.size);
    for (size_t i = 0; i < whole.size; i++)
      CHECK((char)(whole.data[i] ^ mask[i % MASK_SIZE]) == decoded.data[i]);
  } else {
    CHECK(whole.opcode == OPCODE_TEXT && decoded.code == CLOSE_NOT_UTF8);
  }
  frame_decoder_clear(&decoder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 3) return 0;
  FrameDecoder decoder = {.max_message = data[0] & 2 ? 1 << 20 : data[0] >> 2,
                          .expects_masks = data[0] & 1};
  CHECK(digest_of(decoder, data + 2, size - 2, size) ==
        digest_of(decoder, data + 2, size - 2, data[1] + 1U));
  check_short_way(decoder, (const char *)data + 2, size - 2);
  CHECK(utf8_is_valid((const char *)data + 2, size - 2) == is_utf8(data + 2, size - 2));
  return 0;
}
