// Finds where a table lies in a file's records: which are titles, which is the header, if there is
// one, and which are the rows.
#ifndef OARLOCK_DATA_TABLE_LAYOUT_H_
#define OARLOCK_DATA_TABLE_LAYOUT_H_

#include "base/error.h"
#include "data/table/csv.h"

typedef struct {
  const oar_csv_record *header;  // NULL if the table has no header.
  bool header_may_be_a_row;      // Whether the header could as well be the first row of data.
  size_t first_row;              // Index of the first row's record. All later records are rows too.
  size_t width;                  // Number of columns.
} oar_table_layout;

// Fails if the records make no table: if there are no rows, the rows have uneven widths, the header
// is repeated, or the last row holds totals. Errors do not name the file.
oar_error *oar_find_table_layout(const oar_csv *csv, oar_table_layout *layout);

#endif  // OARLOCK_DATA_TABLE_LAYOUT_H_
