// What the framework's tests ask of a program.
#ifndef OARLOCK_TESTS_FRAMEWORK_PROGRAMS_H_
#define OARLOCK_TESTS_FRAMEWORK_PROGRAMS_H_

#include "tests/sketch/sketch.h"

// Errors call the text "m.pbtxt".
oar_program *parse(const char *text);
oar_value *find(const oar_program *program, const char *name);

// "float32[batch, 10]".
oar_phrase type_of(const oar_value *value);

// The names, with a space between them.
typedef struct {
  char text[2048];
} name_listing;
name_listing listed(const oar_program *program, oar_listing listing);

#define assert_type(program, name, type) \
  assert_string_equal(type_of(find(program, name)).text, type)
#define assert_listed(program, listing, names) \
  assert_string_equal(listed(program, listing).text, names)

// Takes the error. Unless it has just this message, prints both and returns false.
bool is_exactly(oar_error *error, const char *message);
#define assert_error(error, message) assert_true(is_exactly(error, message))

#endif  // OARLOCK_TESTS_FRAMEWORK_PROGRAMS_H_
