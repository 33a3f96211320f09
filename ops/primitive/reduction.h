// What passes and other families need to know of reductions.
#ifndef OARLOCK_OPS_PRIMITIVE_REDUCTION_H_
#define OARLOCK_OPS_PRIMITIVE_REDUCTION_H_

#include "framework/ir/op_def.h"
#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/schema.h"

// clang-format off
#define OAR_AXES_AND_KEEPDIMS                                                         \
  {OAR_LIST_ATTRIBUTE("axis"), OAR_OPTIONAL, "The axes to reduce. By default, all."}, \
  {OAR_FLAG("keepdims", false), .summary = "Whether the reduced axes stay, with size 1."}

// The ops that add or multiply elements (sum, sum_to, prod, cumsum and cumprod) share a "dtype"
// attribute, and the version that introduced it.
#define OAR_SUM_PROD_DTYPE                                                                      \
  {OAR_STRING("dtype", ""), OAR_OPTIONAL,                                                       \
   "The result's type, to which x is cast first. By default it is the type of x, or int64 for " \
   "integers and bools.", oar_dtype_choices}
#define OAR_SUM_PROD_VERSION .version = 2, .upgrade = oar_upgrade_sum_prod
// clang-format on

// Returns the element type of such an op's result.
oar_dtype oar_sum_prod_dtype(const oar_op *op);
// Casts such an op's first input to the type that it is accumulated in: int64, float32 or float64.
oar_value *oar_sum_prod_terms(oar_builder *b, const oar_op *op);
// Upgrades such an op from version 1, at which int32 and uint8 inputs gave results of their own
// type.
size_t oar_upgrade_sum_prod(const oar_op_def *def, int version, const oar_value *x,
                            oar_attribute *attributes, size_t count, size_t capacity);

// Kernels sum only within one element type. For a `sum` or `sum_to` that converts its terms or its
// result, this emits a sum that converts nothing, with casts around it. Returns NULL for any other
// op.
oar_value *oar_sum_between_casts(oar_builder *b, const oar_op *op);

// Emits the reduction `type` of `x`, with the axes and keepdims that are `op`'s first two
// attributes.
oar_value *oar_reduce_like_op(oar_builder *b, const char *type, const oar_op *op, oar_value *x);

// Returns the op type that reduces given axes as an OAR_KIND_REDUCE op does. A `sum_to` has no axes
// to set, so its type is `sum`.
static inline const char *oar_reduction_type(const oar_op *op) {
  return op->def->map == OAR_MAP_add ? "sum" : op->def->type;
}

// Returns the input type of an OAR_KIND_REDUCE op, with size 1 on each reduced axis. The shapes
// must be static.
oar_type oar_reduction_kept_type(const oar_op *op);

// Gives a value that is shaped like a reduction's result its reduced axes back, with size 1, so
// that it broadcasts against the input.
oar_value *oar_restore_reduced_axes(oar_builder *b, const oar_op *op, oar_value *value);

#endif  // OARLOCK_OPS_PRIMITIVE_REDUCTION_H_
