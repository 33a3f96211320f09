// A table of predictions: the kept columns, predicted_TARGET, and probability_CLASS if asked for.
#ifndef OARLOCK_DATA_TABLE_PREDICTION_WRITER_H_
#define OARLOCK_DATA_TABLE_PREDICTION_WRITER_H_

#include <stdio.h>

#include "data/table/decoder.h"
#include "data/table/table.h"

typedef struct {
  char separator;
  oar_decoder decoder;
  bool has_probabilities, is_on_a_terminal;
  int64_t width;    // Of a row of the output.
  oar_dtype dtype;  // Which says how many digits mean something.
  const oar_table *input_table;
  oar_column_list kept;
} oar_prediction_writer;

oar_error *oar_prediction_writer_header(const oar_prediction_writer *writer, FILE *stream);

// `values` have been decoded. A NaN leaves its cells blank. `result` is the row as the program gave
// it, in which integers are exact, or NULL.
void oar_prediction_writer_row(const oar_prediction_writer *writer, FILE *stream, int64_t row,
                               const double *values, const void *result);

#endif  // OARLOCK_DATA_TABLE_PREDICTION_WRITER_H_
