// A table of strings with named columns, read from delimited text. columns.h selects its columns,
// and numbers.h parses them. All errors name the file.
#ifndef OARLOCK_DATA_TABLE_TABLE_H_
#define OARLOCK_DATA_TABLE_TABLE_H_

#include "base/arena.h"
#include "base/error.h"
#include "base/hash_table.h"
#include "data/formats/span.h"
#include "data/table/csv.h"
#include "data/table/decimal_evidence.h"

typedef struct {
  const char *name;  // The header's cell, which may be blank. With no header, a number from 1.
  bool is_taken;     // Whether an input reads the column.
  // The name and decimal mark of the training table's column that this one stands for, if any. They
  // must be set for all columns before any numbers are parsed.
  const char *trained_name;
  char trained_mark;
  oar_column_evidence evidence;
} oar_table_column;

// A table starts as all zeros. Its arena also holds whatever is derived from it, such as encodings.
typedef struct {
  oar_arena arena;
  oar_arena parsed;  // Holds the columns' parsed numbers, which go when the cells do.
  const char *path;  // Borrowed from the caller.
  oar_csv csv;
  const oar_csv_record *header;  // NULL if the table has no header.
  bool header_may_be_a_row;      // Whether the header could as well be the first row of data.

  const oar_csv_record *row_records;
  int64_t rows;
  // Blank rows between the header and the last row are not among `rows` by default. Each is listed
  // here by the index of the row that follows it.
  OAR_LIST(int64_t) blank_rows;
  size_t first_blank_record;  // Index of the first of them among the CSV's blank records.

  size_t width;
  oar_table_column *columns;
  oar_hash_table by_name, by_folded_name;  // See oar_table_lookup().
  oar_table_evidence evidence;
} oar_table;

// Parses `text`, which the table does not keep. `expects_decimal_commas` is as for oar_csv_parse().
// The caller frees `table` even if this fails.
oar_error *oar_table_read(const char *path, oar_span text, bool expects_decimal_commas,
                          oar_table *table);
void oar_table_free(oar_table *table);

// Frees the cells, once they are encoded. The columns' names and the rows' lines stay.
void oar_table_free_cells(oar_table *table);

// Inserts the blank rows among the others, which renumbers the rows.
oar_error *oar_table_keep_blank_rows(oar_table *table);

// Returns the column with exactly this name or, failing that, with the same folded name (cell.h).
// Returns NULL if there is none, and `&oar_ambiguous_column` if there are several.
const oar_table_column *oar_table_lookup(oar_table *table, const char *name);
extern const oar_table_column oar_ambiguous_column;

static inline const char *oar_table_cell(const oar_table *table, int64_t row, size_t column) {
  return oar_csv_record_cell(&table->csv, &table->row_records[row], column);
}

// Returns the line of the file on which a row starts, from 1.
static inline size_t oar_table_line(const oar_table *table, int64_t row) {
  return table->row_records[row].line;
}

static inline bool oar_table_row_is_blank(const oar_table *table, int64_t row) {
  return !table->row_records[row].filled_count;
}

// Makes an error about one cell. The message follows a prefix such as
// `t.csv: line 5, column 3 ("mass"): `.
OAR_NEVER_NULL OAR_PRINTF(4) oar_error *oar_table_cell_error(const oar_table *table, int64_t row,
                                                             size_t column, const char *format,
                                                             ...);

#endif  // OARLOCK_DATA_TABLE_TABLE_H_
