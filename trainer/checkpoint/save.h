// An executor's state as a safetensors file. docs/files.md describes the metadata and the checksum.
//
// Several processes all save and restore. Each passes its `own` error so far, which may be NULL and
// is taken, so that all fail or none does.
#ifndef OARLOCK_TRAINER_CHECKPOINT_SAVE_H_
#define OARLOCK_TRAINER_CHECKPOINT_SAVE_H_

#include "data/formats/safetensors.h"

// Keys of the metadata.
#define OAR_METADATA_CHECKSUM "oarlock_checksum"
#define OAR_METADATA_PROGRAM "oarlock_program"
#define OAR_METADATA_PREPROCESSING "oarlock_data"
#define OAR_METADATA_SPLIT "oarlock_split"
#define OAR_METADATA_RUN "oarlock_run"

typedef struct {
  const char *path;
  oar_text *memory;  // If set, gets the file's bytes in place of `path`.
  const char *run;   // Where training stands. May be NULL.
} oar_checkpoint_target;

oar_error *oar_checkpoint_save(oar_executor *executor, oar_error *own,
                               const oar_checkpoint_target *target);

// Reads a file and, if Oarlock wrote it, checks it. The caller frees `file` whatever happens.
oar_error *oar_checkpoint_read(const char *path, oar_safetensors *file);
// Also takes tensors of any type, and an index of shards.
oar_error *oar_checkpoint_read_weights(const char *path, oar_safetensors *file);
// NULL if the metadata lacks the key.
const char *oar_checkpoint_metadata(const oar_safetensors *file, const char *key);
// Gives the executor all the state of a file that was read. After an error, none has changed.
oar_error *oar_checkpoint_restore(oar_executor *executor, oar_error *own, const char *path,
                                  oar_safetensors *file);

#endif  // OARLOCK_TRAINER_CHECKPOINT_SAVE_H_
