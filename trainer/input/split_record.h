// An executor remembers which rows its last run held out, so that a later evaluation measures just
// those, or is refused. docs/files.md describes the JSON.
#ifndef OARLOCK_TRAINER_INPUT_SPLIT_RECORD_H_
#define OARLOCK_TRAINER_INPUT_SPLIT_RECORD_H_

#include "data/dataset.h"
#include "data/formats/safetensors.h"

// `fingerprint` is that of the training rows, or NULL if it has not been taken yet.
oar_error *oar_split_record_store(oar_executor *executor, const oar_training *training,
                                  const oar_dataset *train, json_t *fingerprint);

oar_error *oar_split_record_restore(oar_executor *executor, const oar_safetensors *file);

// Replaces `*eval_fraction` by the one that is remembered, if any is.
oar_error *oar_split_record_fraction(const oar_executor *executor, double *eval_fraction);

// Refuses training rows that are not the remembered ones.
oar_error *oar_split_record_check(const oar_executor *executor, const oar_dataset *train);

#endif  // OARLOCK_TRAINER_INPUT_SPLIT_RECORD_H_
