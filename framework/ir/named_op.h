// Adds the ops that the user writes. Unlike the ops of a rule, each has a name, and so do its
// outputs.
#ifndef OARLOCK_FRAMEWORK_IR_NAMED_OP_H_
#define OARLOCK_FRAMEWORK_IR_NAMED_OP_H_

#include "framework/ir/builder.h"

// The names that go with one op.
typedef struct {
  const char *name;
  // A layer's parameters are named PREFIX.weight and so on. With `reuse`, this differs from `name`.
  const char *parameter_prefix;
  // The outputs' names, where a NULL entry leaves an output unnamed. If the list itself is NULL,
  // the outputs are named NAME, NAME:1, NAME:2 and so on.
  const char *const *output_names;
  size_t output_name_count;
  const uint32_t *random_stream;  // NULL to derive the stream from `name`.
} oar_op_names;

// Works as oar_build() does, but chooses no name itself. Returns the outputs, or NULL on failure.
oar_value *const *oar_build_named(oar_builder *b, const oar_op_spec *spec,
                                  const oar_op_names *names);

#endif  // OARLOCK_FRAMEWORK_IR_NAMED_OP_H_
