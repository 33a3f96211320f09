// What passes and other families need to know of reductions.
#ifndef OARLOCK_OPS_REDUCTION_H_
#define OARLOCK_OPS_REDUCTION_H_

#include "framework/op_def.h"

// clang-format off
#define OAR_AXES_AND_KEEPDIMS                                                           \
  {OAR_LIST_ATTRIBUTE("axis"), OAR_OPTIONAL, "The axes to reduce. By default, all."},   \
  {OAR_FLAG("keepdims", false), .summary = "Whether they stay, with size 1."}
// clang-format on

// Another reduction of `x`, with the axes and keepdims that are `op`'s first two attributes.
oar_value *oar_reduce_alike(oar_builder *b, const char *type, const oar_op *op, oar_value *x);

// The result of an OAR_KIND_REDUCE op with static shapes, with 1 kept for each reduced axis.
oar_type oar_reduction_kept_type(const oar_op *op);

#endif  // OARLOCK_OPS_REDUCTION_H_
