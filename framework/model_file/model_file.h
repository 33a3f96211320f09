// Between a program and the messages of a model file.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_MODEL_FILE_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_MODEL_FILE_H_

#include "framework/ir/program.h"

// Builds the program that a model file describes: inlines its functions, creates its layers'
// parameters and infers every shape.
oar_error *oar_model_read(const void *data, size_t size, oar_format format, const char *source,
                          const oar_op_registry *registry, oar_program **program);

// Appends a model file that reads back as the same program, with its functions inlined.
oar_error *oar_model_write(const oar_program *program, oar_format format, oar_text *out);
// The same as text, less the values that trainable parameters start from, for a checkpoint.
oar_error *oar_model_write_without_weights(const oar_program *program, oar_text *out);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_MODEL_FILE_H_
