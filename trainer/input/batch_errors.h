// Errors that concern one batch: a batch that could not be read, and a step that failed on it.
#ifndef OARLOCK_TRAINER_INPUT_BATCH_ERRORS_H_
#define OARLOCK_TRAINER_INPUT_BATCH_ERRORS_H_

#include "data/dataset.h"

// Makes all processes run the current batch, or none. Each passes the error of reading the batch as
// `local_error`, which may be NULL and is consumed.
oar_error *oar_agree_on_batch(const oar_dataset *dataset, oar_executor *executor,
                              oar_error *local_error);

// Consumes the error of a step on the current batch. Returns it with `when` the step ran, such as
// "at step 6", and with the row or file that is to blame, as far as that can be told.
oar_error *oar_explain_batch_error(oar_dataset *dataset, const oar_executor *executor,
                                   oar_error *error, const char *when);

#endif  // OARLOCK_TRAINER_INPUT_BATCH_ERRORS_H_
