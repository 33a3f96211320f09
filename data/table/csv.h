// Splits delimited text (CSV, TSV and the like) into records of cells. A record is one line, unless
// a quoted cell spans several. Quotes work as in Python's csv module. This layer knows nothing of
// headers or columns.
#ifndef OARLOCK_DATA_TABLE_CSV_H_
#define OARLOCK_DATA_TABLE_CSV_H_

#include "base/error.h"
#include "base/text.h"
#include "data/formats/span.h"

typedef struct {
  size_t line;           // The line on which the record starts, from 1.
  size_t first_cell;     // Index of its first cell among all cells of the file.
  size_t cell_count;     // Number of cells, including blank ones.
  size_t filled_count;   // Number of cells that are not blank.
  size_t trimmed_count;  // Number of cells without the blank ones at the end.
} oar_csv_record;

// A parsed file, which starts as all zeros. It owns copies of the cells, without the spaces around
// them. Records with only blank cells, such as `,,` or `""`, are listed apart from the others. An
// empty line is no record at all.
typedef struct {
  char separator;
  size_t count, blank_count;
  oar_text records, blanks;  // Growable arrays of oar_csv_record.
  oar_text offsets;          // A growable array of size_t: where each cell starts in `cells`.
  oar_text cells;            // The cells' strings, each ending in NUL.
} oar_csv;

// Detects the separator (comma, semicolon, tab or "|"), and parses the text. With
// `expects_decimal_commas`, a file of one numeric column may have unquoted cells such as 1,5. The
// caller frees `csv` even if this fails.
oar_error *oar_csv_parse(oar_span text, bool expects_decimal_commas, oar_csv *csv);
void oar_csv_free(oar_csv *csv);

// Tells a table from prose: sets `*answer` if at least a quarter of the first records have a cell
// that looks like a number.
oar_error *oar_csv_looks_numeric(oar_span text, bool *answer);

// Returns the most common number of cells in the first records, and sets `*votes` to how many have
// it. Records of one cell do not vote. If there are no others, returns 1.
size_t oar_csv_usual_width(const oar_csv *csv, size_t *votes);

static inline const oar_csv_record *oar_csv_record_at(const oar_csv *csv, size_t index) {
  return (const oar_csv_record *)csv->records.data + index;
}

static inline const oar_csv_record *oar_csv_blank_record_at(const oar_csv *csv, size_t index) {
  return (const oar_csv_record *)csv->blanks.data + index;
}

// Returns a cell of `record`, or "" for a column past the record's end.
static inline const char *oar_csv_record_cell(const oar_csv *csv, const oar_csv_record *record,
                                              size_t column) {
  if (column >= record->cell_count) return "";
  const size_t *offsets = (const size_t *)csv->offsets.data;
  return csv->cells.data + offsets[record->first_cell + column];
}

// Returns a cell of the record at `index`, or "" for a column past the record's end.
static inline const char *oar_csv_cell(const oar_csv *csv, size_t index, size_t column) {
  return oar_csv_record_cell(csv, oar_csv_record_at(csv, index), column);
}

// Returns how many cells of the record at `index` are numbers.
size_t oar_csv_count_numbers(const oar_csv *csv, size_t index);

#endif  // OARLOCK_DATA_TABLE_CSV_H_
