// Values that are known at compile time: recognising them, and constant folding.
#ifndef OARLOCK_PASSES_GRAPH_CONSTANTS_H_
#define OARLOCK_PASSES_GRAPH_CONSTANTS_H_

#include "framework/ir/builder.h"

// Returns whether `value` is a constant of one element, or a view such as a broadcast of one. If
// so, stores that element in `*number`.
bool oar_is_uniform_constant(const oar_value *value, double *number);

// Returns whether `value` is such a constant of 0, or a cast of one.
bool oar_is_zeros(const oar_value *value);

// Adds a tensor of a static type whose elements are all `number`, as a broadcast.
oar_value *oar_filled(oar_builder *b, const oar_type *type, double number);

// Returns whether every input that `op` has is known at compile time.
bool oar_has_constant_inputs(const oar_op *op);

// Evaluates a primitive that has one output and constant inputs, and returns the result as a
// constant. Returns NULL if the op is better left to run time: if its result is large, if it is a
// broadcast or a host callback, or if it would fail the step.
oar_value *oar_fold_constant(oar_builder *b, const oar_op *op);

#endif  // OARLOCK_PASSES_GRAPH_CONSTANTS_H_
