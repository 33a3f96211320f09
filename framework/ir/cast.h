// Builds `cast` ops. These sit below the other helpers of emit.h because oar_op_add() itself
// inserts casts, when it widens an op (widening.h).
#ifndef OARLOCK_FRAMEWORK_IR_CAST_H_
#define OARLOCK_FRAMEWORK_IR_CAST_H_

#include "framework/ir/builder_core.h"

// Converts `x` to an element type. Returns `x` itself if it has that type already.
oar_value *oar_cast(oar_builder *b, oar_value *x, oar_dtype dtype);

// Whether `x` is a weak cast: a float32 literal that is cast to a half type only to match another
// operand. Arithmetic reads the literal unrounded, as with a weakly typed scalar in JAX.
bool oar_is_weak_cast(const oar_value *x);

// Returns `x` as float32 if it has a half type, and otherwise `x` itself, which may be NULL. For a
// weak cast, the result is the unrounded literal.
oar_value *oar_widened(oar_builder *b, oar_value *x);

#endif  // OARLOCK_FRAMEWORK_IR_CAST_H_
