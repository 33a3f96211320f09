// Widening: an op on float16 or bfloat16 values computes in float32. Its operands are cast up once
// and its results are rounded once, however many primitives it decomposes into.
#ifndef OARLOCK_FRAMEWORK_IR_WIDENING_H_
#define OARLOCK_FRAMEWORK_IR_WIDENING_H_

#include "framework/ir/builder_core.h"

// Returns the half type that all of an op's floating operands have, or OAR_ANY_DTYPE.
oar_dtype oar_half_type_of(const oar_op *op);

// If the op does arithmetic on a literal and its other floating operands all have one half type,
// returns that type. Otherwise returns OAR_ANY_DTYPE. Such an op is widened as it is built, so that
// the literal is not rounded first. A literal is a weak cast (cast.h) or a float32 constant scalar.
oar_dtype oar_half_type_beside_literal(const oar_op *op);

// Creates a pending copy of `op` whose half inputs are cast to float32. Returns NULL on failure.
oar_op *oar_pending_widened_copy(oar_builder *b, const oar_op *op);

// Replaces each float32 entry of `values` by its cast to `half`.
void oar_round_to_half(oar_builder *b, oar_value **values, size_t count, oar_dtype half);

#endif  // OARLOCK_FRAMEWORK_IR_WIDENING_H_
