// A table of predictions: the kept columns, predicted_TARGET, and probability_CLASS if asked for.
#ifndef OARLOCK_DATA_TABLE_PREDICTIONS_H_
#define OARLOCK_DATA_TABLE_PREDICTIONS_H_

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
} oar_predictions;

oar_error *oar_predictions_write_header(const oar_predictions *writer, FILE *stream);

// `values` have been decoded. A NaN leaves its cells blank. `result` is the row as the program gave
// it, in which integers are exact, or NULL.
void oar_predictions_write_row(const oar_predictions *writer, FILE *stream, int64_t row,
                               const double *values, const void *result);

#endif  // OARLOCK_DATA_TABLE_PREDICTIONS_H_
