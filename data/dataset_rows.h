// The step of opening a data set in which files of any kind become rows, and a split is chosen.
#ifndef OARLOCK_DATA_DATASET_ROWS_H_
#define OARLOCK_DATA_DATASET_ROWS_H_

#include "data/dataset.h"

// Sets each column's `all`, and the data set's selections.
oar_error *oar_dataset_read_rows(oar_dataset *dataset, const oar_program *program,
                                 const oar_dataset_options *sources);

#endif  // OARLOCK_DATA_DATASET_ROWS_H_
