// Small formulas that the rules of several families share.
#ifndef OARLOCK_OPS_PRIMITIVE_SHORTHANDS_H_
#define OARLOCK_OPS_PRIMITIVE_SHORTHANDS_H_

#include "ops/primitive/shape_inference.h"

// `x` in the element type of `like`. NULL stays NULL.
oar_value *oar_cast_like(oar_builder *b, oar_value *x, const oar_value *like);

// An attribute that keeps integers, as a scalar in the element type of `like`.
oar_value *oar_attribute_scalar(oar_builder *b, const oar_value *like, const oar_attribute *number);
static inline bool oar_is_zero_attribute(const oar_attribute *number) {
  return number->type == OAR_ATTRIBUTE_FLOAT && number->f == 0;
}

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

oar_value *oar_add_scalar(oar_builder *b, oar_value *x, double number);
oar_value *oar_one_minus(oar_builder *b, oar_value *x);
oar_value *oar_is_positive(oar_builder *b, oar_value *x);

static inline oar_value *oar_abs(oar_builder *b, oar_value *x) {
  return OAR_EMIT(b, "abs", OAR_INPUTS(x));
}
static inline oar_value *oar_sigmoid(oar_builder *b, oar_value *x) {
  return OAR_EMIT(b, "sigmoid", OAR_INPUTS(x));
}

// x[start:end] on one axis.
oar_value *oar_slice_range(oar_builder *b, oar_value *x, int64_t axis, int64_t start, int64_t end);
// 0, 1, ... up to an int64 scalar, as int32, whose comparisons vectorise well.
oar_value *oar_iota(oar_builder *b, oar_value *count);
// The shape that is made of these int64 scalars.
oar_value *oar_shape_from(oar_builder *b, oar_value *const *sizes, int rank);

// `indices` as int64. The step fails if one is outside [0, limit) where `counted`, which may be
// NULL, holds. `subject` says in the message what an index is.
oar_value *oar_checked_indices(oar_builder *b, oar_value *indices, oar_value *counted,
                               oar_value *limit, const char *subject);

#endif  // OARLOCK_OPS_PRIMITIVE_SHORTHANDS_H_
