// Delimited text, cut into records of cells. Quotes work as in Python's csv module.
#ifndef OARLOCK_DATA_TABLE_CSV_H_
#define OARLOCK_DATA_TABLE_CSV_H_

#include "data/formats/file_buffer.h"

typedef struct {
  size_t line;          // On which it starts, from 1.
  size_t first, count;  // Its cells, among all.
  size_t filled, used;  // How many are not blank, and how many come up to the last such.
} oar_csv_record;

// Starts as {0}. Cells have no space around them. Records with only blank cells, such as `,,` or
// `""`, are kept apart from the others, and an empty line is no record at all.
typedef struct {
  char separator;
  size_t count, blank_count;
  oar_text records, blanks;  // Arrays of oar_csv_record.
  oar_text offsets, cells;   // An array of size_t, and the strings.
} oar_csv;

// Finds which of comma, semicolon, tab and "|" separates the cells. `expects_decimal_commas` lets a
// lone column of numbers have them without quotes. The caller frees `records` whatever happens.
oar_error *oar_csv_parse(oar_span text, bool expects_decimal_commas, oar_csv *records);
void oar_csv_free(oar_csv *records);

// Whether a fourth of the text's first records have a number for a cell, as prose does not.
oar_error *oar_csv_looks_numeric(oar_span text, bool *answer);

// The most common number of cells in the first records, but for 1, and how many have it.
size_t oar_csv_usual_width(const oar_csv *records, size_t *votes);

static inline const oar_csv_record *oar_csv_record_at(const oar_csv *records, size_t index) {
  return (const oar_csv_record *)records->records.data + index;
}

static inline const oar_csv_record *oar_csv_blank_record_at(const oar_csv *records, size_t index) {
  return (const oar_csv_record *)records->blanks.data + index;
}

// Blank past the record's end.
static inline const char *oar_csv_record_cell(const oar_csv *records, const oar_csv_record *record,
                                              size_t column) {
  if (column >= record->count) return "";
  return records->cells.data + ((const size_t *)records->offsets.data)[record->first + column];
}

static inline const char *oar_csv_cell(const oar_csv *records, size_t index, size_t column) {
  return oar_csv_record_cell(records, oar_csv_record_at(records, index), column);
}

size_t oar_csv_count_numbers(const oar_csv *records, size_t index);

#endif  // OARLOCK_DATA_TABLE_CSV_H_
