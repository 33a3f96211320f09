// Reads the words, numbers and tensors of a sketch.
#ifndef OARLOCK_TESTS_SKETCH_NOTATION_H_
#define OARLOCK_TESTS_SKETCH_NOTATION_H_

#include "tests/sketch/sketch.h"

typedef struct {
  sketch *s;
  const char *at;
} cursor;

typedef struct {
  oar_tensor tensor;
  const char *size_names[OAR_MAX_RANK];
} literal;

// Takes `token`, if it comes next.
bool cursor_takes(cursor *c, const char *token);
void cursor_expect(cursor *c, const char *token);

// NULL if none comes next.
const char *cursor_word(cursor *c);
bool cursor_number(cursor *c, double *number);

// What a word such as "int64" or "T" names, or OAR_ANY_DTYPE.
oar_dtype cursor_dtype(const cursor *c, const char *word);
literal cursor_tensor(cursor *c, oar_dtype default_dtype);

#endif  // OARLOCK_TESTS_SKETCH_NOTATION_H_
