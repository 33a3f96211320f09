// The data of a training run: opening it, and describing it for the run's files.
#ifndef OARLOCK_TRAINER_FIT_DATA_H_
#define OARLOCK_TRAINER_FIT_DATA_H_

#include <jansson.h>

#include "trainer/dataset.h"

// The caller frees both data sets whatever happens. `eval` may be left without rows.
oar_error *oar_fit_open_data(oar_executor *executor, const oar_fit_options *options,
                             const oar_training *training, oar_dataset *train, oar_dataset *eval);

// Makes `training` name the files that the run really reads, by paths that hold in any folder.
oar_error *oar_fit_record_data(oar_arena *arena, const oar_dataset *train, const oar_dataset *eval,
                               oar_training *training);

// All that decides the batches, as an object of strings whose keys a message can name. NULL if
// memory ran out.
json_t *oar_dataset_fingerprint(const oar_dataset *dataset);

#endif  // OARLOCK_TRAINER_FIT_DATA_H_
