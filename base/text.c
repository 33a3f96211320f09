// The growing text buffer, which doubles its capacity when it is full, and the phrase formatters.
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

#include "base/printable.h"

bool oar_text_reserve(oar_text *text, size_t more) {
  if (text->failed) return false;
  if (text->size + more < text->capacity) return true;
  size_t capacity = 2 * (text->size + more) + 64;
  char *data = realloc(text->data, capacity);
  text->failed = !data;
  if (!data) return false;
  text->data = data;
  text->capacity = capacity;
  return true;
}

void oar_text_vprintf(oar_text *text, const char *format, va_list arguments) {
  va_list copy;
  va_copy(copy, arguments);
  int size = oar_vsnprintf(NULL, 0, format, copy);
  va_end(copy);
  if (size < 0) text->failed = true;
  if (!oar_text_reserve(text, (size_t)size)) return;
  text->size += (size_t)oar_vsnprintf(text->data + text->size, (size_t)size + 1, format, arguments);
}

void oar_text_printf(oar_text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  oar_text_vprintf(text, format, arguments);
  va_end(arguments);
}

void oar_text_make_printable(oar_text *text, size_t start) {
  if (text->data) text->size = start + oar_replace_control_characters(text->data + start, false);
}

oar_error *oar_text_finish(oar_text *text, char **result) {
  oar_text_append(text, "", 0);  // An empty text must still give a string.
  if (text->failed) {
    oar_text_free(text);
    return oar_out_of_memory();
  }
  *result = text->data;
  *text = (oar_text){0};
  return NULL;
}

oar_error *oar_text_finish_printable(oar_text *text, char **result) {
  OAR_TRY(oar_text_finish(text, result));
  oar_replace_control_characters(*result, true);
  return NULL;
}

void oar_text_free(oar_text *text) {
  free(text->data);
  *text = (oar_text){0};
}

oar_phrase oar_phrasef(const char *format, ...) {
  oar_phrase phrase;
  va_list arguments;
  va_start(arguments, format);
  int length = oar_vsnprintf(phrase.text, sizeof phrase.text, format, arguments);
  va_end(arguments);
  if (length < (int)sizeof phrase.text) return phrase;
  // The last character may be incomplete. Drop it, by backing up over its continuation bytes.
  char *last = phrase.text + sizeof phrase.text - 2;
  while (last > phrase.text && (*last & 0xc0) == 0x80) last--;
  *last = '\0';
  return phrase;
}

oar_phrase oar_number(double number) {
  oar_phrase phrase = oar_phrasef("%.15g", number);
  return oar_parse_number(phrase.text, NULL) == number ? phrase : oar_phrasef("%.17g", number);
}

oar_phrase oar_scaled_phrase(double amount, double base, const char *const units[static 5]) {
  enum { LAST_UNIT = 4 };
  // Each threshold is where rounding would give a fourth digit.
  int unit = 0;
  for (; amount >= 999.5 && unit < LAST_UNIT; unit++) amount /= base;
  int decimals = 0;
  if (unit > 0 && amount < 99.95) decimals = amount < 9.995 ? 2 : 1;
  return oar_phrasef("%.*f%s", decimals, amount, units[unit]);
}

oar_phrase oar_bytes_phrase(double bytes) {
  static const char *const units[] = {" B", " KiB", " MiB", " GiB", " TiB"};
  return oar_scaled_phrase(bytes, 1024, units);
}
