// Parses a table's columns as numbers, and decides which decimal mark they are written with.
#ifndef OARLOCK_DATA_TABLE_NUMBERS_H_
#define OARLOCK_DATA_TABLE_NUMBERS_H_

#include "base/error.h"
#include "data/table/table.h"

// Returns whether a column has more words than numbers. Missing values count as neither.
bool oar_table_holds_words(const oar_table *table, size_t column);

// Returns the decimal mark, '.' or ',', with which a column's ambiguous numbers such as 1,234 are
// read, or 0 if nothing tells. `stated` is the user's `decimal_mark`, or NULL.
//
// If training recorded a mark and none is stated, training's mark holds unless this table proves it
// wrong. Otherwise the column's other numbers decide, then `stated`, and then the other columns.
char oar_table_decimal_mark(oar_table *table, size_t column, const char *stated);

// Writes a number for each row to `numbers`, with NaN for a missing value. Fails at a cell that is
// not a number, or that stays ambiguous. `stated` is as above.
oar_error *oar_table_numbers(oar_table *table, size_t column, const char *stated, double *numbers);

// Converts `number`, which was parsed from this cell, to an int64. If the number is too long for a
// double, its digits are taken from the cell again.
oar_error *oar_table_integer(const oar_table *table, int64_t row, size_t column, double number,
                             int64_t *integer);

#endif  // OARLOCK_DATA_TABLE_NUMBERS_H_
