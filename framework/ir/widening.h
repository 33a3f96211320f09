// Half types compute in float32: an op's operands are widened once, and its results rounded once.
#ifndef OARLOCK_FRAMEWORK_IR_WIDENING_H_
#define OARLOCK_FRAMEWORK_IR_WIDENING_H_

#include "framework/ir/builder.h"

// The half type that all of an op's floating operands have, or OAR_ANY_DTYPE.
oar_dtype oar_half_type_of(const oar_op *op);

// The same for an op that does arithmetic on a literal, which must not be rounded first. A literal
// is a weak cast, or a float32 constant scalar among half operands.
oar_dtype oar_half_type_beside_literal(const oar_op *op);

// A draft like `op`, whose half inputs are widened.
oar_op *oar_pending_widened_copy(oar_builder *b, const oar_op *op);

// Rounds those of `values` that are float32.
void oar_round_to_half(oar_builder *b, oar_value **values, size_t count, oar_dtype half);

#endif  // OARLOCK_FRAMEWORK_IR_WIDENING_H_
