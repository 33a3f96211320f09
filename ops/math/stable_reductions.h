// Numerically stable pieces that variances, norms, softmax and the losses share.
#ifndef OARLOCK_OPS_MATH_STABLE_REDUCTIONS_H_
#define OARLOCK_OPS_MATH_STABLE_REDUCTIONS_H_

#include "framework/ir/builder.h"

// x less its mean along `axes`, which may be NULL for all. It is exactly 0 where x is constant.
oar_value *oar_subtract_mean(oar_builder *b, oar_value *x, const oar_attribute *axes);

// Scores less their row's largest, so that no exponential overflows. A row of -inf has no mass, and
// is left as it is.
typedef struct {
  oar_value *shifted, *has_mass;
} oar_shifted_logits;

oar_shifted_logits oar_shift_logits(oar_builder *b, oar_value *x, int64_t axis);

// sum(exp(x)) - 1 along `axes`, which are kept, for an x whose largest element is 0. Terms that
// are too small to change 1 still count.
oar_value *oar_sum_exp_minus_one(oar_builder *b, oar_value *x, const oar_attribute *axes);

#endif  // OARLOCK_OPS_MATH_STABLE_REDUCTIONS_H_
