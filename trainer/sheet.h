// A table as people save it: its header, its rows, and the numbers in its columns. All errors name
// the file.
#ifndef OARLOCK_TRAINER_SHEET_H_
#define OARLOCK_TRAINER_SHEET_H_

#include "base/table.h"
#include "trainer/records.h"

typedef struct {
  const char *name;  // As the header has it, which may be blank. With no header, its number.
  bool is_taken;     // By an input.
  bool has_been_surveyed, has_decimal_points, has_decimal_commas;
} oar_sheet_column;

// Starts as {0}.
typedef struct {
  oar_arena arena;
  const char *path;
  oar_records records;
  size_t first_record;  // Of the rows.
  int64_t rows;
  size_t width;
  oar_sheet_column *columns;
  oar_table by_name, by_folded_name;
  bool header_may_be_a_row;
} oar_sheet;

typedef OAR_LIST(size_t) oar_column_list;

// The caller frees `sheet` whatever happens.
oar_error *oar_sheet_read(const char *path, oar_span text, oar_sheet *sheet);
void oar_sheet_free(oar_sheet *sheet);

static inline const char *oar_sheet_cell(const oar_sheet *sheet, int64_t row, size_t column) {
  return oar_record_cell(&sheet->records, sheet->first_record + (size_t)row, column);
}

static inline size_t oar_sheet_line(const oar_sheet *sheet, int64_t row) {
  return oar_record_at(&sheet->records, sheet->first_record + (size_t)row)->line;
}

// Reads `t.csv: line 5, column 3 ("mass"): ` and then the message.
OAR_NEVER_NULL OAR_PRINTF(4) oar_error *oar_sheet_fault(const oar_sheet *sheet, int64_t row,
                                                        size_t column, const char *format, ...);

// ---- Choosing columns ---------------------------------------------------------------------------

// By its name as it stands or, failing that, folded.
oar_error *oar_sheet_find(oar_sheet *sheet, const char *name, size_t *column);

// Appends those that `choice` means: a name, a number from 1, a range FIRST..LAST of either, with
// ends that may be left out, or several of these with commas between.
oar_error *oar_sheet_choose(oar_sheet *sheet, const char *choice, oar_column_list *chosen);
oar_error *oar_sheet_choose_all(oar_sheet *sheet, const char *const *choices, size_t count,
                                oar_column_list *chosen);

// Appends those that have a name and are not taken.
oar_error *oar_sheet_choose_rest(oar_sheet *sheet, oar_column_list *chosen);

// ---- Reading a column ---------------------------------------------------------------------------

// Whether it has more words than numbers.
bool oar_sheet_holds_words(const oar_sheet *sheet, size_t column);

// Stores a number for each row, and NaN where it is missing. `decimal_mark`, which may be NULL,
// settles those that neither they nor their column do.
oar_error *oar_sheet_numbers(oar_sheet *sheet, size_t column, const char *decimal_mark,
                             double *numbers);

#endif  // OARLOCK_TRAINER_SHEET_H_
