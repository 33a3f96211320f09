// Most numbers have only one reading, and some of those prove the decimal mark: "1,5" proves a
// comma. That evidence is gathered for a column, and for the whole table only when it is needed, to
// settle the ambiguous numbers. docs/data.md has the rules, under "The decimal mark".
#include "data/table/numbers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/table/cell.h"
#include "data/table/decimal_evidence.h"

bool oar_table_holds_words(const oar_table *table, size_t column) {
  int64_t lead = 0;  // Words minus numbers. The count stops once the other side cannot catch up.
  for (int64_t row = 0; row < table->rows && llabs(lead) <= table->rows - row; row++) {
    const char *cell = oar_table_cell(table, row, column);
    if (oar_cell_is_number(cell)) {
      lead--;
    } else if (!oar_cell_is_missing_number(cell)) {
      lead++;
    }
  }
  return lead > 0;
}

// ---- Gathering evidence -------------------------------------------------------------------------

// Returns whether a cell has two different values, neither of which is NaN.
static bool is_ambiguous(oar_parsed_number parsed) {
  return islessgreater(parsed.with_point, parsed.with_comma);
}

static void add_evidence(oar_column_evidence *evidence, const char *cell,
                         oar_parsed_number parsed) {
  bool parses_with_point = !isnan(parsed.with_point);
  bool parses_with_comma = !isnan(parsed.with_comma);
  if (parses_with_point && !parses_with_comma) evidence->proven.point = true;
  if (parses_with_comma && !parses_with_point) evidence->proven.comma = true;
  if (parsed.with_point == parsed.with_comma && *cell != '0') evidence->has_bare_integer = true;
  if (!is_ambiguous(parsed)) return;
  const char *last_zero = strrchr(cell, '0');
  if (last_zero && !last_zero[1]) evidence->has_ambiguous_zero = true;
  if (strchr(cell, '.')) {
    evidence->ambiguous.point = true;
  } else {
    evidence->ambiguous.comma = true;
  }
}

static const oar_column_evidence *scan_column(oar_table *table, size_t column) {
  oar_column_evidence *evidence = &table->columns[column].evidence;
  if (evidence->is_scanned) return evidence;
  for (int64_t row = 0; row < table->rows; row++) {
    const char *cell = oar_table_cell(table, row, column);
    if (strpbrk(cell, ".,")) add_evidence(evidence, cell, oar_cell_parse_number(cell));
  }
  evidence->is_scanned = true;
  return evidence;
}

// Returns the one mark in the set, or 0 if the set has neither or both.
static char sole_mark(oar_decimal_marks marks) {
  if (marks.point == marks.comma) return 0;
  return marks.point ? '.' : ',';
}

static void add_marks(oar_decimal_marks *all, oar_decimal_marks more) {
  if (more.point) all->point = true;
  if (more.comma) all->comma = true;
}

static const oar_table_evidence *scan_table(oar_table *table) {
  oar_table_evidence *all = &table->evidence;
  if (all->is_scanned) return all;
  for (size_t i = 0; i < table->width; i++) {
    oar_decimal_marks proven = scan_column(table, i)->proven;
    add_marks(&all->proven, proven);
    if (proven.comma && !oar_table_holds_words(table, i)) all->has_comma_column = true;
    char trained_mark = table->columns[i].trained_mark;
    if (!trained_mark || !sole_mark(proven)) continue;
    add_marks(&all->proven_in_trained, proven);
    if (sole_mark(proven) != trained_mark) all->contradicts_training = true;
  }
  all->is_scanned = true;
  return all;
}

// ---- Deciding on the mark -----------------------------------------------------------------------

// Training's mark holds, unless the columns that the model reads prove that this table was saved
// in another locale. Those columns must then agree with each other.
static char mark_after_training(oar_table *table, const oar_table_column *column) {
  if (sole_mark(column->evidence.proven) == column->trained_mark) return column->trained_mark;
  const oar_table_evidence *all = scan_table(table);
  if (all->contradicts_training) return sole_mark(all->proven_in_trained);
  return column->trained_mark;
}

// Decides for a column that proves no mark itself, from the other columns and the separator.
static char mark_from_context(oar_table *table, const oar_column_evidence *own) {
  const oar_table_evidence *all = scan_table(table);
  char separator = table->csv.separator;
  bool has_only_points = sole_mark(own->ambiguous) == '.';
  if (has_only_points && separator == ',' && table->width > 1) {
    // A comma-separated table has decimal points, unless its other columns have only commas.
    return all->has_comma_column && !all->proven.point ? 0 : '.';
  }
  if (sole_mark(all->proven)) return sole_mark(all->proven);
  // A program that writes 8.2 as 8.200 would write 950 as 950.000.
  bool may_be_thousands = separator == ';' || (own->has_bare_integer && own->has_ambiguous_zero);
  return has_only_points && !may_be_thousands && !all->proven.comma ? '.' : 0;
}

char oar_table_decimal_mark(oar_table *table, size_t column, const char *stated) {
  const oar_column_evidence *evidence = scan_column(table, column);
  if (table->columns[column].trained_mark && !stated) {
    return mark_after_training(table, &table->columns[column]);
  }
  if (sole_mark(evidence->proven)) return sole_mark(evidence->proven);
  if (stated) return *stated;
  return mark_from_context(table, evidence);
}

// ---- Parsing a column ---------------------------------------------------------------------------

static oar_error *ambiguous_number(const oar_table *table, int64_t row, size_t column,
                                   oar_parsed_number parsed) {
  const char *advice = table->columns[column].trained_mark
                           ? ", for the table has both decimal marks; save it with one"
                           : "; say which with `decimal_mark`";
  return oar_table_cell_error(
      table, row, column, "\"%s\" may be %s or %s%s", oar_table_cell(table, row, column),
      oar_number(parsed.with_point).text, oar_number(parsed.with_comma).text, advice);
}

// Corrects the ambiguous `numbers`, which have been parsed with a decimal point so far.
static oar_error *resolve_ambiguous(oar_table *table, size_t column, const char *stated,
                                    double *numbers) {
  char mark = oar_table_decimal_mark(table, column, stated);
  if (mark == '.') return NULL;
  for (int64_t row = 0; row < table->rows; row++) {
    oar_parsed_number parsed = oar_cell_parse_number(oar_table_cell(table, row, column));
    if (!is_ambiguous(parsed)) continue;
    if (!mark) return ambiguous_number(table, row, column, parsed);
    numbers[row] = parsed.with_comma;
  }
  return NULL;
}

oar_error *oar_table_numbers(oar_table *table, size_t column, const char *stated, double *numbers) {
  oar_column_evidence *evidence = &table->columns[column].evidence;
  for (int64_t row = 0; row < table->rows; row++) {
    const char *cell = oar_table_cell(table, row, column);
    oar_parsed_number parsed = oar_cell_parse_number(cell);
    add_evidence(evidence, cell, parsed);
    numbers[row] = isnan(parsed.with_point) ? parsed.with_comma : parsed.with_point;
    if (!isnan(numbers[row]) || oar_cell_is_missing_number(cell)) continue;
    bool is_words = oar_table_holds_words(table, column);
    return oar_table_cell_error(table, row, column, "\"%s\" is not a number%s", cell,
                                is_words ? "; list a column of words as `categorical`" : "");
  }
  evidence->is_scanned = true;
  if (!evidence->ambiguous.point && !evidence->ambiguous.comma) return NULL;
  return resolve_ambiguous(table, column, stated, numbers);
}

oar_error *oar_table_integer(const oar_table *table, int64_t row, size_t column, double number,
                             int64_t *integer) {
  if (fabs(number) < OAR_EXACT_INTEGER_LIMIT && number == floor(number)) {
    *integer = (int64_t)number;
    return NULL;
  }
  const char *cell = oar_table_cell(table, row, column);
  if (fabs(number) >= OAR_EXACT_INTEGER_LIMIT && oar_cell_integer(cell, integer)) return NULL;
  return oar_table_cell_error(table, row, column, "int64 cannot hold %s", cell);
}
