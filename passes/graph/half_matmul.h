// The two ways to write a matmul of half-precision operands (float16 or bfloat16) with a float32
// result: as a float32 `matmul` of widened operands, or as one `widening_matmul`. Passes convert
// between them to suit the target.
#ifndef OARLOCK_PASSES_GRAPH_HALF_MATMUL_H_
#define OARLOCK_PASSES_GRAPH_HALF_MATMUL_H_

#include "framework/ir/builder.h"

// Rebuilds the matmul `op` with both operands cast to float32.
oar_value *oar_matmul_in_float32(oar_builder *b, const oar_op *op);

// If `x` and `y` are float32 casts of values of one half type, or views of such casts, builds the
// `widening_matmul` of the half values. Otherwise returns NULL.
oar_value *oar_matmul_of_halves(oar_builder *b, oar_value *x, oar_value *y);

#endif  // OARLOCK_PASSES_GRAPH_HALF_MATMUL_H_
