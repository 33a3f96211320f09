// Two ways to build a string: oar_text, a buffer that grows on the heap, and oar_phrase, a short
// string that is passed by value. Both format numbers in the "C" locale.
#ifndef OARLOCK_BASE_TEXT_H_
#define OARLOCK_BASE_TEXT_H_

#include <stdarg.h>

#include <string.h>

#include "base/c_locale.h"
#include "base/error.h"

// A growing buffer of text or bytes. Initialise it as {0}. If memory runs out, `failed` is set and
// later writes do nothing, so a writer checks only once, when it finishes.
typedef struct {
  char *data;  // The contents, NUL-terminated. It is NULL until something has been written.
  size_t size, capacity;
  bool failed;
} oar_text;

// Makes room for `more` bytes and a terminating NUL. Returns false if the text has failed.
bool oar_text_reserve(oar_text *text, size_t more);

// These functions append to the text, which may move `data`.
static inline void oar_text_append(oar_text *text, const void *bytes, size_t size) {
  bool has_room = !text->failed && text->size + size < text->capacity;
  if (!has_room && !oar_text_reserve(text, size)) return;
  if (size) memcpy(text->data + text->size, bytes, size);
  text->size += size;
  text->data[text->size] = '\0';
}
OAR_PRINTF(2) void oar_text_printf(oar_text *text, const char *format, ...);
void oar_text_vprintf(oar_text *text, const char *format, va_list arguments);

// Applies oar_make_printable() to everything from byte `start` on.
void oar_text_make_printable(oar_text *text, size_t start);

// Hands the contents to the caller, who frees them with free(), or reports that a write ran out of
// memory. In both cases `text` is left empty.
oar_error *oar_text_finish(oar_text *text, char **result);

// Works as oar_text_finish() does, and makes each line printable, for a listing that people read.
oar_error *oar_text_finish_printable(oar_text *text, char **result);

// Frees the contents and leaves `text` empty, ready for reuse.
void oar_text_free(oar_text *text);

// A short string that is returned by value, so that a part of a message needs no allocation. The
// `text` of a returned phrase lives to the end of the expression: printf("%s", oar_number(x).text).
typedef struct {
  char text[200];
} oar_phrase;

// Formats a phrase. Text that does not fit is cut off at a boundary between UTF-8 characters.
OAR_PRINTF(1) oar_phrase oar_phrasef(const char *format, ...);

// Formats a number so that it reads back exactly: with 15 significant digits if they are enough,
// and otherwise with 17.
oar_phrase oar_number(double number);

// Formats an amount with three significant digits, in the largest of five units that suits it. Each
// unit is `base` times the one before.
oar_phrase oar_scaled_phrase(double amount, double base, const char *const units[static 5]);

// Formats a number of bytes, such as "23.5 GiB".
oar_phrase oar_bytes_phrase(double bytes);

#endif  // OARLOCK_BASE_TEXT_H_
