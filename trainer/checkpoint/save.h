// Saves an executor's state as a checkpoint, to a file or to memory.
#ifndef OARLOCK_TRAINER_CHECKPOINT_SAVE_H_
#define OARLOCK_TRAINER_CHECKPOINT_SAVE_H_

#include "base/text.h"

typedef struct {
  const char *path;
  oar_text *memory;        // If set, it receives the file's bytes and `path` is not used.
  const char *run_record;  // A training run's position, as JSON, or NULL.
} oar_checkpoint_destination;

// Every process calls this, and rank 0 alone writes. Each passes its error so far as `local_error`,
// which may be NULL and is consumed, so that all fail or none does.
oar_error *oar_checkpoint_save(oar_executor *executor, oar_error *local_error,
                               const oar_checkpoint_destination *destination);

#endif  // OARLOCK_TRAINER_CHECKPOINT_SAVE_H_
