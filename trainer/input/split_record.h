// The split record says which rows an executor's last run held out for evaluation. It lets a later
// evaluation measure exactly those rows, or refuse if the data has changed. The executor keeps the
// record as JSON and checkpoints store it; docs/files.md describes it as `oarlock_split`.
#ifndef OARLOCK_TRAINER_INPUT_SPLIT_RECORD_H_
#define OARLOCK_TRAINER_INPUT_SPLIT_RECORD_H_

#include <jansson.h>

#include "data/dataset.h"

// Records the split of a run that trains on `train`. `fingerprint` is the fingerprint of `train` if
// the caller already has it, or else NULL.
oar_error *oar_split_record_store(oar_executor *executor, const oar_training *training,
                                  const oar_dataset *train, json_t *fingerprint);

// Takes the record from a checkpoint, given its split record and its run record as JSON text.
// Either may be NULL.
oar_error *oar_split_record_restore(oar_executor *executor, const char *split_text,
                                    const char *run_text);

// Replaces `*eval_fraction` by the recorded fraction, if there is one. Fails if the record says
// that no rows were held out.
oar_error *oar_split_record_fraction(const oar_executor *executor, double *eval_fraction);

// Fails if `train` differs from the training data in the record.
oar_error *oar_split_record_check(const oar_executor *executor, const oar_dataset *train);

#endif  // OARLOCK_TRAINER_INPUT_SPLIT_RECORD_H_
