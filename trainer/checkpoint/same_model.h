// Tells whether a checkpoint's model is still the one that is being trained.
#ifndef OARLOCK_TRAINER_CHECKPOINT_SAME_MODEL_H_
#define OARLOCK_TRAINER_CHECKPOINT_SAME_MODEL_H_

#include "oarlock.h"

// The error quotes the first statement that differs. The optimizers count, but not their learning
// rates, the rest of the training section, the model's name or the initial weights.
oar_error *oar_check_same_model(const char *saved_text, const oar_program *program);

#endif  // OARLOCK_TRAINER_CHECKPOINT_SAME_MODEL_H_
