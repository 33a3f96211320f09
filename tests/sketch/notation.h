// The lexical layer of the sketch notation (see sketch.h): reads words, numbers and tensor
// literals. Each function skips leading white space, and a syntax error fails the test.
#ifndef OARLOCK_TESTS_SKETCH_NOTATION_H_
#define OARLOCK_TESTS_SKETCH_NOTATION_H_

#include "tests/sketch/sketch.h"

// A position in a sketch's text. To look ahead, read from a copy.
typedef struct {
  sketch *s;
  const char *at;
} cursor;

typedef struct {
  oar_tensor tensor;
  const char *size_names[OAR_MAX_RANK];  // The name of each axis's dynamic size, or NULL.
} literal;

// Skips white space, and returns whether the text has ended.
bool cursor_at_end(cursor *c);

// Consumes `token` if it comes next, and returns whether it did.
bool cursor_takes(cursor *c, const char *token);

// Consumes `token`, which must come next.
void cursor_expect(cursor *c, const char *token);

// Consumes a name and returns a copy in the sketch's arena, or returns NULL if no name comes next.
const char *cursor_word(cursor *c);

// Consumes a number if one comes next, and returns whether it did.
bool cursor_number(cursor *c, double *number);

// Returns the element type that a word such as "int64" or "T" names, or else OAR_ANY_DTYPE.
oar_dtype cursor_dtype(const cursor *c, const char *word);

// Consumes a tensor literal. Its elements are in the sketch's arena.
literal cursor_tensor(cursor *c, oar_dtype default_dtype);

#endif  // OARLOCK_TESTS_SKETCH_NOTATION_H_
