// Reads the functions, ops and aliases of a model file.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_READ_OPS_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_READ_OPS_H_

#include "framework/model_file/reader.h"

// Builds every op, with function calls inlined, and then binds the aliases. The program's inputs
// and parameters must be declared already.
void oar_model_reader_build_ops(oar_model_reader *reader);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_READ_OPS_H_
