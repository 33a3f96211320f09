// Finds control characters with a lenient UTF-8 decoder. Unlike the one in utf8.c, it also decodes
// overlong sequences and stray bytes, because some terminals act on those.
#include "base/printable.h"

#include "oarlock.h"

static bool is_between(unsigned number, unsigned low, unsigned high) {
  return number >= low && number <= high;
}

// Returns the length of the UTF-8 sequence at `at`, or 1 for a byte that starts no whole sequence.
static size_t sequence_length(const unsigned char *at) {
  if (!is_between(*at, 0xc2, 0xf4)) return 1;
  size_t length = 2;
  if (*at >= 0xe0) length = 3;
  if (*at >= 0xf0) length = 4;
  for (size_t i = 1; i < length; i++) {
    if (!is_between(at[i], 0x80, 0xbf)) return 1;
  }
  return length;
}

static unsigned decode(const unsigned char *at, size_t length) {
  // A stray byte counts as the character of its number, which is what an 8-bit terminal sees.
  if (length == 1) return *at;
  unsigned code_point = *at & (0x7fu >> length);
  for (size_t i = 1; i < length; i++) code_point = (code_point << 6) | (at[i] & 0x3f);
  return code_point;
}

static bool is_control(unsigned code_point) {
  return code_point < ' ' ||                        // The C0 controls.
         is_between(code_point, 0x7f, 0x9f) ||      // DEL and the C1 controls.
         is_between(code_point, 0x2028, 0x202e) ||  // Line separators and bidirectional overrides.
         is_between(code_point, 0x2066, 0x2069);    // Bidirectional isolates.
}

size_t oar_replace_control_characters(char *text, bool keep_newlines) {
  char *end = text;
  for (const unsigned char *at = (unsigned char *)text; *at;) {
    size_t length = sequence_length(at);
    bool is_kept_newline = keep_newlines && *at == '\n';
    if (is_control(decode(at, length)) && !is_kept_newline) {
      *end++ = '?';
    } else {
      for (size_t i = 0; i < length; i++) *end++ = (char)at[i];
    }
    at += length;
  }
  *end = '\0';
  return (size_t)(end - text);
}

void oar_make_printable(char *text) { oar_replace_control_characters(text, false); }
