// Growing text, and numbers that are read and written alike in every locale.
#ifndef OARLOCK_BASE_TEXT_H_
#define OARLOCK_BASE_TEXT_H_

#include <stdarg.h>

#include "base/error.h"

// Starts as {0}. Running out of memory is remembered, so a writer checks once, when it finishes.
typedef struct {
  char *data;  // NUL-terminated once anything has been written.
  size_t size, capacity;
  bool failed;
} oar_text;

void oar_text_append(oar_text *text, const void *bytes, size_t size);
OAR_PRINTF(2) void oar_text_printf(oar_text *text, const char *format, ...);
void oar_text_vprintf(oar_text *text, const char *format, va_list arguments);

// Hands the string over, to be freed with free(), and empties `text`.
oar_error *oar_text_finish(oar_text *text, char **result);
void oar_text_free(oar_text *text);

// A short string by value, for use within one expression: printf("%s", oar_number(x).text).
typedef struct {
  char text[200];
} oar_phrase;

// Cuts off what does not fit, between two characters.
OAR_PRINTF(1) oar_phrase oar_phrasef(const char *format, ...);

// With 15 significant digits if they read back as the same double, or else 17.
oar_phrase oar_number(double number);

// With three digits, in the largest unit that suits. Each unit is `base` times the one before.
oar_phrase oar_scaled_phrase(double amount, double base, const char *const units[static 5]);
// Such as "23.5 GiB".
oar_phrase oar_bytes_phrase(double bytes);

// strtod() with a decimal point.
double oar_parse_number(const char *text, char **end);

#endif  // OARLOCK_BASE_TEXT_H_
