// The corrected two-pass mean, and the max-shifted sum of exponentials.
#include "ops/math/stable_reductions.h"

#include <math.h>

#include "framework/ir/emit.h"
#include "ops/primitive/shorthands.h"

// Emits a reduction with keepdims.
static oar_value *reduce_along(oar_builder *b, const char *type, oar_value *x,
                               const oar_attribute *axes) {
  oar_attribute attributes[2] = {OAR_FLAG("keepdims", true)};
  if (axes) attributes[1] = *axes;
  return OAR_EMIT(b, type, OAR_INPUTS(x), .attributes = attributes,
                  .attribute_count = axes ? 2 : 1);
}

// The corrected two-pass algorithm. The first mean has a rounding error, which matters if the
// spread is small. The residuals are small numbers, so subtracting their own mean removes that
// error.
oar_value *oar_subtract_mean(oar_builder *b, oar_value *x, const oar_attribute *axes) {
  oar_value *count =
      OAR_EMIT(b, "size", OAR_INPUTS(x), .attributes = axes, .attribute_count = axes ? 1 : 0);
  oar_value *inverse_count = OAR_EMIT(b, "reciprocal", OAR_INPUTS(oar_cast_like(b, count, x)));
  // Each term is scaled before it is added, since the plain sum could overflow.
  oar_value *rough_mean = reduce_along(b, "sum", oar_mul(b, x, inverse_count), axes);
  oar_value *residual = oar_sub(b, x, oar_stop_gradient(b, rough_mean));
  return oar_sub(b, residual, reduce_along(b, "mean", residual, axes));
}

oar_shifted_logits oar_shift_logits(oar_builder *b, oar_value *x, int64_t axis) {
  oar_value *largest = oar_stop_gradient(b, oar_reduce(b, "max", x, axis));
  oar_value *has_mass = oar_not_equal(b, largest, oar_scalar_like(b, x, -INFINITY));
  return (oar_shifted_logits){.shifted = oar_sub(b, x, oar_masked(b, has_mass, largest)),
                              .has_mass = has_mass};
}

oar_value *oar_sum_exp_minus_one(oar_builder *b, oar_value *x, const oar_attribute *axes) {
  oar_value *zero = oar_scalar_like(b, x, 0), *terms = oar_exp(b, x);
  oar_value *is_largest = oar_equal(b, x, zero);
  oar_value *ones = reduce_along(b, "sum", oar_where(b, is_largest, terms, zero), axes);
  oar_value *others = reduce_along(b, "sum", oar_where(b, is_largest, zero, terms), axes);
  return oar_add(b, oar_add_scalar(b, ones, -1), others);
}
