#include "ops/primitive/shorthands.h"

#include <math.h>

oar_value *oar_cast_like(oar_builder *b, oar_value *x, const oar_value *like) {
  return x && like ? oar_cast(b, x, like->type.dtype) : NULL;
}

oar_value *oar_attribute_scalar(oar_builder *b, const oar_value *like,
                                const oar_attribute *number) {
  if (!like) return NULL;
  if (number->type == OAR_ATTRIBUTE_FLOAT) return oar_scalar(b, like->type.dtype, number->f);
  if (like->type.dtype == OAR_INT64) return oar_int64(b, number->i);
  return oar_scalar(b, like->type.dtype, (double)number->i);
}

// A reduction that keeps its axes.
static oar_value *reduce_along(oar_builder *b, const char *type, oar_value *x,
                               const oar_attribute *axes) {
  oar_attribute attributes[2] = {OAR_FLAG("keepdims", true)};
  if (axes) attributes[1] = *axes;
  return OAR_EMIT(b, type, OAR_INPUTS(x), .attributes = attributes,
                  .attribute_count = axes ? 2 : 1);
}

// The corrected two-pass algorithm. A first mean is off by its rounding errors, which are large
// beside a small spread. What it leaves is small, and so the mean of that removes them.
oar_value *oar_subtract_mean(oar_builder *b, oar_value *x, const oar_attribute *axes) {
  oar_value *count =
      OAR_EMIT(b, "size", OAR_INPUTS(x), .attributes = axes, .attribute_count = axes != NULL);
  oar_value *share = OAR_EMIT(b, "reciprocal", OAR_INPUTS(oar_cast_like(b, count, x)));
  // The sum of the elements themselves could overflow.
  oar_value *rough_mean = reduce_along(b, "sum", oar_mul(b, x, share), axes);
  oar_value *rest = oar_sub(b, x, oar_stop_gradient(b, rough_mean));
  return oar_sub(b, rest, reduce_along(b, "mean", rest, axes));
}

oar_shifted_logits oar_shift_logits(oar_builder *b, oar_value *x, int64_t axis) {
  oar_value *largest = oar_stop_gradient(b, oar_reduce(b, "max", x, axis));
  oar_value *has_mass = oar_not_equal(b, largest, oar_scalar_like(b, x, -INFINITY));
  return (oar_shifted_logits){oar_sub(b, x, oar_masked(b, has_mass, largest)), has_mass};
}

oar_value *oar_sum_exp_minus_one(oar_builder *b, oar_value *x, const oar_attribute *axes) {
  oar_value *zero = oar_scalar_like(b, x, 0), *terms = oar_exp(b, x);
  oar_value *is_largest = oar_equal(b, x, zero);
  oar_value *ones = reduce_along(b, "sum", oar_where(b, is_largest, terms, zero), axes);
  oar_value *others = reduce_along(b, "sum", oar_where(b, is_largest, zero, terms), axes);
  return oar_add(b, oar_add_scalar(b, ones, -1), others);
}

oar_value *oar_add_scalar(oar_builder *b, oar_value *x, double number) {
  return oar_add(b, x, oar_scalar_like(b, x, number));
}

oar_value *oar_one_minus(oar_builder *b, oar_value *x) {
  return oar_sub(b, oar_scalar_like(b, x, 1), x);
}

oar_value *oar_is_positive(oar_builder *b, oar_value *x) {
  return oar_greater(b, x, oar_scalar_like(b, x, 0));
}

oar_value *oar_slice_range(oar_builder *b, oar_value *x, int64_t axis, int64_t start, int64_t end) {
  return OAR_EMIT(
      b, "slice", OAR_INPUTS(x),
      OAR_ATTRIBUTES(OAR_INT("starts", start), OAR_INT("ends", end), OAR_INT("axes", axis)));
}

oar_value *oar_iota(oar_builder *b, oar_value *count) {
  return oar_cast(b, OAR_EMIT(b, "arange", OAR_INPUTS(count)), OAR_INT32);
}

oar_value *oar_shape_from(oar_builder *b, oar_value *const *sizes, int rank) {
  oar_value *parts[OAR_MAX_RANK];
  for (int axis = 0; axis < rank; axis++) parts[axis] = oar_expand_dims(b, sizes[axis], 0);
  return OAR_EMIT(b, "concat", .inputs = parts, .input_count = (size_t)rank);
}

oar_value *oar_checked_indices(oar_builder *b, oar_value *indices, oar_value *counted,
                               oar_value *limit, const char *subject) {
  indices = oar_cast(b, indices, OAR_INT64);
  oar_value *from_zero = oar_greater_equal(b, indices, oar_int64(b, 0));
  oar_value *valid = oar_and(b, from_zero, oar_greater(b, limit, indices));
  if (counted) valid = oar_greater_equal(b, valid, counted);
  return OAR_EMIT(b, "check", OAR_INPUTS(indices, valid, limit),
                  OAR_ATTRIBUTES(OAR_STRING("subject", subject),
                                 OAR_STRING("complaint", "is outside [0, {limit})")));
}
