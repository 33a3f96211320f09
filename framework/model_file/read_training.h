// Reads the training section of a model file.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_READ_TRAINING_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_READ_TRAINING_H_

#include "framework/model_file/reader.h"

// Sets the program's training section and records its optimizers. The ops must be built already.
void oar_read_training(oar_model_reader *reader, const Oarlock__Training *message);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_READ_TRAINING_H_
