// Opens the data sets of a training run, an evaluation or a prediction for an executor. The data/
// layer knows nothing of executors, so these functions connect the two: they pass on the executor's
// preprocessing state (vocabulary, class names and scaling), and tell it which files are in use.
//
// The caller frees every data set that it passes to be opened, even after an error.
#ifndef OARLOCK_TRAINER_INPUT_DATASETS_H_
#define OARLOCK_TRAINER_INPUT_DATASETS_H_

#include "data/dataset.h"

enum { OAR_DEFAULT_BATCH_SIZE = 32 };

// Works out the settings of an evaluation or a prediction: `given`, or the program's if that is
// NULL. A missing loss is taken from the program, and a missing batch size is the default. Also
// checks that the executor has its weights and takes whole batches.
oar_error *oar_resolve_data_settings(oar_executor *executor, const oar_training *given,
                                     oar_training *training);

// Opens a data set with the executor's preprocessing state in place of `options.preprocessing`.
// With `options.fits_preprocessing`, the executor keeps whatever is fitted on this data.
oar_error *oar_open_data(oar_executor *executor, oar_dataset_options options, int64_t batch_size,
                         oar_dataset *dataset);

// Opens a run's training and evaluation data. `eval` has no rows if the run has no such data.
oar_error *oar_open_fit_data(oar_executor *executor, const oar_fit_options *options,
                             const oar_training *training, oar_dataset *train, oar_dataset *eval);

// Opens only the evaluation data. If that consists of held-out rows, `train` is opened too, and
// must outlive `eval`.
oar_error *oar_open_eval_data(oar_executor *executor, const oar_fit_options *options,
                              const oar_training *training, oar_dataset *train, oar_dataset *eval);

// Checks that all processes have opened the same data. Each passes its error so far as
// `local_error`, which may be NULL and is consumed, so that all fail or none does.
oar_error *oar_agree_on_data(oar_executor *executor, oar_error *local_error,
                             const oar_dataset *dataset);

// Passes each of the data set's notes to `options->on_note`. It splits the notes' text in place, so
// call it only once for a data set.
void oar_report_data_notes(const oar_fit_options *options, oar_dataset *dataset);

// Replaces the file lists of `training` by the files that the data sets really read, with absolute
// paths. The lists are allocated in `arena`.
oar_error *oar_record_data_files(oar_arena *arena, const oar_dataset *train,
                                 const oar_dataset *eval, oar_training *training);

#endif  // OARLOCK_TRAINER_INPUT_DATASETS_H_
