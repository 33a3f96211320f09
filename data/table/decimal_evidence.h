// What a table's cells show about its decimal mark. A table caches this for numbers.c, which
// gathers it and decides whether a cell such as "1,234" is 1.234 or 1234.
#ifndef OARLOCK_DATA_TABLE_DECIMAL_EVIDENCE_H_
#define OARLOCK_DATA_TABLE_DECIMAL_EVIDENCE_H_

#include <stdbool.h>

// A set of the two marks.
typedef struct {
  bool point, comma;
} oar_decimal_marks;

// The evidence in one column.
typedef struct {
  bool is_scanned;
  oar_decimal_marks proven;     // Marks that can only be decimal, as in 1,5.
  oar_decimal_marks ambiguous;  // Marks that may also separate thousands, as in 1,234.
  bool has_bare_integer;        // The column has a number with no mark, such as 950.
  bool has_ambiguous_zero;      // The column has an ambiguous number that ends in 0, such as 8.200.
} oar_column_evidence;

// The evidence in all columns together.
typedef struct {
  bool is_scanned;
  oar_decimal_marks proven;
  bool has_comma_column;  // A column of numbers, as opposed to words, proves a decimal comma.
  // These two cover only the columns for which training recorded a mark.
  oar_decimal_marks proven_in_trained;
  bool contradicts_training;
} oar_table_evidence;

#endif  // OARLOCK_DATA_TABLE_DECIMAL_EVIDENCE_H_
