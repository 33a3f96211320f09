// UTF-8, which every string of a program is.
#ifndef OARLOCK_BASE_UTF8_H_
#define OARLOCK_BASE_UTF8_H_

#include "base/text.h"

// The length of the character that starts the `size` bytes, or 0 if they start with none.
size_t oar_utf8_decode(const char *bytes, size_t size, uint32_t *code_point);
void oar_utf8_append(oar_text *text, uint32_t code_point);

// How many characters the bytes show.
size_t oar_utf8_length(const char *bytes, size_t size);

// What keeps the bytes from being a program's string, as in "the string %s". NULL if nothing does.
const char *oar_string_problem(const char *bytes, size_t size);

#endif  // OARLOCK_BASE_UTF8_H_
