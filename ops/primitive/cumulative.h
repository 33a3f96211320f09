// What passes and devices need to know of cumsum and cumprod.
//
// Devices get them in float32, float64 or int64, with a result of the same type that is not empty.
// A running sum must never move against the sign of a term, nor at all for a zero.
#ifndef OARLOCK_OPS_PRIMITIVE_CUMULATIVE_H_
#define OARLOCK_OPS_PRIMITIVE_CUMULATIVE_H_

#include "framework/ir/builder.h"
#include "ops/primitive/shape_inference.h"

// The result of an OAR_KIND_CUMULATIVE op with static shapes, around the axis that it runs along.
oar_axis_extents oar_cumulative_axis(const oar_op *op);

oar_value *oar_emit_cumulative(oar_builder *b, const char *type, oar_value *x, int axis,
                               bool reverse);

#endif  // OARLOCK_OPS_PRIMITIVE_CUMULATIVE_H_
