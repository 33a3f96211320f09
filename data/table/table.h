// A table as people save it: its header, its rows, and the numbers in its columns. All errors name
// the file.
#ifndef OARLOCK_DATA_TABLE_TABLE_H_
#define OARLOCK_DATA_TABLE_TABLE_H_

#include "base/hash_table.h"
#include "data/table/csv.h"

typedef struct {
  bool points, commas;
} oar_marks;

typedef struct {
  const char *name;  // As the header has it, which may be blank. With no header, its number.
  bool is_taken;     // By an input.
  // Of the training table's column that it stands for. They are set before any numbers are read.
  const char *learnt_name;
  char learnt_mark;
  bool has_been_surveyed;
  oar_marks proven;                           // As decimal marks, by numbers such as 1,5.
  oar_marks ambiguous;                        // In numbers such as 1,234.
  bool has_bare_integer, has_ambiguous_zero;  // Such as 950, and 8.200.
} oar_table_column;

// What all columns together show of the decimal mark.
typedef struct {
  bool is_done;
  oar_marks proven, proven_in_learnt;
  bool has_comma_column;  // One of numbers, with decimal commas.
  bool contradicts_learnt;
} oar_table_survey;

// Starts as {0}.
typedef struct {
  oar_arena arena;
  bool expects_decimal_commas;  // May be set before it is read.
  const char *path;
  oar_csv records;
  const oar_csv_record *header;  // NULL if there is none.
  const oar_csv_record *first_row;
  int64_t rows;
  // Blank rows between the header and the last row, which are passed over. Each is told by how many
  // of the others come before it.
  OAR_LIST(int64_t) blank_rows;
  size_t first_blank_record;
  size_t width;
  oar_table_column *columns;
  oar_hash_table by_name, by_folded_name;
  bool header_may_be_a_row;
  oar_table_survey survey;
} oar_table;

typedef OAR_LIST(size_t) oar_column_list;

// The caller frees `table` whatever happens.
oar_error *oar_table_read(const char *path, oar_span text, oar_table *table);
void oar_table_free(oar_table *table);

// Makes the blank rows count among the others.
oar_error *oar_table_keep_blank_rows(oar_table *table);

static inline const char *oar_table_cell(const oar_table *table, int64_t row, size_t column) {
  return oar_csv_record_cell(&table->records, &table->first_row[row], column);
}

static inline size_t oar_table_line(const oar_table *table, int64_t row) {
  return table->first_row[row].line;
}

static inline bool oar_table_row_is_blank(const oar_table *table, int64_t row) {
  return !table->first_row[row].filled;
}

// Reads `t.csv: line 5, column 3 ("mass"): ` and then the message.
OAR_NEVER_NULL OAR_PRINTF(4) oar_error *oar_table_cell_error(const oar_table *table, int64_t row,
                                                             size_t column, const char *format,
                                                             ...);

// ---- Choosing columns ---------------------------------------------------------------------------

// By its name as it stands or, failing that, folded.
oar_error *oar_table_find(oar_table *table, const char *name, size_t *column);

// Appends those that `choice` means: a name, a number from 1, a range FIRST..LAST of either, with
// ends that may be left out, or several of these with commas between.
oar_error *oar_table_select(oar_table *table, const char *choice, oar_column_list *chosen);
oar_error *oar_table_select_each(oar_table *table, const char *const *choices, size_t count,
                                 oar_column_list *chosen);

// Appends those that have a name and are not taken.
oar_error *oar_table_select_remaining(oar_table *table, oar_column_list *chosen);

// ---- Reading a column ---------------------------------------------------------------------------

// Whether it has more words than numbers.
bool oar_table_holds_words(const oar_table *table, size_t column);

// How the column's numbers such as 1,234 are read, or 0 if nothing tells. That goes by its other
// numbers, then by `stated`, which may be NULL, then by training, and last by the other columns.
char oar_table_decimal_mark(oar_table *table, size_t column, const char *stated);

// Stores a number for each row, and NaN where it is missing. `decimal_mark` is the stated one.
oar_error *oar_table_numbers(oar_table *table, size_t column, const char *decimal_mark,
                             double *numbers);

// Makes an int64 of a `number` that was read from this cell, with all the digits that it has.
oar_error *oar_table_integer(const oar_table *table, int64_t row, size_t column, double number,
                             int64_t *integer);

#endif  // OARLOCK_DATA_TABLE_TABLE_H_
