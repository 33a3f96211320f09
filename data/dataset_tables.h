// Runs the encoders of all the inputs of a data set that come from tables. dataset_rows.c calls
// these functions in order, and divides the rows between the splits before the last.
#ifndef OARLOCK_DATA_DATASET_TABLES_H_
#define OARLOCK_DATA_DATASET_TABLES_H_

#include "base/error.h"
#include "data/dataset.h"
#include "data/subset.h"

// Parses the tables, and gives an encoder to each input that reads one. Such an input's `data` gets
// its number of rows, but no elements yet.
oar_error *oar_dataset_open_tables(oar_dataset *dataset, const oar_program *program,
                                   const oar_dataset_options *options);

// Parses the cells. Sets `*is_dropped` to an array that flags each row that is left out for a
// missing value, or to NULL if there are no tables.
oar_error *oar_dataset_read_tables(oar_dataset *dataset, bool **is_dropped);

// Fits what the preprocessing state lacks to `training_rows`, and sets each input's `data` to its
// encoded table.
oar_error *oar_dataset_encode_tables(oar_dataset *dataset, const oar_dataset_options *options,
                                     const oar_subset *training_rows, const bool *is_dropped);

#endif  // OARLOCK_DATA_DATASET_TABLES_H_
