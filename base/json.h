// Jansson with Oarlock's errors, which tell a lack of memory from a fault in the text.
#ifndef OARLOCK_BASE_JSON_H_
#define OARLOCK_BASE_JSON_H_

#include <jansson.h>

#include "base/text.h"

// Refuses a repeated key. `*value` is NULL after an error.
oar_error *oar_json_read(const char *text, size_t size, json_t **value);
// The error for a json_unpack() that failed on what was just read.
OAR_NEVER_NULL oar_error *oar_json_unpack_error(const char *message);

// Appends a value, for which NULL means that memory ran out.
void oar_json_write(const json_t *value, size_t flags, oar_text *text);

// Takes `value`. If memory has run out, frees the object and leaves NULL, so that a writer checks
// once, when it finishes.
void oar_json_put(json_t **object, const char *key, json_t *value);

// A string, which is exact, and not held to what is finite as JSON's own numbers are.
json_t *oar_json_number_text(double number);

// For two objects of strings, either of which may be NULL: an error that names the first
// difference.
oar_error *oar_json_check_unchanged(json_t *was, json_t *is);

#endif  // OARLOCK_BASE_JSON_H_
