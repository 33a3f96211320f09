// Restores all of an executor's state from a checkpoint. load_weights.c loads parameters only.
#ifndef OARLOCK_TRAINER_CHECKPOINT_RESTORE_H_
#define OARLOCK_TRAINER_CHECKPOINT_RESTORE_H_

#include "data/formats/safetensors.h"

// `file` was read from `path`, and must hold exactly the executor's tensors. If it does not, no
// state changes. Every process calls this and passes its error so far as `local_error`, which may
// be NULL and is consumed, so that all fail or none does.
oar_error *oar_checkpoint_restore(oar_executor *executor, oar_error *local_error, const char *path,
                                  oar_safetensors *file);

#endif  // OARLOCK_TRAINER_CHECKPOINT_RESTORE_H_
