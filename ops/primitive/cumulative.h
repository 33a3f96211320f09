// What passes and devices need to know of cumsum and cumprod.
//
// Devices get these ops in float32, float64 or int64, with a result of the same type that is not
// empty. A kernel's running sum must be monotonic: a positive term never lowers it, a negative term
// never raises it, and a zero leaves it unchanged.
#ifndef OARLOCK_OPS_PRIMITIVE_CUMULATIVE_H_
#define OARLOCK_OPS_PRIMITIVE_CUMULATIVE_H_

#include "framework/ir/builder.h"
#include "ops/primitive/shape_inference.h"

// Returns the shape of an OAR_KIND_CUMULATIVE op's result, around the axis that the op runs along.
// The shapes must be static.
oar_axis_extents oar_cumulative_axis(const oar_op *op);

// Emits `type`, which is "cumsum" or "cumprod", along one axis.
oar_value *oar_emit_cumulative(oar_builder *b, const char *type, oar_value *x, int axis,
                               bool reverse);

#endif  // OARLOCK_OPS_PRIMITIVE_CUMULATIVE_H_
