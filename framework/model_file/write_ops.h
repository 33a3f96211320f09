// Writes ops as Op messages, and chooses the names by which the file refers to values.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_WRITE_OPS_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_WRITE_OPS_H_

#include "framework/model_file/writer.h"

// Returns the name of a value in the file: its primary name, or a made-up one such as "add#3".
char *oar_name_in_file(oar_model_writer *w, const oar_value *value);

// Returns the message for an op. Also adds to the model the version of the op's type, and a
// function for each of its blocks.
Oarlock__Op *oar_write_op(oar_model_writer *w, const oar_op *op);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_WRITE_OPS_H_
