#include "base/printable.h"

static bool is_between(unsigned byte, unsigned low, unsigned high) {
  return byte >= low && byte <= high;
}

// The length of the UTF-8 sequence at `at`, or 1 for a byte that starts no whole one.
static size_t sequence_length(const unsigned char *at) {
  if (!is_between(*at, 0xc2, 0xf4)) return 1;
  size_t length = *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
  for (size_t i = 1; i < length; i++) {
    if (!is_between(at[i], 0x80, 0xbf)) return 1;
  }
  return length;
}

static bool is_control(const unsigned char *at, size_t length) {
  // A stray byte counts as the character of its number, which is what an 8-bit terminal sees.
  unsigned code = length == 1 ? *at : *at & 0x7fu >> length;
  for (size_t i = 1; i < length; i++) code = code << 6 | (at[i] & 0x3f);
  return code < ' ' || is_between(code, 0x7f, 0x9f) ||  // C0, DEL and C1.
         is_between(code, 0x2028, 0x202e) ||            // Line separators, and bidi overrides.
         is_between(code, 0x2066, 0x2069);              // Bidi isolates.
}

// Returns the new length, which is no greater than the old.
static size_t replace_controls(char *text, bool keeps_newlines) {
  char *end = text;
  for (const unsigned char *at = (unsigned char *)text; *at;) {
    size_t length = sequence_length(at);
    if (is_control(at, length) && !(keeps_newlines && *at == '\n')) {
      *end++ = '?';
      at += length;
    } else {
      while (length--) *end++ = (char)*at++;
    }
  }
  *end = '\0';
  return (size_t)(end - text);
}

void oar_make_printable(char *text) { replace_controls(text, false); }

void oar_text_make_printable(oar_text *text, size_t start) {
  if (text->data) text->size = start + replace_controls(text->data + start, false);
}

oar_error *oar_text_finish_printable(oar_text *text, char **result) {
  OAR_TRY(oar_text_finish(text, result));
  replace_controls(*result, true);
  return NULL;
}
