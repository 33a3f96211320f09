// Decodes, encodes and validates UTF-8, the encoding of every string in a program.
#ifndef OARLOCK_BASE_UTF8_H_
#define OARLOCK_BASE_UTF8_H_

#include "base/text.h"

// Decodes the first character of `size` bytes, of which there must be at least one. Returns its
// length in bytes, or 0 if the bytes do not start with a valid character.
size_t oar_utf8_decode(const char *bytes, size_t size, uint32_t *code_point);

// Appends the encoding of a code point.
void oar_utf8_append(oar_text *text, uint32_t code_point);

// Returns the number of code points in `size` bytes.
size_t oar_utf8_length(const char *bytes, size_t size);

// Checks that the bytes can be a string in a program: valid UTF-8, with no NUL. Returns NULL if so,
// and otherwise a static clause that completes "the string ...".
const char *oar_string_problem(const char *bytes, size_t size);

#endif  // OARLOCK_BASE_UTF8_H_
