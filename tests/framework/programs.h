// Helpers that parse a model, look up its values and check its errors.
#ifndef OARLOCK_TESTS_FRAMEWORK_PROGRAMS_H_
#define OARLOCK_TESTS_FRAMEWORK_PROGRAMS_H_

#include "tests/sketch/sketch.h"

// Parses a text model, which must be valid. Errors call it "m.pbtxt".
oar_program *parse(const char *text);

// Returns the value with this name, which must exist.
oar_value *find(const oar_program *program, const char *name);

// Formats a value's type, such as "float32[batch, 10]".
oar_phrase type_of(const oar_value *value);

// The names of a listing, separated by spaces.
typedef struct {
  char text[2048];
} name_listing;
name_listing listed(const oar_program *program, oar_listing listing);

#define assert_type(program, name, type) \
  assert_string_equal(type_of(find(program, name)).text, type)
#define assert_listed(program, listing, names) \
  assert_string_equal(listed(program, listing).text, names)

// Returns whether the error has exactly this message, and frees it. Prints both if they differ.
bool is_exactly(oar_error *error, const char *message);
#define assert_error(error, message) assert_true(is_exactly(error, message))

// A bad text model, and the error that it must give, without the leading "m.pbtxt:".
typedef struct {
  const char *model, *message;
} refusal;

// Asserts that each model is refused with its message. Each starts on line 2, after the inputs `x`
// (float32[batch, 4]) and `label` (int64[batch]).
void assert_refused(const refusal *refusals, size_t count);

#endif  // OARLOCK_TESTS_FRAMEWORK_PROGRAMS_H_
