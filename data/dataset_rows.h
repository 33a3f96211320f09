// The stage of opening a data set in which files of any format become rows, and the rows are
// divided between the splits. Only dataset_open.c uses it.
#ifndef OARLOCK_DATA_DATASET_ROWS_H_
#define OARLOCK_DATA_DATASET_ROWS_H_

#include "base/error.h"
#include "data/dataset.h"

// Sets each input's `data`, and the data set's `subset` and `held_out`. There must be an input.
oar_error *oar_dataset_read_rows(oar_dataset *dataset, const oar_program *program,
                                 const oar_dataset_options *options);

#endif  // OARLOCK_DATA_DATASET_ROWS_H_
