// Writes predictions as CSV or TSV. The columns are those kept from the input table, then
// predicted_TARGET, and then probability_CLASS if probabilities are asked for.
#ifndef OARLOCK_DATA_TABLE_PREDICTION_WRITER_H_
#define OARLOCK_DATA_TABLE_PREDICTION_WRITER_H_

#include <stdio.h>

#include "base/error.h"
#include "data/table/columns.h"
#include "data/table/decoder.h"
#include "data/table/table.h"

// The caller sets all fields. Write errors are left in the stream.
typedef struct {
  char separator;
  oar_decoder decoder;
  bool has_probabilities;
  bool is_on_a_terminal;  // Whether control characters must be made harmless.
  int64_t width;          // Number of elements in one sample of the output.
  oar_dtype dtype;        // The output's dtype, which decides how many digits are significant.
  const oar_table *input_table;  // May be NULL if `kept` is empty.
  oar_column_list kept;          // Columns of `input_table` to copy.
} oar_prediction_writer;

oar_error *oar_prediction_writer_header(const oar_prediction_writer *writer, FILE *stream);

// Writes the line for `row` of the input table. `values` is the decoded sample, in which a NaN
// gives a blank cell. `result` is the sample as the program gave it, which keeps long integers
// exact, or NULL for a row that was dropped.
void oar_prediction_writer_row(const oar_prediction_writer *writer, FILE *stream, int64_t row,
                               const double *values, const void *result);

#endif  // OARLOCK_DATA_TABLE_PREDICTION_WRITER_H_
