// Interprets a single cell of a table, without regard to the cells around it: as a number, as a
// missing value, or as a name to be matched.
#ifndef OARLOCK_DATA_TABLE_CELL_H_
#define OARLOCK_DATA_TABLE_CELL_H_

#include "base/arena.h"

// A cell's value under each convention for the decimal mark, or NaN where the cell is not a finite
// number. Thousands may be separated by the other mark, a space or an apostrophe. So "1,234" has
// two different values, whereas "1,5" and "1,234.5" each have one.
typedef struct {
  double with_point, with_comma;
} oar_parsed_number;

oar_parsed_number oar_cell_parse_number(const char *cell);

// Returns the cell's value with a decimal point or, failing that, with a decimal comma, or NaN.
double oar_cell_number(const char *cell);
bool oar_cell_is_number(const char *cell);

// From this magnitude on, a double cannot hold every integer.
#define OAR_EXACT_INTEGER_LIMIT 0x1p53

// Parses an integer exactly. Returns false if the cell has a fraction or an exponent, or is out of
// int64's range.
bool oar_cell_integer(const char *cell, int64_t *integer);

// The cells that mark a missing value, such as "" and "NA". The list ends in NULL.
extern const char *const oar_missing_words[];

// Returns whether the cell is in that list. This is the test for a column of words.
bool oar_cell_is_missing_word(const char *cell);

// This is the test for a column of numbers. It also ignores letter case, and accepts "None".
bool oar_cell_is_missing_number(const char *cell);

// Returns the cell in Unicode's normal form NFC, which joins accents to their letters. The result
// is in `arena` or is `cell` itself. Returns NULL if memory ran out.
const char *oar_cell_composed(oar_arena *arena, const char *cell);

// Returns the cell's folded form: the key by which names are matched loosely. Folding ignores
// letter case, Unicode's several ways to write a letter, the choice of space, "_" or "-", quotes, a
// final period, and how a number is spelt. The result is in `arena` or is `cell` itself. Returns
// NULL if memory ran out.
const char *oar_cell_folded(oar_arena *arena, const char *cell);

// Compares strings for qsort(). Numbers come first, by value, and then the rest by code point.
int oar_cell_compare(const void *first, const void *second);

#endif  // OARLOCK_DATA_TABLE_CELL_H_
