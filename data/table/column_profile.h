// Summarises a column of a table, so that `oarlock init` can decide how to use it.
#ifndef OARLOCK_DATA_TABLE_COLUMN_PROFILE_H_
#define OARLOCK_DATA_TABLE_COLUMN_PROFILE_H_

#include "base/error.h"
#include "data/table/categories.h"
#include "data/table/table.h"

enum {
  // A column needs more distinct values than this to be judged dates, amounts or free text.
  OAR_PROFILE_FEW_VALUES = 5,
  // A column with more distinct words than this is free text, however often they repeat.
  OAR_PROFILE_MAX_CATEGORIES = 200,
};

typedef struct {
  const char *name;
  bool is_words;  // Whether the cells are names, as opposed to quantities.
  int64_t missing_count;
  int64_t distinct;  // Number of categories, or of distinct numbers if all are whole; otherwise 0.
  bool counts_rows;  // Whether the numbers go up by one, from 0 or 1.
  oar_categories categories;
} oar_column_profile;

// Profiles a column of numbers. If the column turns out to be words, or numbers that are really
// names, sets `is_words`: the caller then counts the spellings, and calls oar_profile_words().
oar_error *oar_profile_column(oar_table *table, size_t column, const char *decimal_mark,
                              oar_column_profile *profile);

// Groups the spellings in `profile->categories`, and takes the profile's counts from the result.
oar_error *oar_profile_words(oar_table *table, bool are_classes, oar_column_profile *profile);

// Fails if the column's words are numbers that all have one unit, such as "4 kg" or "$1.50".
oar_error *oar_profile_check_no_unit(const oar_table *table, size_t column,
                                     const oar_column_profile *profile);

// Returns why a network would learn nothing from the column, or NULL if it is a usable feature.
const char *oar_profile_reason_to_drop(const oar_table *table, const oar_column_profile *profile);

#endif  // OARLOCK_DATA_TABLE_COLUMN_PROFILE_H_
