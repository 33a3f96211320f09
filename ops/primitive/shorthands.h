// Small formulas that the rules of several families share.
#ifndef OARLOCK_OPS_PRIMITIVE_SHORTHANDS_H_
#define OARLOCK_OPS_PRIMITIVE_SHORTHANDS_H_

#include "framework/ir/builder.h"

// `x` in the element type of `like`. NULL stays NULL.
oar_value *oar_cast_like(oar_builder *b, oar_value *x, const oar_value *like);

// An attribute that keeps integers, as a scalar in the element type of `like`.
oar_value *oar_attribute_scalar(oar_builder *b, const oar_value *like, const oar_attribute *number);
static inline bool oar_is_zero_attribute(const oar_attribute *number) {
  return number->type == OAR_ATTRIBUTE_FLOAT && number->f == 0;
}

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

void oar_identity_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads);

static inline oar_value *oar_permute(oar_builder *b, oar_value *x, const int64_t *axes, int rank) {
  return OAR_EMIT(b, "transpose", OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INTS("axes", axes, (size_t)rank)));
}

static inline oar_value *oar_floor_divide(oar_builder *b, oar_value *x, oar_value *y) {
  return OAR_EMIT(b, "floor_divide", OAR_INPUTS(x, y));
}

static inline oar_value *oar_minimum(oar_builder *b, oar_value *x, oar_value *y) {
  return OAR_EMIT(b, "minimum", OAR_INPUTS(x, y));
}

// `x` in the shape that is made of these int64 scalars.
static inline oar_value *oar_reshape_from(oar_builder *b, oar_value *x, oar_value *const *sizes,
                                          int rank) {
  return OAR_EMIT(b, "reshape", OAR_INPUTS(x, oar_shape_from(b, sizes, rank)));
}

// A vector with `count` axes of size 1 after it, so that it broadcasts along an earlier axis.
oar_value *oar_with_trailing_axes(oar_builder *b, oar_value *vector, int count);

oar_value *oar_swap_axes(oar_builder *b, oar_value *x, int axis);

oar_value *oar_concat_pair(oar_builder *b, oar_value *first, oar_value *second, int axis);

oar_value *oar_slice_between(oar_builder *b, oar_value *x, int64_t axis, oar_value *start,
                             oar_value *end);

#endif  // OARLOCK_OPS_PRIMITIVE_SHORTHANDS_H_
