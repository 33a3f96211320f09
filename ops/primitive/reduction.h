// What passes and other families need to know of reductions.
#ifndef OARLOCK_OPS_PRIMITIVE_REDUCTION_H_
#define OARLOCK_OPS_PRIMITIVE_REDUCTION_H_

#include "framework/ir/op_def.h"
#include "ops/primitive/schema.h"

// clang-format off
#define OAR_AXES_AND_KEEPDIMS                                                           \
  {OAR_LIST_ATTRIBUTE("axis"), OAR_OPTIONAL, "The axes to reduce. By default, all."},   \
  {OAR_FLAG("keepdims", false), .summary = "Whether they stay, with size 1."}

// A total is a sum or a product of elements. Its op has this attribute and this version.
#define OAR_SUM_PROD_DTYPE                                                                         \
  {OAR_STRING("dtype", ""), OAR_OPTIONAL,                                                       \
   "The type that x is cast to, and the result's. By default that of x, or int64 for integers " \
   "and bools.", oar_dtype_choices}
#define OAR_SUM_PROD_VERSION .version = 2, .upgrade = oar_upgrade_sum_prod
// clang-format on

// The type of a total's result.
oar_dtype oar_sum_prod_dtype(const oar_op *op);
// A total's first input in the type that it is accumulated in: int64, float32 or float64.
oar_value *oar_sum_prod_terms(oar_builder *b, const oar_op *op);
// At version 1, the total of narrow integers had their own type.
size_t oar_upgrade_sum_prod(const oar_op_def *def, int version, const oar_value *x,
                            oar_attribute *attributes, size_t count, size_t capacity);

// For a `sum` or a `sum_to` that converts its terms or its result: the same, as casts around one
// that converts nothing, which is all that kernels do. NULL for any other op.
oar_value *oar_sum_between_casts(oar_builder *b, const oar_op *op);

// Another reduction of `x`, with the axes and keepdims that are `op`'s first two attributes.
oar_value *oar_reduce_like_op(oar_builder *b, const char *type, const oar_op *op, oar_value *x);

// The result of an OAR_KIND_REDUCE op with static shapes, with 1 kept for each reduced axis.
oar_type oar_reduction_kept_type(const oar_op *op);

oar_value *oar_restore_reduced_axes(oar_builder *b, const oar_op *op, oar_value *value);

#endif  // OARLOCK_OPS_PRIMITIVE_REDUCTION_H_
