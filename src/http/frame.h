/* WebSocket frames, by RFC 6455. These are functions over bytes, which know neither Lua nor
 * streams. No extension is ever agreed on, so the reserved bits must be clear. */
#ifndef EVLOOP_HTTP_FRAME_H
#define EVLOOP_HTTP_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

typedef enum Opcode {
  OPCODE_CONTINUATION = 0,
  OPCODE_TEXT = 1,
  OPCODE_BINARY = 2,
  OPCODE_CLOSE = 8,
  OPCODE_PING = 9,
  OPCODE_PONG = 10,
} Opcode;

enum { CLOSE_PROTOCOL_ERROR = 1002, CLOSE_NO_CODE = 1005, CLOSE_NOT_UTF8 = 1007 };
enum { CLOSE_TOO_BIG = 1009 };

#define MASK_SIZE 4
#define MAX_FRAME_HEADER 14
#define MAX_CONTROL_PAYLOAD 125

bool utf8_is_valid(const char *text, size_t size);

/* Whether a close frame may carry this code. */
bool close_code_is_valid(int64_t code);

/* Writes the header of an unfragmented frame, and returns its size. `mask` is NULL for a server. */
size_t frame_write_header(char header[MAX_FRAME_HEADER], Opcode opcode, uint64_t size,
                          const uint8_t *mask);

/* Masks or unmasks bytes that begin at `offset` in their frame's payload. */
void frame_mask(char *to, const char *from, size_t size, const uint8_t mask[MASK_SIZE],
                size_t offset);

/* Puts messages together. Its memory grows with the bytes that have come, not with the sizes that
 * headers claim. Start with all zeros, but for the first two fields. */
typedef struct FrameDecoder {
  size_t max_message;
  bool expects_masks;

  /* The data frame under way. */
  bool in_frame, is_last;
  uint8_t mask[MASK_SIZE];
  size_t frame_start, frame_end; /* in the message */

  /* The message under way, if there is an opcode. */
  Opcode opcode;
  char *message;
  size_t size, capacity;
  size_t checked; /* so much of a text is whole, valid characters */
} FrameDecoder;

typedef enum FrameVerdict {
  FRAME_NEEDS_MORE,
  FRAME_FOUND, /* a whole message, or a control frame */
  FRAME_REFUSED,
  FRAME_NO_MEMORY
} FrameVerdict;

typedef struct FrameEvent {
  size_t consumed; /* for any verdict */
  Opcode opcode;
  /* The payload, or the reason of a close or a refusal. */
  const char *data;
  size_t size;
  int code; /* of a close or a refusal */
  char control[MAX_CONTROL_PAYLOAD];
} FrameEvent;

/* Goes on to the next message or control frame. The bytes that it has not consumed must be given
 * again. After a message, call frame_decoder_clear before going on; after a refusal, stop. */
FrameVerdict frame_decode(FrameDecoder *decoder, const char *bytes, size_t size, FrameEvent *event);

/* The short way for a usual message: one data frame that is all there, with none under way. Returns
 * false for anything else. The payload is still masked, and a text is not checked yet. */
bool frame_find_whole(const FrameDecoder *decoder, const char *bytes, size_t size,
                      FrameEvent *event, uint8_t mask[MASK_SIZE]);

/* Frees the message. */
void frame_decoder_clear(FrameDecoder *decoder);

#pragma GCC visibility pop

#endif
