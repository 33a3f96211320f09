// Errors that concern both a data set's current batch and the executor that steps on it.
#ifndef OARLOCK_TRAINER_BATCH_ERRORS_H_
#define OARLOCK_TRAINER_BATCH_ERRORS_H_

#include "data/dataset.h"

// Takes the error, if any, of reading a batch, so that all processes step on it or none does.
oar_error *oar_dataset_agree(const oar_dataset *dataset, oar_executor *executor, oar_error *own);

// Takes the error of a step on the current batch, and adds `when` it came and the row at fault.
oar_error *oar_dataset_explain(oar_dataset *dataset, const oar_executor *executor, oar_error *error,
                               const char *when);

#endif  // OARLOCK_TRAINER_BATCH_ERRORS_H_
