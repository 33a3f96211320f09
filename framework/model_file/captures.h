// Finds every name that an op of a model file reads. A function that serves as a block may read
// values from around its op without listing them as inputs, and the ops that produce those captured
// values must be built first.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_CAPTURES_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_CAPTURES_H_

#include "framework/model_file/reader.h"

// Returns the op's inputs, followed by the names that its blocks capture. The list lives as long as
// the document.
oar_names oar_model_reader_reads(oar_model_reader *reader, const Oarlock__Op *op);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_CAPTURES_H_
