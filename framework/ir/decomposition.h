// Runs the rules that define an op in terms of other ops: to replace a composite by its
// decomposition, or only to learn the types of its outputs.
#ifndef OARLOCK_FRAMEWORK_IR_DECOMPOSITION_H_
#define OARLOCK_FRAMEWORK_IR_DECOMPOSITION_H_

#include "framework/ir/builder_core.h"

// Builds a composite's decomposition, and stores the value that stands for each of its outputs.
void oar_emit_decomposition(oar_builder *b, const oar_op *op, oar_value **outputs);

// Infers the types of an op's outputs by tracing: runs `rule`, takes the types of the values that
// it gives, and removes the ops that it built.
void oar_infer_from_rule(oar_builder *b, oar_op *op,
                         void (*rule)(oar_builder *b, const oar_op *op, oar_value **outputs));

// Marks `op` as random, as updating state and so on, if `part` is. `part` is an op in the
// decomposition or in a block of `op`.
void oar_inherit_traits(oar_op *op, const oar_op *part);

#endif  // OARLOCK_FRAMEWORK_IR_DECOMPOSITION_H_
