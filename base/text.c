#include "base/text.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The C library keeps the "C" locale as a static object, so asking for it costs nothing.
static locale_t c_locale(void) { return newlocale(LC_ALL_MASK, "C", (locale_t)0); }

static int print(char *buffer, size_t capacity, const char *format, va_list arguments) {
  locale_t host = uselocale(c_locale());
  int size = vsnprintf(buffer, capacity, format, arguments);
  uselocale(host);
  return size;
}

static bool reserve(oar_text *text, size_t more) {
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

void oar_text_append(oar_text *text, const void *bytes, size_t size) {
  if (!reserve(text, size)) return;
  if (size) memcpy(text->data + text->size, bytes, size);
  text->size += size;
  text->data[text->size] = '\0';
}

void oar_text_vprintf(oar_text *text, const char *format, va_list arguments) {
  va_list copy;
  va_copy(copy, arguments);
  int size = print(NULL, 0, format, copy);
  va_end(copy);
  if (size < 0) text->failed = true;
  if (!reserve(text, (size_t)size)) return;
  text->size += (size_t)print(text->data + text->size, (size_t)size + 1, format, arguments);
}

void oar_text_printf(oar_text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  oar_text_vprintf(text, format, arguments);
  va_end(arguments);
}

oar_error *oar_text_finish(oar_text *text, char **result) {
  oar_text_append(text, "", 0);
  if (text->failed) {
    oar_text_free(text);
    return oar_out_of_memory();
  }
  *result = text->data;
  *text = (oar_text){0};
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
  int length = print(phrase.text, sizeof phrase.text, format, arguments);
  va_end(arguments);
  if (length < (int)sizeof phrase.text) return phrase;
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
  int unit = 0;
  for (; amount >= 999.5 && unit < 4; unit++) amount /= base;
  int decimals = unit ? (amount < 9.995) + (amount < 99.95) : 0;
  return oar_phrasef("%.*f%s", decimals, amount, units[unit]);
}

oar_phrase oar_bytes_phrase(double bytes) {
  static const char *const units[] = {" B", " KiB", " MiB", " GiB", " TiB"};
  return oar_scaled_phrase(bytes, 1024, units);
}

double oar_parse_number(const char *text, char **end) { return strtod_l(text, end, c_locale()); }
