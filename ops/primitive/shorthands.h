// Short names for the ops, and the small groups of ops, that VJPs and decompositions often emit.
// They add to those in framework/ir/emit.h. Each returns NULL once the builder has failed.
#ifndef OARLOCK_OPS_PRIMITIVE_SHORTHANDS_H_
#define OARLOCK_OPS_PRIMITIVE_SHORTHANDS_H_

#include "framework/ir/builder.h"

// Casts `x` to the element type of `like`. NULL stays NULL.
oar_value *oar_cast_like(oar_builder *b, oar_value *x, const oar_value *like);

// Emits a float attribute that is declared with `keeps_integers` as a scalar, in the element type
// of `like`.
oar_value *oar_attribute_scalar(oar_builder *b, const oar_value *like, const oar_attribute *number);
// Whether such an attribute is 0.
static inline bool oar_is_zero_attribute(const oar_attribute *number) {
  return number->type == OAR_ATTRIBUTE_FLOAT && number->f == 0;
}

// These emit x + number, 1 - x and x > 0.
oar_value *oar_add_scalar(oar_builder *b, oar_value *x, double number);
oar_value *oar_one_minus(oar_builder *b, oar_value *x);
oar_value *oar_is_positive(oar_builder *b, oar_value *x);

static inline oar_value *oar_abs(oar_builder *b, oar_value *x) {
  return OAR_EMIT(b, "abs", OAR_INPUTS(x));
}
static inline oar_value *oar_sigmoid(oar_builder *b, oar_value *x) {
  return OAR_EMIT(b, "sigmoid", OAR_INPUTS(x));
}

// Emits x[start:end] on one axis.
oar_value *oar_slice_range(oar_builder *b, oar_value *x, int64_t axis, int64_t start, int64_t end);
// Emits 0, 1, ..., count - 1 for an int64 scalar `count`. The result is int32, whose comparisons
// vectorise well.
oar_value *oar_iota(oar_builder *b, oar_value *count);
// Joins int64 scalars into a shape.
oar_value *oar_shape_from(oar_builder *b, oar_value *const *sizes, int rank);

// Returns `indices` as int64, and makes the step fail if one lies outside [0, limit). If the bool
// mask `counted` is not NULL, only the indices where it is true are checked. The message calls an
// index `subject`.
oar_value *oar_checked_indices(oar_builder *b, oar_value *indices, oar_value *counted,
                               oar_value *limit, const char *subject);

// The VJP of an op that passes its output's gradient to each input unchanged. The backward pass
// sums it over any broadcast axes.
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

// Reshapes `x` to the sizes that these int64 scalars give.
static inline oar_value *oar_reshape_from(oar_builder *b, oar_value *x, oar_value *const *sizes,
                                          int rank) {
  return OAR_EMIT(b, "reshape", OAR_INPUTS(x, oar_shape_from(b, sizes, rank)));
}

// Appends `count` axes of size 1 to a vector, so that it broadcasts along an earlier axis.
oar_value *oar_with_trailing_axes(oar_builder *b, oar_value *vector, int count);

// Exchanges a negative `axis` with the one after it. Axis -2 transposes a batch of matrices.
oar_value *oar_swap_axes(oar_builder *b, oar_value *x, int axis);

// Moves one axis of `x` to another place, and keeps the order of the others.
oar_value *oar_move_axis(oar_builder *b, oar_value *x, int from, int to);

oar_value *oar_concat_pair(oar_builder *b, oar_value *first, oar_value *second, int axis);

// Emits x[start:end] on one axis, where the bounds are int64 scalars and may be dynamic sizes.
oar_value *oar_slice_between(oar_builder *b, oar_value *x, int64_t axis, oar_value *start,
                             oar_value *end);

#endif  // OARLOCK_OPS_PRIMITIVE_SHORTHANDS_H_
