// Formats and parses in the "C" locale, by switching the calling thread's locale for the call.
#include "base/c_locale.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

// The C library keeps the "C" locale as a static object, so asking for it allocates nothing.
static locale_t c_locale(void) { return newlocale(LC_ALL_MASK, "C", (locale_t)0); }

int oar_vsnprintf(char *buffer, size_t capacity, const char *format, va_list arguments) {
  locale_t host = uselocale(c_locale());
  int length = vsnprintf(buffer, capacity, format, arguments);
  uselocale(host);
  return length;
}

char *oar_vasprintf(const char *format, va_list arguments) {
  va_list copy;
  va_copy(copy, arguments);
  int length = oar_vsnprintf(NULL, 0, format, copy);
  va_end(copy);
  if (length < 0) return NULL;
  size_t capacity = (size_t)length + 1;
  char *string = malloc(capacity);
  if (string) oar_vsnprintf(string, capacity, format, arguments);
  return string;
}

double oar_parse_number(const char *text, char **end) { return strtod_l(text, end, c_locale()); }
