// Wrappers for the Jansson JSON library that return Oarlock's errors, and that tell a lack of
// memory from malformed text.
#ifndef OARLOCK_BASE_JSON_H_
#define OARLOCK_BASE_JSON_H_

#include <jansson.h>

#include "base/text.h"

// Parses JSON into a value that the caller releases with json_decref(). A repeated key is an error.
// `*value` is NULL after an error.
oar_error *oar_json_read(const char *text, size_t size, json_t **value);

// Returns the error for a json_unpack() that failed just after oar_json_read(). It is a data error
// with `message`, unless errno shows that memory ran out.
OAR_NEVER_NULL oar_error *oar_json_unpack_error(const char *message);

// Appends a value to `text`, with Jansson's JSON_ `flags`. A NULL value is taken to mean that
// memory ran out while it was being built, and marks `text` as failed.
void oar_json_write(const json_t *value, size_t flags, oar_text *text);

// Sets a key of `*object`, and takes ownership of `value`. If memory has run out, it frees the
// object and sets `*object` to NULL, so that a writer checks only once, when it finishes.
void oar_json_put(json_t **object, const char *key, json_t *value);

// Appends `value` to `*array`. Ownership and a lack of memory are handled as in oar_json_put().
void oar_json_append(json_t **array, json_t *value);

// Returns a number as a new JSON string that reads back exactly. Unlike a JSON number, it can hold
// an infinity or a NaN.
json_t *oar_json_number_text(double number);

// Compares two objects whose values are strings, either of which may be NULL. Returns an error that
// names the first key at which they differ.
oar_error *oar_json_check_unchanged(json_t *was, json_t *is);

#endif  // OARLOCK_BASE_JSON_H_
