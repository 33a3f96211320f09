#include "data/table/column_profile.h"

#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "data/table/cell.h"

static bool is_digits(const char *cell) { return !cell[strspn(cell, "0123456789")]; }

// Whole numbers are names if different digits read as one number, as "01234" and "1234" do, and
// long ones that differ only at the end.
static oar_error *count_whole_numbers(oar_table *table, size_t column, const double *numbers,
                                      oar_column_profile *p) {
  oar_hash_table first_cells = {0};
  bool are_names = false;
  for (int64_t row = 0; row < table->rows; row++) {
    if (isnan(numbers[row])) continue;
    const char *cell = oar_table_cell(table, row, column);
    const char *first = oar_hash_table_find(&first_cells, &numbers[row], sizeof *numbers);
    if (first) {
      are_names |= strcmp(first, cell) != 0 && is_digits(first) && is_digits(cell);
    } else if (!oar_hash_table_insert(&table->arena, &first_cells, &numbers[row], sizeof *numbers,
                                      cell)) {
      return oar_out_of_memory();
    }
  }
  p->distinct = (int64_t)first_cells.count;
  p->is_words = are_names && p->distinct <= OAR_PROFILE_MOST_CATEGORIES;
  return NULL;
}

oar_error *oar_profile_column(oar_table *table, size_t column, const char *decimal_mark,
                              oar_column_profile *p) {
  *p = (oar_column_profile){.name = table->columns[column].name,
                            .is_words = oar_table_holds_words(table, column)};
  if (p->is_words) return NULL;
  double *numbers = OAR_NEW(&table->arena, double, (size_t)table->rows);
  if (!numbers) return oar_out_of_memory();
  OAR_TRY(oar_table_numbers(table, column, decimal_mark, numbers));
  bool is_whole = true;
  p->counts_rows = table->rows > 2 && (numbers[0] == 0 || numbers[0] == 1);
  for (int64_t row = 0; row < table->rows; row++) {
    p->gaps += isnan(numbers[row]) != 0;
    is_whole &= isnan(numbers[row]) || numbers[row] == floor(numbers[row]);
    p->counts_rows &= numbers[row] == numbers[0] + (double)row;
  }
  return is_whole ? count_whole_numbers(table, column, numbers, p) : NULL;
}

oar_error *oar_profile_words(oar_table *table, bool are_classes, oar_column_profile *p) {
  OAR_TRY(oar_group_spellings(table, are_classes, &p->words));
  p->distinct = (int64_t)p->words.names.count;
  p->gaps = p->words.gaps;
  return NULL;
}

static bool are_amounts(const oar_name_list *words) {
  oar_phrase unit = {""};
  OAR_EACH (word, *words) {
    const char *start = *word + strcspn(*word, "-0123456789");
    int prefix = (int)(start - *word), digits = (int)strspn(start, "-0123456789.,");
    oar_phrase own = oar_phrasef("%.*s0%s", prefix, *word, start + digits);
    bool is_label = (**word | 0x20) >= 'a' && (**word | 0x20) <= 'z';  // As "store12" is.
    if (is_label || !oar_cell_is_number(oar_phrasef("%.*s", digits, start).text)) return false;
    if (word > words->items && strcmp(own.text, unit.text) != 0) return false;
    unit = own;
  }
  return words->count > OAR_PROFILE_FEW && strcmp(unit.text, "0") != 0;
}

oar_error *oar_profile_check_no_unit(const oar_table *table, size_t column,
                                     const oar_column_profile *p) {
  if (!are_amounts(&p->words.names)) return NULL;
  int64_t row = 0;
  while (oar_cell_is_missing_word(oar_table_cell(table, row, column))) row++;
  return oar_table_cell_error(table, row, column,
                              "\"%s\" has a unit; save the column as plain numbers",
                              oar_table_cell(table, row, column));
}

static bool are_dates(const oar_name_list *words) {
  OAR_EACH (word, *words) {
    int end = 0;
    sscanf(*word, "%*4[0-9]%*1[-/.]%*2[0-9]%*1[-/.]%*4[0-9]%n", &end);
    if (!end) return false;
  }
  return words->count > OAR_PROFILE_FEW;
}

// "id", "order_id" or "OrderId", but not "lipid".
static bool is_called_id(const char *name) {
  size_t length = strlen(name);
  if (length < 2 || strcasecmp(name + length - 2, "id") != 0) return false;
  if (length == 2 || strchr("_ -.", name[length - 3])) return true;
  return name[length - 2] == 'I' && name[length - 3] >= 'a';
}

const char *oar_profile_uselessness(const oar_table *table, const oar_column_profile *p) {
  int64_t distinct = p->distinct, filled = table->rows - p->gaps;
  if (!filled) return "it is empty";
  if (distinct == 1 && !p->gaps) return "it is the same in every row";
  if (p->is_words && are_dates(&p->words.names)) return "it holds dates, which do not come again";
  if (p->is_words) {
    bool is_free = distinct > OAR_PROFILE_MOST_CATEGORIES ||
                   (distinct > OAR_PROFILE_FEW && 2 * distinct > filled);
    return is_free ? "its words are too many to be categories" : NULL;
  }
  bool is_key =
      (p->counts_rows && table->width > 2) || (distinct == filled && is_called_id(p->name));
  return is_key ? "it only numbers the rows" : NULL;
}
