// Counts a column's values, and recognises the columns that make bad features: identifiers, dates,
// free text, and amounts with a unit.
#include "data/table/column_profile.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/hash_table.h"
#include "base/text.h"
#include "data/table/cell.h"
#include "data/table/numbers.h"

// ---- Counting -----------------------------------------------------------------------------------

static bool is_digits(const char *cell) { return !cell[strspn(cell, "0123456789")]; }

// Counts the distinct numbers in a column of whole ones. They are really names if different digits
// parse to the same double, as "01234" and "1234" do, or long numbers that differ only at the end.
static oar_error *count_whole_numbers(oar_table *table, size_t column, const double *numbers,
                                      oar_column_profile *profile) {
  oar_hash_table first_cells = {0};  // Maps each number to the first cell that has it.
  bool are_names = false;
  for (int64_t row = 0; row < table->rows; row++) {
    const double *number = &numbers[row];
    if (isnan(*number)) continue;
    const char *cell = oar_table_cell(table, row, column);
    const char *first = oar_hash_table_find(&first_cells, number, sizeof *number);
    if (first) {
      if (strcmp(first, cell) != 0 && is_digits(first) && is_digits(cell)) are_names = true;
    } else if (!oar_hash_table_insert(&table->arena, &first_cells, number, sizeof *number, cell)) {
      return oar_out_of_memory();
    }
  }
  profile->distinct = (int64_t)first_cells.count;
  profile->is_words = are_names && profile->distinct <= OAR_PROFILE_MAX_CATEGORIES;
  return NULL;
}

static bool counts_rows(const double *numbers, int64_t rows) {
  if (rows <= 2 || (numbers[0] != 0 && numbers[0] != 1)) return false;
  for (int64_t row = 0; row < rows; row++) {
    if (numbers[row] != numbers[0] + (double)row) return false;
  }
  return true;
}

oar_error *oar_profile_column(oar_table *table, size_t column, const char *decimal_mark,
                              oar_column_profile *profile) {
  *profile = (oar_column_profile){
      .name = table->columns[column].name,
      .is_words = oar_table_holds_words(table, column),
  };
  if (profile->is_words) return NULL;
  double *numbers = OAR_NEW(&table->arena, double, (size_t)table->rows);
  if (!numbers) return oar_out_of_memory();
  OAR_TRY(oar_table_numbers(table, column, decimal_mark, numbers));
  profile->counts_rows = counts_rows(numbers, table->rows);
  bool are_whole = true;
  for (int64_t row = 0; row < table->rows; row++) {
    if (isnan(numbers[row])) {
      profile->missing_count++;
    } else if (numbers[row] != floor(numbers[row])) {
      are_whole = false;
    }
  }
  return are_whole ? count_whole_numbers(table, column, numbers, profile) : NULL;
}

oar_error *oar_profile_words(oar_table *table, bool are_classes, oar_column_profile *profile) {
  OAR_TRY(oar_group_spellings(table, are_classes, &profile->categories));
  profile->distinct = (int64_t)profile->categories.names.count;
  profile->missing_count = profile->categories.missing_count;
  return NULL;
}

// ---- Recognising bad features -------------------------------------------------------------------

static bool is_ascii_letter(char byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

// Writes `word` with its number replaced by 0, so that "$1.50" gives "$0". Returns false if the
// word has no number, or starts with a letter as a label such as "store12" does.
static bool find_amount_pattern(const char *word, oar_phrase *pattern) {
  if (is_ascii_letter(*word)) return false;
  int prefix_length = (int)strcspn(word, "-0123456789");
  const char *number = word + prefix_length;
  int number_length = (int)strspn(number, "-0123456789.,");
  *pattern = oar_phrasef("%.*s0%s", prefix_length, word, number + number_length);
  return oar_cell_is_number(oar_phrasef("%.*s", number_length, number).text);
}

static bool are_amounts(const oar_name_list *words) {
  if (words->count <= OAR_PROFILE_FEW_VALUES) return false;
  oar_phrase first;
  if (!find_amount_pattern(words->items[0], &first) || strcmp(first.text, "0") == 0) return false;
  OAR_EACH (word, *words) {
    oar_phrase pattern;
    if (!find_amount_pattern(*word, &pattern) || strcmp(pattern.text, first.text) != 0)
      return false;
  }
  return true;
}

oar_error *oar_profile_check_no_unit(const oar_table *table, size_t column,
                                     const oar_column_profile *profile) {
  if (!are_amounts(&profile->categories.names)) return NULL;
  int64_t row = 0;
  while (oar_cell_is_missing_word(oar_table_cell(table, row, column))) row++;
  return oar_table_cell_error(table, row, column,
                              "\"%s\" has a unit; save the column as plain numbers",
                              oar_table_cell(table, row, column));
}

// Returns whether every word starts as 2024-01-31, 31.01.2024 or 1/31/24 does.
static bool are_dates(const oar_name_list *words) {
  OAR_EACH (word, *words) {
    int matched = 0;
    sscanf(*word, "%*4[0-9]%*1[-/.]%*2[0-9]%*1[-/.]%*4[0-9]%n", &matched);
    if (!matched) return false;
  }
  return words->count > OAR_PROFILE_FEW_VALUES;
}

// Matches "id", "order_id" and "OrderId", but not "lipid".
static bool is_called_id(const char *name) {
  size_t length = strlen(name);
  if (length < 2) return false;
  const char *suffix = name + length - 2;
  if (strcasecmp(suffix, "id") != 0) return false;
  if (suffix == name || strchr("_ -.", suffix[-1])) return true;
  bool is_camel_case = suffix[0] == 'I' && suffix[-1] >= 'a';
  return is_camel_case;
}

const char *oar_profile_reason_to_drop(const oar_table *table, const oar_column_profile *profile) {
  int64_t distinct = profile->distinct;
  int64_t filled = table->rows - profile->missing_count;
  if (!filled) return "it is empty";
  if (distinct == 1 && !profile->missing_count) return "it is the same in every row";
  if (profile->is_words) {
    if (are_dates(&profile->categories.names))
      return "it holds dates, which new rows will not repeat";
    bool hardly_repeat = distinct > OAR_PROFILE_FEW_VALUES && 2 * distinct > filled;
    bool is_free_text = hardly_repeat || distinct > OAR_PROFILE_MAX_CATEGORIES;
    return is_free_text ? "it has too many different words to be categories" : NULL;
  }
  // In a table of two columns, the row number is the only feature, as in a trend over time.
  bool is_row_number = profile->counts_rows && table->width > 2;
  bool is_identifier = distinct == filled && is_called_id(profile->name);
  return is_row_number || is_identifier ? "it only numbers the rows" : NULL;
}
