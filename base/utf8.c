// Strict UTF-8: overlong sequences, surrogates and code points above U+10FFFF do not decode.
#include "base/utf8.h"

// These tables are indexed by the length of a sequence. They give the smallest code point that
// needs that length, and the bits that mark its first byte.
static const uint32_t least_code_point[] = {0, 0, 0x80, 0x800, 0x10000};
static const uint8_t leading_bits[] = {0, 0, 0xc0, 0xe0, 0xf0};

static bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

size_t oar_utf8_decode(const char *bytes, size_t size, uint32_t *code_point) {
  uint8_t first = (uint8_t)bytes[0];
  size_t length = 4;
  while (first < leading_bits[length]) length--;
  if (is_continuation(bytes[0]) || length > size) return 0;
  uint32_t code = first - leading_bits[length];
  for (size_t i = 1; i < length; i++) {
    if (!is_continuation(bytes[i])) return 0;
    code = (code << 6) | (bytes[i] & 0x3f);
  }
  bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < least_code_point[length] || code > 0x10ffff || is_surrogate) return 0;
  *code_point = code;
  return length;
}

void oar_utf8_append(oar_text *text, uint32_t code_point) {
  size_t length = 4;
  while (code_point < least_code_point[length]) length--;
  uint8_t bytes[4];
  for (size_t i = length - 1; i > 0; i--) {
    bytes[i] = 0x80 | (code_point & 0x3f);
    code_point >>= 6;
  }
  bytes[0] = (uint8_t)(leading_bits[length] | code_point);
  oar_text_append(text, bytes, length);
}

size_t oar_utf8_length(const char *bytes, size_t size) {
  size_t count = 0;
  for (size_t i = 0; i < size; i++) {
    if (!is_continuation(bytes[i])) count++;
  }
  return count;
}

const char *oar_string_problem(const char *bytes, size_t size) {
  for (size_t i = 0, length; i < size; i += length) {
    uint32_t code_point;
    length = oar_utf8_decode(bytes + i, size - i, &code_point);
    if (!length) return "is not valid UTF-8";
    if (!code_point) return "holds a NUL";
  }
  return NULL;
}
