// Numerically stable pieces that variances, norms, softmax and the losses share.
#ifndef OARLOCK_OPS_MATH_STABLE_REDUCTIONS_H_
#define OARLOCK_OPS_MATH_STABLE_REDUCTIONS_H_

#include "framework/ir/builder.h"

// Subtracts from `x` its mean along `axes`, which may be NULL for all axes. The result is exactly 0
// where x is constant along them.
oar_value *oar_subtract_mean(oar_builder *b, oar_value *x, const oar_attribute *axes);

typedef struct {
  oar_value *shifted;   // The logits minus the maximum of their row.
  oar_value *has_mass;  // For each row, whether any logit is above -inf.
} oar_shifted_logits;

// Subtracts each row's maximum, so that no exponential overflows. A row of -inf is left as it is.
oar_shifted_logits oar_shift_logits(oar_builder *b, oar_value *x, int64_t axis);

// Emits sum(exp(x)) - 1 along `axes`, which stay with size 1. The largest element of x must be 0.
// Terms that are too small to change a sum of 1 still count, so log1p of the result is accurate.
oar_value *oar_sum_exp_minus_one(oar_builder *b, oar_value *x, const oar_attribute *axes);

#endif  // OARLOCK_OPS_MATH_STABLE_REDUCTIONS_H_
