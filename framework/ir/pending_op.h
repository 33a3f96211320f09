// Pending ops, and the steps by which one joins a graph.
//
// A pending op has been allocated but is not in the graph yet, so its name, inputs and random
// stream can still be changed. Most code creates one and passes it to oar_op_add() (builder.h),
// which runs the steps below in order.
#ifndef OARLOCK_FRAMEWORK_IR_PENDING_OP_H_
#define OARLOCK_FRAMEWORK_IR_PENDING_OP_H_

#include "framework/ir/builder_core.h"

// Creates a pending op with the inputs and attributes of `spec`. Returns NULL if `def` is NULL or
// the builder fails.
oar_op *oar_pending_op(oar_builder *b, const oar_op_def *def, const oar_op_spec *spec);

// Creates a pending copy of `op`, which may be in another graph, that reads `inputs` instead.
// Returns NULL if the builder fails.
oar_op *oar_pending_copy(oar_builder *b, const oar_op *op, oar_value *const *inputs);

// Checks a pending op's inputs and attributes against its schema. An input that stands for an
// attribute, such as the shape of a `reshape`, is folded into the attribute if its value is known.
void oar_op_check_schema(oar_builder *b, oar_op *op);

// Gives a pending op its outputs, which have no types yet.
void oar_op_allocate_outputs(oar_builder *b, oar_op *op);

// Appends a pending op whose outputs have their types, unless the interceptor replaces it. Returns
// its outputs or their replacements, or NULL if the builder fails.
oar_value *const *oar_op_append(oar_builder *b, oar_op *op);

#endif  // OARLOCK_FRAMEWORK_IR_PENDING_OP_H_
