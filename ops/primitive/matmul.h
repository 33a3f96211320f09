// What passes and layers need to know of `matmul`.
#ifndef OARLOCK_OPS_PRIMITIVE_MATMUL_H_
#define OARLOCK_OPS_PRIMITIVE_MATMUL_H_

#include "framework/ir/builder.h"
#include "ops/primitive/view.h"

// Turns views of a matmul's two inputs into views of [batch..., M, K] and [batch..., K, N], with
// the same batch axes: vectors become matrices, and the batch axes are broadcast.
void oar_matmul_views(oar_view *left, oar_view *right);

// Emits x^T y for x of shape [..., m] and y of shape [..., n], summed over all leading axes. Those
// axes are merged into K, so that one matmul does the work of a batched matmul and a sum.
oar_value *oar_sum_outer_products(oar_builder *b, oar_value *x, oar_value *y);

#endif  // OARLOCK_OPS_PRIMITIVE_MATMUL_H_
