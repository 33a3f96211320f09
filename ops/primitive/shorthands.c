// Emits the small groups of ops that several VJPs and decompositions share.
#include "ops/primitive/shorthands.h"

#include "framework/ir/emit.h"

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
  // For bools, valid >= counted means "valid wherever counted".
  if (counted) valid = oar_greater_equal(b, valid, counted);
  return OAR_EMIT(b, "check", OAR_INPUTS(indices, valid, limit),
                  OAR_ATTRIBUTES(OAR_STRING("subject", subject),
                                 OAR_STRING("complaint", "is outside [0, {limit})")));
}

void oar_identity_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  (void)b;
  for (size_t i = 0; i < args->input_count; i++) input_grads[i] = args->output_grads[0];
}

oar_value *oar_with_trailing_axes(oar_builder *b, oar_value *vector, int count) {
  static const int64_t axes[OAR_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
  if (!count || !vector) return vector;
  return OAR_EMIT(b, "expand_dims", OAR_INPUTS(vector),
                  OAR_ATTRIBUTES(OAR_INTS("axis", axes + vector->type.rank, (size_t)count)));
}

oar_value *oar_swap_axes(oar_builder *b, oar_value *x, int axis) {
  if (!x) return NULL;
  int64_t axes[OAR_MAX_RANK];
  int first = x->type.rank + axis;
  for (int i = 0; i < x->type.rank; i++) {
    axes[i] = i;
    if (i == first) axes[i] = first + 1;
    if (i == first + 1) axes[i] = first;
  }
  return oar_permute(b, x, axes, x->type.rank);
}

oar_value *oar_move_axis(oar_builder *b, oar_value *x, int from, int to) {
  if (!x || from == to) return x;
  int64_t order[OAR_MAX_RANK];
  for (int axis = 0, next = 0; axis < x->type.rank; axis++) {
    if (next == from) next++;
    order[axis] = axis == to ? from : next++;
  }
  return oar_permute(b, x, order, x->type.rank);
}

oar_value *oar_concat_pair(oar_builder *b, oar_value *first, oar_value *second, int axis) {
  return OAR_EMIT(b, "concat", OAR_INPUTS(first, second), OAR_ATTRIBUTES(OAR_INT("axis", axis)));
}

oar_value *oar_slice_between(oar_builder *b, oar_value *x, int64_t axis, oar_value *start,
                             oar_value *end) {
  return OAR_EMIT(b, "slice", OAR_INPUTS(x, start, end), OAR_ATTRIBUTES(OAR_INT("axes", axis)));
}
