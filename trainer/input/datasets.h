// The data of a run or an evaluation: opening it, and describing it for the run's files.
#ifndef OARLOCK_TRAINER_INPUT_DATASETS_H_
#define OARLOCK_TRAINER_INPUT_DATASETS_H_

#include <jansson.h>

#include "data/dataset.h"

enum { OAR_DEFAULT_BATCH_SIZE = 32 };

// For a pass over data without training: the `given` settings, or the program's if that is NULL,
// with the program's loss and the default batch size where they lack them.
oar_error *oar_resolve_data_settings(oar_executor *executor, const oar_training *given,
                                     oar_training *training);

// Takes the error of this process's set-up, and makes sure that all processes have the same data.
oar_error *oar_agree_on_data(oar_executor *executor, oar_error *own, const oar_dataset *data);

// The caller frees both data sets whatever happens. `eval` may be left without rows.
oar_error *oar_open_fit_data(oar_executor *executor, const oar_fit_options *options,
                             const oar_training *training, oar_dataset *train, oar_dataset *eval);

// Opens only what is evaluated on, which may take the training data, as `train`.
oar_error *oar_open_eval_data(oar_executor *executor, const oar_fit_options *options,
                              const oar_training *training, oar_dataset *train, oar_dataset *eval);

// Opens a data set with what the executor has learnt, whatever `sources->preprocessing` is.
oar_error *oar_open_data(oar_executor *executor, oar_dataset_options sources, int64_t batch_size,
                         oar_dataset *dataset);

// Gives the data set's notes to `on_note`, which uses them up.
void oar_emit_data_notes(const oar_fit_options *options, oar_dataset *dataset);

// Makes `training` name the files that the run really reads, by paths that hold in any folder.
oar_error *oar_record_data_files(oar_arena *arena, const oar_dataset *train,
                                 const oar_dataset *eval, oar_training *training);

// All that decides the batches, as an object of strings whose keys a message can name. NULL if
// memory ran out.
json_t *oar_dataset_fingerprint(const oar_dataset *dataset);

#endif  // OARLOCK_TRAINER_INPUT_DATASETS_H_
