// What one cell of a table says, apart from the cells around it.
#ifndef OARLOCK_DATA_TABLE_CELL_H_
#define OARLOCK_DATA_TABLE_CELL_H_

#include "base/arena.h"

// The finite number that a cell is if the decimal mark is a point, and if it is a comma. NaN where
// it is none. Thousands may be set off by the other mark, a space or an apostrophe, so "1,234" has
// two readings, but "1,5" and "1,234.5" have one.
typedef struct {
  double with_point, with_comma;
} oar_parsed_number;

oar_parsed_number oar_cell_parse_number(const char *cell);
// Its reading with a point or, failing that, with a comma.
double oar_cell_number(const char *cell);
bool oar_cell_is_number(const char *cell);

// From here on, a double may have rounded a whole number.
#define OAR_EXACT_INTEGER_LIMIT 0x1p53

// Reads a whole number exactly. False if it has a fraction or an exponent, or is out of range.
bool oar_cell_integer(const char *cell, int64_t *integer);

// Whether it is blank or, as "NA" does, marks a gap. "Na" and "None" do so only among numbers.
extern const char *const oar_missing_words[];  // Ends in NULL.
bool oar_cell_is_missing_word(const char *cell);
bool oar_cell_is_missing_number(const char *cell);

// With accents and their letters joined, as Unicode's NFC has them. NULL if memory ran out.
const char *oar_cell_composed(oar_arena *arena, const char *cell);

// What is left of a name when these are ignored: letter case, Unicode's several ways to write one
// letter, the choice of space, "_" or "-", quotes, a final period, and how a number is spelt. NULL
// if memory ran out.
const char *oar_cell_folded(oar_arena *arena, const char *cell);

// For qsort() on strings: numbers by value, and then the rest by code point.
int oar_cell_compare(const void *first, const void *second);

#endif  // OARLOCK_DATA_TABLE_CELL_H_
