// A residual is a value of a loop's body, stacked over the iterations. A loop that may be
// differentiated has one for nearly every value, so its VJP finds what it needs among the op's own
// outputs. Dead-code elimination later drops those that nothing reads.
#ifndef OARLOCK_OPS_PRIMITIVE_LOOP_RESIDUALS_H_
#define OARLOCK_OPS_PRIMITIVE_LOOP_RESIDUALS_H_

#include "framework/ir/builder.h"

// Adds a copy of a loop that has residuals after its other outputs. Returns its outputs, or NULL on
// failure.
oar_value *const *oar_emit_loop_with_residuals(oar_builder *b, const oar_op *op);

#endif  // OARLOCK_OPS_PRIMITIVE_LOOP_RESIDUALS_H_
