// The numbers in a table's columns, and which decimal mark they are written with.
#include <math.h>
#include <stdlib.h>

#include "data/table/cell.h"
#include "data/table/table.h"

bool oar_table_holds_words(const oar_table *table, size_t column) {
  int64_t lead = 0;
  for (int64_t row = 0; row < table->rows && llabs(lead) <= table->rows - row; row++) {
    const char *cell = oar_table_cell(table, row, column);
    lead += oar_cell_is_number(cell) ? -1 : !oar_cell_is_missing_number(cell);
  }
  return lead > 0;
}

// ---- What the cells prove -----------------------------------------------------------------------

static bool is_ambiguous(oar_parsed_number readings) {
  return islessgreater(readings.with_point, readings.with_comma);
}

static void observe(oar_table_column *column, const char *cell, oar_parsed_number readings) {
  column->proven.points |= !isnan(readings.with_point) && isnan(readings.with_comma);
  column->proven.commas |= isnan(readings.with_point) && !isnan(readings.with_comma);
  column->has_bare_integer |= readings.with_point == readings.with_comma && *cell != '0';
  if (!is_ambiguous(readings)) return;
  const char *last_zero = strrchr(cell, '0');
  column->has_ambiguous_zero |= last_zero && !last_zero[1];
  *(strchr(cell, '.') ? &column->ambiguous.points : &column->ambiguous.commas) = true;
}

static const oar_table_column *survey(oar_table *table, size_t index) {
  oar_table_column *column = &table->columns[index];
  for (int64_t row = 0; row < table->rows && !column->has_been_surveyed; row++) {
    const char *cell = oar_table_cell(table, row, index);
    if (strpbrk(cell, ".,")) observe(column, cell, oar_cell_parse_number(cell));
  }
  column->has_been_surveyed = true;
  return column;
}

// 0 for neither, or both.
static char only(oar_marks marks) {
  if (marks.points == marks.commas) return 0;
  return marks.points ? '.' : ',';
}

static void add_marks(oar_marks *all, oar_marks more) {
  all->points |= more.points;
  all->commas |= more.commas;
}

static const oar_table_survey *survey_all(oar_table *table) {
  oar_table_survey *all = &table->survey;
  for (size_t i = 0; i < table->width && !all->is_done; i++) {
    const oar_table_column *column = survey(table, i);
    add_marks(&all->proven, column->proven);
    all->has_comma_column |= column->proven.commas && !oar_table_holds_words(table, i);
    if (!column->learnt_mark || !only(column->proven)) continue;
    add_marks(&all->proven_in_learnt, column->proven);
    all->contradicts_learnt |= only(column->proven) != column->learnt_mark;
  }
  all->is_done = true;
  return all;
}

// ---- Settling the mark --------------------------------------------------------------------------

// The mark of training holds unless the columns that the model reads prove that this table was
// saved in another way. Those columns must then agree.
static char mark_after_training(oar_table *table, const oar_table_column *column) {
  if (only(column->proven) == column->learnt_mark) return column->learnt_mark;
  const oar_table_survey *all = survey_all(table);
  if (all->contradicts_learnt) return only(all->proven_in_learnt);
  return column->learnt_mark;
}

// For a column that proves nothing itself.
static char mark_of_neighbours(oar_table *table, const oar_table_column *column) {
  const oar_table_survey *all = survey_all(table);
  char separator = table->records.separator;
  bool has_only_points = only(column->ambiguous) == '.';
  if (has_only_points && separator == ',' && table->width > 1) {
    return all->has_comma_column && !all->proven.points ? 0 : '.';
  }
  if (only(all->proven)) return only(all->proven);
  // A program that writes 8.2 as 8.200 would write 950 as 950.000.
  bool may_be_thousands =
      separator == ';' || (column->has_bare_integer && column->has_ambiguous_zero);
  return has_only_points && !may_be_thousands && !all->proven.commas ? '.' : 0;
}

char oar_table_decimal_mark(oar_table *table, size_t index, const char *stated) {
  const oar_table_column *column = survey(table, index);
  if (column->learnt_mark && !stated) return mark_after_training(table, column);
  if (only(column->proven)) return only(column->proven);
  if (stated) return *stated;
  return mark_of_neighbours(table, column);
}

// ---- Reading ------------------------------------------------------------------------------------

static oar_error *settle_ambiguous(oar_table *table, size_t column, const char *stated,
                                   double *numbers) {
  char mark = oar_table_decimal_mark(table, column, stated);
  for (int64_t row = 0; row < table->rows && mark != '.'; row++) {
    const char *cell = oar_table_cell(table, row, column);
    oar_parsed_number readings = oar_cell_parse_number(cell);
    if (!is_ambiguous(readings)) continue;
    numbers[row] = readings.with_comma;
    if (mark) continue;
    return oar_table_cell_error(table, row, column, "\"%s\" may be %s or %s%s", cell,
                                oar_number(readings.with_point).text,
                                oar_number(readings.with_comma).text,
                                table->columns[column].learnt_mark
                                    ? ", for the table has both decimal marks; save it with one"
                                    : "; say which with `decimal_mark`");
  }
  return NULL;
}

oar_error *oar_table_numbers(oar_table *table, size_t index, const char *decimal_mark,
                             double *numbers) {
  oar_table_column *column = &table->columns[index];
  for (int64_t row = 0; row < table->rows; row++) {
    const char *cell = oar_table_cell(table, row, index);
    oar_parsed_number readings = oar_cell_parse_number(cell);
    observe(column, cell, readings);
    numbers[row] = isnan(readings.with_point) ? readings.with_comma : readings.with_point;
    if (!isnan(numbers[row]) || oar_cell_is_missing_number(cell)) continue;
    bool is_words = oar_table_holds_words(table, index);
    return oar_table_cell_error(table, row, index, "\"%s\" is not a number%s", cell,
                                is_words ? "; list a column of words as `categorical`" : "");
  }
  column->has_been_surveyed = true;
  if (!column->ambiguous.points && !column->ambiguous.commas) return NULL;
  return settle_ambiguous(table, index, decimal_mark, numbers);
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
