// Writes the training section of a model file.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_WRITE_TRAINING_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_WRITE_TRAINING_H_

#include "framework/model_file/writer.h"

// Adds the program's training section and optimizers to the model, unless there is nothing to say.
void oar_write_training(oar_model_writer *w);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_WRITE_TRAINING_H_
