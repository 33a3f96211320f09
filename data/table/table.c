#include "data/table/table.h"

#include <stdlib.h>
#include <strings.h>

#include "base/suggest.h"
#include "data/table/cell.h"

enum { MOST_TITLES = 50 };

static const oar_table_column ambiguous;  // What a name stands for that several columns have.

// ---- Finding the header -------------------------------------------------------------------------

static bool is_comment(const oar_csv *records, size_t index) {
  return *oar_csv_cell(records, index, 0) == '#';
}

// A title, a note or a row of group names says less than the header, which has no numbers.
static bool is_title(const oar_csv *records, size_t index, size_t width) {
  const oar_csv_record *record = oar_csv_record_at(records, index), *next = record + 1;
  if (index + 1 == records->count) return false;
  bool is_lone = record->used == 1 && width > 1;
  if (is_lone && (record->count < width || !oar_csv_count_numbers(records, index))) return true;
  if (record->count < width && is_comment(records, index)) return true;
  bool says_less = record->filled < next->filled || record->count < width;
  bool next_is_words = !oar_csv_count_numbers(records, index + 1);
  bool numbers_follow = index + 2 < records->count && oar_csv_count_numbers(records, index + 2);
  if (says_less && next_is_words && (numbers_follow || 2 * record->filled <= width)) return true;
  return 2 * record->used <= width && next_is_words;
}

static bool recurs(const oar_csv *records, size_t index, size_t column) {
  const char *cell = oar_csv_cell(records, index, column);
  for (size_t i = 0; i < records->count; i++) {
    if (i != index && strcmp(oar_csv_cell(records, i, column), cell) == 0) return true;
  }
  return false;
}

// 0, 1, 2 and so on, as pandas names columns that have no names.
static bool counts_up(const oar_csv *records, size_t index) {
  size_t start = !*oar_csv_cell(records, index, 0), used = oar_csv_record_at(records, index)->used;
  for (size_t i = start; i < used; i++) {
    if (strcmp(oar_csv_cell(records, index, i), oar_phrasef("%zu", i - start).text) != 0) {
      return false;
    }
  }
  return true;
}

typedef enum { HEADER, ROW, EITHER } record_role;

static record_role role_of(const oar_csv *records, size_t index) {
  size_t numbers = oar_csv_count_numbers(records, index);
  size_t words = 0, recurring = 0;
  for (size_t i = 0; i < oar_csv_record_at(records, index)->used; i++) {
    const char *cell = oar_csv_cell(records, index, i);
    if (oar_cell_is_missing_number(cell) || oar_cell_is_number(cell)) continue;
    if (index + 1 < records->count && oar_cell_is_number(oar_csv_cell(records, index + 1, i))) {
      return HEADER;
    }
    words++;
    recurring += recurs(records, index, i);
  }
  if (!numbers) return 2 * recurring > words ? EITHER : HEADER;
  if (words) return recurring ? ROW : EITHER;
  return numbers > 1 && counts_up(records, index) ? EITHER : ROW;
}

static void index_name(oar_table *table, oar_hash_table *index, const char *name,
                       const oar_table_column *column) {
  if (!name) return;
  oar_hash_table_put(&table->arena, index, name,
                     oar_hash_table_get(index, name) ? &ambiguous : column);
}

static oar_error *name_columns(oar_table *table, size_t record, bool is_header) {
  table->columns = OAR_NEW(&table->arena, oar_table_column, table->width);
  for (size_t i = 0; i < table->width && !table->arena.failed; i++) {
    oar_table_column *column = &table->columns[i];
    column->name = is_header ? oar_csv_cell(&table->records, record, i)
                             : oar_arena_printf(&table->arena, "%zu", i + 1);
    if (!column->name || !*column->name) continue;
    index_name(table, &table->by_name, column->name, column);
    index_name(table, &table->by_folded_name, oar_cell_folded(&table->arena, column->name), column);
  }
  return table->arena.failed ? oar_out_of_memory() : NULL;
}

// ---- Checking the rows --------------------------------------------------------------------------

static oar_error *uneven(const oar_csv_record *record, size_t cells, const oar_csv_record *model,
                         char separator) {
  bool may_be_text = separator == ',' && cells > model->count;
  return oar_errorf(OAR_ERROR_DATA, "line %zu has %zu cell%s, but line %zu has %zu%s", record->line,
                    cells, cells == 1 ? "" : "s", model->line, model->count,
                    may_be_text ? "; a cell that holds a comma needs quotes" : "");
}

static oar_error *check_widths(const oar_csv *records, size_t first) {
  const oar_csv_record *model = oar_csv_record_at(records, first);
  for (size_t i = first + 1; i < records->count; i++) {
    const oar_csv_record *record = oar_csv_record_at(records, i);
    if (record->count >= model->used && record->used <= model->count) continue;
    return uneven(record, record->count, model, records->separator);
  }
  return NULL;
}

static oar_error *check_has_no_totals(const oar_csv *records) {
  static const char *const words[] = {"total", "totals", "total:", "grand total", "sum"};
  size_t last = records->count - 1;
  const char *cell = oar_csv_cell(records, last, 0);
  for (size_t i = 0; i < OAR_COUNT(words); i++) {
    if (strcasecmp(cell, words[i]) != 0 || recurs(records, last, 0)) continue;
    return oar_errorf(OAR_ERROR_DATA,
                      "line %zu starts with \"%s\", so it is a row of totals and no sample; "
                      "remove it",
                      oar_csv_record_at(records, last)->line, cell);
  }
  return NULL;
}

static oar_error *check_header_stands_once(const oar_csv *records, size_t header) {
  size_t used = oar_csv_record_at(records, header)->used;
  for (size_t i = header + 1; i < records->count; i++) {
    size_t same = 0;
    while (same < used &&
           strcmp(oar_csv_cell(records, i, same), oar_csv_cell(records, header, same)) == 0) {
      same++;
    }
    if (same < used) continue;
    return oar_errorf(
        OAR_ERROR_DATA, "line %zu repeats the header, which is line %zu; a table needs one, on top",
        oar_csv_record_at(records, i)->line, oar_csv_record_at(records, header)->line);
  }
  return NULL;
}

// ---- Blank rows ---------------------------------------------------------------------------------

static oar_error *find_blank_rows(oar_table *table) {
  size_t first_line = (table->header ? table->header : table->first_row)->line;
  int64_t before = 0;
  for (size_t i = 0; i < table->records.blank_count; i++) {
    size_t line = oar_csv_blank_record_at(&table->records, i)->line;
    while (before < table->rows && oar_table_line(table, before) < line) before++;
    if (line < first_line) {
      table->first_blank_record++;
    } else if (before < table->rows && !OAR_PUSH(&table->arena, table->blank_rows, before)) {
      return oar_out_of_memory();
    }
  }
  return NULL;
}

oar_error *oar_table_keep_blank_rows(oar_table *table) {
  size_t blanks = table->blank_rows.count;
  if (!blanks) return NULL;
  oar_csv_record *all = OAR_NEW(&table->arena, oar_csv_record, (size_t)table->rows + blanks),
                 *next = all;
  if (!all) return oar_out_of_memory();
  size_t blank = 0;
  for (int64_t row = 0; row < table->rows; row++) {
    for (; blank < blanks && table->blank_rows.items[blank] == row; blank++) {
      *next++ = *oar_csv_blank_record_at(&table->records, table->first_blank_record + blank);
    }
    *next++ = table->first_row[row];
  }
  table->first_row = all;
  table->rows += (int64_t)blanks;
  table->blank_rows.count = 0;
  return NULL;
}

// ---- Reading ------------------------------------------------------------------------------------

static oar_error *lay_out(oar_table *table) {
  const oar_csv *records = &table->records;
  if (!records->count) return oar_errorf(OAR_ERROR_DATA, "the table is empty");
  size_t votes, width = oar_csv_usual_width(records, &votes), first = 0;
  if (2 * votes < records->count && votes < 2) width = 1;
  while (first < MOST_TITLES && is_title(records, first, width)) first++;
  record_role role = role_of(records, first);
  const oar_csv_record *record = oar_csv_record_at(records, first);
  if (role == ROW && first && !is_comment(records, first - 1)) {
    // What stands above numbers is their header.
    if (record[-1].count != record->count) {
      return uneven(record, record->count, record - 1, records->separator);
    }
    first--;
    role = HEADER;
  }
  OAR_TRY(check_widths(records, first));
  table->width = oar_csv_record_at(records, first)->count;
  if (role == ROW) {
    table->width = 0;
    for (size_t i = first; i < records->count; i++) {
      size_t used = oar_csv_record_at(records, i)->used;
      if (used > table->width) table->width = used;
    }
  }
  table->header = role == ROW ? NULL : oar_csv_record_at(records, first);
  size_t first_row = first + (role != ROW);
  table->first_row = oar_csv_record_at(records, first_row);
  table->rows = (int64_t)(records->count - first_row);
  table->header_may_be_a_row = role == EITHER;
  if (!table->rows) return oar_errorf(OAR_ERROR_DATA, "has a header, but no rows");
  OAR_TRY(check_has_no_totals(records));
  if (role != ROW && !oar_csv_count_numbers(records, first))
    OAR_TRY(check_header_stands_once(records, first));
  OAR_TRY(find_blank_rows(table));
  return name_columns(table, first, role != ROW);
}

oar_error *oar_table_read(const char *path, oar_span text, oar_table *table) {
  table->path = path;
  oar_error *error = oar_csv_parse(text, table->expects_decimal_commas, &table->records);
  return oar_error_prefix(error ? error : lay_out(table), "%s", path);
}

void oar_table_free(oar_table *table) {
  oar_csv_free(&table->records);
  oar_arena_free(&table->arena);
}

oar_error *oar_table_cell_error(const oar_table *table, int64_t row, size_t column,
                                const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  oar_error *error = oar_verrorf(OAR_ERROR_DATA, format, arguments);
  va_end(arguments);
  return oar_error_prefix(error, "%s: line %zu, column %zu (\"%s\")", table->path,
                          oar_table_line(table, row), column + 1, table->columns[column].name);
}

// ---- Choosing columns ---------------------------------------------------------------------------

static const oar_table_column *named(oar_table *table, const char *name) {
  const oar_table_column *column = oar_hash_table_get(&table->by_name, name);
  const char *folded = column ? NULL : oar_cell_folded(&table->arena, name);
  return folded ? oar_hash_table_get(&table->by_folded_name, folded) : column;
}

static oar_error *no_such_column(const oar_table *table, const char *name) {
  oar_suggestion suggestion = {.name = name};
  oar_phrase all = {""};
  for (size_t i = 0; i < table->width; i++) {
    oar_suggestion_consider(&suggestion, table->columns[i].name);
    const char *shown = strlen(all.text) > 100 ? NULL : table->columns[i].name;
    if (shown) all = oar_phrasef("%s%s\"%.40s\"", all.text, i ? ", " : "", shown);
    if (!shown && i + 1 == table->width) all = oar_phrasef("%s, ...", all.text);
  }
  return oar_errorf(OAR_ERROR_DATA, "%s: has no column \"%s\", only %s%s", table->path, name,
                    all.text, oar_suggestion_phrase(&suggestion).text);
}

oar_error *oar_table_find(oar_table *table, const char *name, size_t *column) {
  const oar_table_column *found = named(table, name);
  if (table->arena.failed) return oar_out_of_memory();
  if (!found) return no_such_column(table, name);
  if (found == &ambiguous) {
    return oar_errorf(OAR_ERROR_DATA, "%s: several columns are called \"%s\"; rename them",
                      table->path, name);
  }
  *column = (size_t)(found - table->columns);
  return NULL;
}

static oar_error *check_header_is_certain(const oar_table *table) {
  if (!table->header_may_be_a_row) return NULL;
  return oar_errorf(OAR_ERROR_DATA,
                    "%s: line %zu may be a header or a row; choose its columns by name, or put a "
                    "header of words on top",
                    table->path, table->header->line);
}

static oar_error *find_name_or_number(oar_table *table, const char *word, size_t *column) {
  size_t number = strspn(word, "0123456789") == strlen(word) ? strtoul(word, NULL, 10) : 0;
  if (named(table, word) || number < 1 || number > table->width) {
    OAR_TRY(oar_table_find(table, word, column));
    // In a line such as 0,1,2 a number is no proof of a name.
    return number && number <= table->width ? check_header_is_certain(table) : NULL;
  }
  *column = number - 1;
  return check_header_is_certain(table);
}

// May write to `item`.
static oar_error *choose_item(oar_table *table, char *item, oar_column_list *chosen) {
  size_t first = 0, last = table->width - 1;
  char *dots = named(table, item) ? NULL : strstr(item, "..");
  if (dots) *dots = '\0';
  if (!dots || *item) OAR_TRY(find_name_or_number(table, item, &first));
  if (dots && dots[2]) OAR_TRY(find_name_or_number(table, dots + 2, &last));
  if (!dots) last = first;
  if (dots && !*item && !dots[2]) OAR_TRY(check_header_is_certain(table));
  if (last < first) {
    return oar_errorf(OAR_ERROR_DATA, "%s: column \"%s\" comes after \"%s\"", table->path, item,
                      table->columns[last].name);
  }
  for (size_t i = first; i <= last; i++) {
    if (dots && !*table->columns[i].name) continue;
    if (!OAR_PUSH(&table->arena, *chosen, i)) return oar_out_of_memory();
  }
  return NULL;
}

oar_error *oar_table_select(oar_table *table, const char *choice, oar_column_list *chosen) {
  char *rest = oar_arena_string(&table->arena, choice);
  if (!rest) return oar_out_of_memory();
  if (oar_hash_table_get(&table->by_name, rest) ||
      (!oar_cell_is_number(rest) && named(table, rest))) {
    return choose_item(table, rest, chosen);
  }
  while (rest) {
    char *item = strsep(&rest, ",");
    OAR_TRY(choose_item(table, item + strspn(item, " "), chosen));
  }
  return NULL;
}

oar_error *oar_table_select_each(oar_table *table, const char *const *choices, size_t count,
                                 oar_column_list *chosen) {
  for (size_t i = 0; i < count; i++) OAR_TRY(oar_table_select(table, choices[i], chosen));
  return NULL;
}

oar_error *oar_table_select_remaining(oar_table *table, oar_column_list *chosen) {
  bool has_taken_a_word = false;
  for (size_t i = 0; i < table->width; i++) {
    const oar_table_column *column = &table->columns[i];
    has_taken_a_word |= column->is_taken && !oar_cell_is_number(column->name);
    if (column->is_taken || !*column->name) continue;
    if (!OAR_PUSH(&table->arena, *chosen, i)) return oar_out_of_memory();
  }
  return has_taken_a_word ? NULL : check_header_is_certain(table);
}
