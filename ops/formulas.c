#include "ops/formulas.h"

oar_value *oar_widened(oar_builder *b, oar_value *x) {
  return x && oar_is_half(x->type.dtype) ? oar_cast(b, x, OAR_FLOAT32) : x;
}

oar_value *oar_cast_like(oar_builder *b, oar_value *x, const oar_value *like) {
  return x && like ? oar_cast(b, x, like->type.dtype) : NULL;
}

oar_value *oar_plus(oar_builder *b, oar_value *x, double number) {
  return oar_add(b, x, oar_scalar_like(b, x, number));
}

oar_value *oar_one_minus(oar_builder *b, oar_value *x) {
  return oar_sub(b, oar_scalar_like(b, x, 1), x);
}

oar_value *oar_is_positive(oar_builder *b, oar_value *x) {
  return oar_greater(b, x, oar_scalar_like(b, x, 0));
}

oar_value *oar_range_of(oar_builder *b, oar_value *x, int64_t axis, int64_t start, int64_t end) {
  return OAR_EMIT(
      b, "slice", OAR_INPUTS(x),
      OAR_ATTRIBUTES(OAR_INT("starts", start), OAR_INT("ends", end), OAR_INT("axes", axis)));
}

oar_value *oar_positions(oar_builder *b, oar_value *count) {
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
