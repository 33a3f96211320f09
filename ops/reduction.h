// What passes need to know of the reduction primitives.
#ifndef OARLOCK_OPS_REDUCTION_H_
#define OARLOCK_OPS_REDUCTION_H_

#include "framework/op_def.h"

// The result of an OAR_KIND_REDUCE op with static shapes, with 1 kept for each reduced axis.
oar_type oar_reduction_kept_type(const oar_op *op);

#endif  // OARLOCK_OPS_REDUCTION_H_
