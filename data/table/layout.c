// Heuristics for tables as people save them. Records that look like titles or notes are skipped.
// The next record is then judged to be a header or a row, by comparing it with those below it.
#include "data/table/layout.h"

#include <string.h>
#include <strings.h>

#include "base/arena.h"
#include "base/text.h"
#include "data/table/cell.h"

enum { MAX_TITLES = 50 };

// ---- Finding the header -------------------------------------------------------------------------

static bool is_comment(const oar_csv *csv, size_t index) {
  return *oar_csv_cell(csv, index, 0) == '#';
}

static bool has_numbers(const oar_csv *csv, size_t index) {
  return index < csv->count && oar_csv_count_numbers(csv, index);
}

// Returns whether a record is a title, a note or a row of group names, above a table that is
// `width` wide. Such a record has fewer cells than the header below it, which has no numbers.
static bool is_title(const oar_csv *csv, size_t index, size_t width) {
  if (index + 1 == csv->count) return false;
  const oar_csv_record *record = oar_csv_record_at(csv, index);
  bool is_short = record->cell_count < width;
  bool has_only_first_cell = record->trimmed_count == 1 && width > 1;
  if (has_only_first_cell && (is_short || !has_numbers(csv, index))) return true;
  if (is_short && is_comment(csv, index)) return true;

  // Any other title is recognised by a next record that looks like the header.
  if (has_numbers(csv, index + 1)) return false;
  if (2 * record->trimmed_count <= width) return true;
  const oar_csv_record *next = oar_csv_record_at(csv, index + 1);
  bool is_sparser = is_short || record->filled_count < next->filled_count;
  bool is_half_empty = 2 * record->filled_count <= width;
  return is_sparser && (is_half_empty || has_numbers(csv, index + 2));
}

static size_t count_titles(const oar_csv *csv) {
  size_t votes;
  size_t width = oar_csv_usual_width(csv, &votes);
  // One wide record among several that have a single cell does not make the table wide.
  if (2 * votes < csv->count && votes < 2) width = 1;
  size_t titles = 0;
  while (titles < MAX_TITLES && is_title(csv, titles, width)) titles++;
  return titles;
}

// Returns whether another record has the same cell in this column.
static bool recurs(const oar_csv *csv, size_t index, size_t column) {
  const char *cell = oar_csv_cell(csv, index, column);
  for (size_t i = 0; i < csv->count; i++) {
    if (i != index && strcmp(oar_csv_cell(csv, i, column), cell) == 0) return true;
  }
  return false;
}

// Returns whether the cells are 0, 1, 2 and so on, as pandas names columns that have no names. A
// blank cell may come first, above the index column.
static bool is_default_pandas_header(const oar_csv *csv, size_t index) {
  size_t start = *oar_csv_cell(csv, index, 0) ? 0 : 1;
  for (size_t i = start; i < oar_csv_record_at(csv, index)->trimmed_count; i++) {
    oar_phrase expected = oar_phrasef("%zu", i - start);
    if (strcmp(oar_csv_cell(csv, index, i), expected.text) != 0) return false;
  }
  return true;
}

typedef enum { HEADER, ROW, HEADER_OR_ROW } record_role;

// A word above a number marks a header. A word that recurs in its column is likely a category, and
// so speaks for a row.
static record_role role_of(const oar_csv *csv, size_t index) {
  size_t words = 0, recurring = 0;
  for (size_t i = 0; i < oar_csv_record_at(csv, index)->trimmed_count; i++) {
    const char *cell = oar_csv_cell(csv, index, i);
    if (oar_cell_is_missing_number(cell) || oar_cell_is_number(cell)) continue;
    if (index + 1 < csv->count && oar_cell_is_number(oar_csv_cell(csv, index + 1, i)))
      return HEADER;
    words++;
    if (recurs(csv, index, i)) recurring++;
  }
  size_t numbers = oar_csv_count_numbers(csv, index);
  if (!numbers) return 2 * recurring > words ? HEADER_OR_ROW : HEADER;
  if (words) return recurring ? ROW : HEADER_OR_ROW;
  return numbers > 1 && is_default_pandas_header(csv, index) ? HEADER_OR_ROW : ROW;
}

// ---- Checking the rows --------------------------------------------------------------------------

static oar_error *uneven(const oar_csv *csv, size_t index, size_t reference_index) {
  const oar_csv_record *record = oar_csv_record_at(csv, index);
  const oar_csv_record *reference = oar_csv_record_at(csv, reference_index);
  bool may_lack_quotes = csv->separator == ',' && record->cell_count > reference->cell_count;
  return oar_errorf(OAR_ERROR_DATA, "line %zu has %zu cell%s, but line %zu has %zu%s", record->line,
                    record->cell_count, record->cell_count == 1 ? "" : "s", reference->line,
                    reference->cell_count,
                    may_lack_quotes ? "; a cell that holds a comma needs quotes" : "");
}

// A record may differ in width from the record at `first` only by blank cells at the end of either.
static oar_error *check_widths(const oar_csv *csv, size_t first) {
  const oar_csv_record *reference = oar_csv_record_at(csv, first);
  for (size_t i = first + 1; i < csv->count; i++) {
    const oar_csv_record *record = oar_csv_record_at(csv, i);
    bool is_too_short = record->cell_count < reference->trimmed_count;
    bool is_too_long = record->trimmed_count > reference->cell_count;
    if (is_too_short || is_too_long) return uneven(csv, i, first);
  }
  return NULL;
}

static oar_error *check_has_no_totals(const oar_csv *csv) {
  static const char *const words[] = {"total", "totals", "total:", "grand total", "sum"};
  size_t last = csv->count - 1;
  const char *cell = oar_csv_cell(csv, last, 0);
  for (size_t i = 0; i < OAR_COUNT(words); i++) {
    if (strcasecmp(cell, words[i]) != 0 || recurs(csv, last, 0)) continue;
    return oar_errorf(OAR_ERROR_DATA,
                      "line %zu starts with \"%s\", so it is a row of totals and not a sample; "
                      "remove it",
                      oar_csv_record_at(csv, last)->line, cell);
  }
  return NULL;
}

static bool repeats_header(const oar_csv *csv, size_t index, size_t header) {
  for (size_t i = 0; i < oar_csv_record_at(csv, header)->trimmed_count; i++) {
    if (strcmp(oar_csv_cell(csv, index, i), oar_csv_cell(csv, header, i)) != 0) return false;
  }
  return true;
}

static oar_error *check_header_is_unique(const oar_csv *csv, size_t header) {
  for (size_t i = header + 1; i < csv->count; i++) {
    if (!repeats_header(csv, i, header)) continue;
    return oar_errorf(OAR_ERROR_DATA,
                      "line %zu repeats the header, which is line %zu; a table needs just one "
                      "header, at the top",
                      oar_csv_record_at(csv, i)->line, oar_csv_record_at(csv, header)->line);
  }
  return NULL;
}

// ---- The layout ---------------------------------------------------------------------------------

static size_t widest_record(const oar_csv *csv, size_t first) {
  size_t width = 0;
  for (size_t i = first; i < csv->count; i++) {
    size_t count = oar_csv_record_at(csv, i)->trimmed_count;
    if (count > width) width = count;
  }
  return width;
}

oar_error *oar_find_table_layout(const oar_csv *csv, oar_table_layout *layout) {
  if (!csv->count) return oar_errorf(OAR_ERROR_DATA, "the table is empty");
  size_t first = count_titles(csv);
  record_role role = role_of(csv, first);
  if (role == ROW && first && !is_comment(csv, first - 1)) {
    // What looked like a title stands right above the data, so it is the header after all.
    size_t above = first - 1;
    if (oar_csv_record_at(csv, above)->cell_count != oar_csv_record_at(csv, first)->cell_count) {
      return uneven(csv, first, above);
    }
    first = above;
    role = HEADER;
  }
  OAR_TRY(check_widths(csv, first));

  if (role == ROW) {
    *layout = (oar_table_layout){.first_row = first, .width = widest_record(csv, first)};
    return check_has_no_totals(csv);
  }
  *layout = (oar_table_layout){
      .header = oar_csv_record_at(csv, first),
      .header_may_be_a_row = role == HEADER_OR_ROW,
      .first_row = first + 1,
      .width = oar_csv_record_at(csv, first)->cell_count,
  };
  if (layout->first_row == csv->count)
    return oar_errorf(OAR_ERROR_DATA, "has a header, but no rows");
  OAR_TRY(check_has_no_totals(csv));
  // A header with numbers in it may equal a row by chance.
  return has_numbers(csv, first) ? NULL : check_header_is_unique(csv, first);
}
