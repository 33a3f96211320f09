// The inputs of a data set that are read from tables. The functions are called in order.
#ifndef OARLOCK_DATA_DATASET_TABLES_H_
#define OARLOCK_DATA_DATASET_TABLES_H_

#include "data/dataset.h"

// Gives an encoder to each input whose file is a table, and `all` the number of its rows.
oar_error *oar_dataset_open_tables(oar_dataset *dataset, const oar_program *program,
                                   const oar_dataset_options *sources);

// Marks the rows that are left out for a missing value. `is_dropped` comes out NULL with no tables.
oar_error *oar_dataset_read_tables(oar_dataset *dataset, bool **is_dropped);

// Learns what is lacking from `training_rows`, and sets `all`.
oar_error *oar_dataset_encode_tables(oar_dataset *dataset, const oar_dataset_options *sources,
                                     const oar_subset *training_rows, const bool *is_dropped);

#endif  // OARLOCK_DATA_DATASET_TABLES_H_
