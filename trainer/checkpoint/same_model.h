// Tells whether the model in a checkpoint is the same as the one that is being trained.
#ifndef OARLOCK_TRAINER_CHECKPOINT_SAME_MODEL_H_
#define OARLOCK_TRAINER_CHECKPOINT_SAME_MODEL_H_

#include "oarlock.h"

// Fails if the models differ, and quotes the first statement that does. Optimizers are compared,
// except for their learning rates. The rest of the training section, the model's name and the
// initial weights are ignored.
oar_error *oar_check_same_model(const char *saved_text, const oar_program *program);

#endif  // OARLOCK_TRAINER_CHECKPOINT_SAME_MODEL_H_
