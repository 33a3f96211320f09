// What `oarlock init` sees in one column of a table.
#ifndef OARLOCK_DATA_TABLE_COLUMN_PROFILE_H_
#define OARLOCK_DATA_TABLE_COLUMN_PROFILE_H_

#include "data/table/categories.h"

// With more values than the first, a column shows its kind. With more than the second, it is text.
enum { OAR_PROFILE_FEW = 5, OAR_PROFILE_MOST_CATEGORIES = 200 };

typedef struct {
  const char *name;
  bool is_words;
  int64_t gaps;
  int64_t distinct;  // Words, or numbers if they are all whole. Otherwise 0.
  bool counts_rows;
  oar_categories words;
} oar_column_profile;

// A column of words, or of numbers that are really names, gets only its `name` and `is_words`.
oar_error *oar_profile_column(oar_table *table, size_t column, const char *decimal_mark,
                              oar_column_profile *profile);

// Groups the `words` that have been counted, and takes its figures from them.
oar_error *oar_profile_words(oar_table *table, bool are_classes, oar_column_profile *profile);

// Refuses words that are numbers with one unit, such as "4 kg" or "$1.50".
oar_error *oar_profile_check_no_unit(const oar_table *table, size_t column,
                                     const oar_column_profile *profile);

// Why a network would learn nothing from it, or NULL.
const char *oar_profile_uselessness(const oar_table *table, const oar_column_profile *profile);

#endif  // OARLOCK_DATA_TABLE_COLUMN_PROFILE_H_
