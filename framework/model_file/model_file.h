// Converts between a program and a model file, which holds a Program message of program.proto.
//
// Reading, in the order of the work:
//   read.c             inputs, parameters and outputs, and the calls of everything below
//   upgrade.c          the versions of op types, and the upgrade of older ones
//   inlined_size.c     the limits on what inlining may produce
//   op_order.c         the order in which ops are built; captures.c finds what blocks read
//   read_ops.c         ops and function calls; read_attributes.c reads their attributes
//   read_training.c    the training section and its optimizers
// Writing is divided in the same way, into write.c, write_ops.c and write_training.c.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_MODEL_FILE_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_MODEL_FILE_H_

#include "framework/ir/program.h"

// Builds the program that a model file describes: inlines its functions, creates its layers'
// parameters and infers every shape. `source` names the file in errors. The program does not refer
// to `data` afterwards.
oar_error *oar_model_read(const void *data, size_t size, oar_format format, const char *source,
                          const oar_op_registry *registry, oar_program **program);

// Appends to `out` a model file that reads back as the same program, with its functions inlined.
oar_error *oar_model_write(const oar_program *program, oar_format format, oar_text *out);

// Appends a text model file without the initial values of trainable parameters. This is for a
// checkpoint, which holds the trained values anyway.
oar_error *oar_model_write_without_weights(const oar_program *program, oar_text *out);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_MODEL_FILE_H_
