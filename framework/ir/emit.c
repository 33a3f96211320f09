// The helpers of emit.h that need attributes or more than one op.
#include "framework/ir/emit.h"

#include <math.h>

oar_value *oar_constant(oar_builder *b, const oar_type *type, const void *data) {
  const oar_feed tensor = {
      .dtype = type->dtype,
      .rank = type->rank,
      .shape = type->shape,
      .data = data,
  };
  return OAR_EMIT(b, "constant", OAR_ATTRIBUTES(OAR_TENSOR("value", &tensor)));
}

oar_value *oar_scalar(oar_builder *b, oar_dtype dtype, double number) {
  if (!oar_dtype_holds(dtype, number)) {
    return oar_fail(b, "the number %s does not fit the other operand's type, %s",
                    oar_number(number).text, oar_dtype_name(dtype));
  }
  max_align_t element;
  oar_store_float(dtype, &element, 0, number);
  bool was_rounded = !isnan(number) && oar_load_float(dtype, &element, 0) != number;
  if (oar_is_half(dtype) && was_rounded) {
    return OAR_EMIT(
        b, "cast", OAR_INPUTS(oar_scalar(b, OAR_FLOAT32, number)),
        OAR_ATTRIBUTES(OAR_STRING("dtype", oar_dtype_name(dtype)), OAR_FLAG("weak", true)));
  }
  return oar_constant(b, &(oar_type){.dtype = dtype}, &element);
}

oar_value *oar_int64(oar_builder *b, int64_t number) {
  return oar_constant(b, &(oar_type){.dtype = OAR_INT64}, &number);
}

// Adds a scalar with the element type of `like`.
static oar_value *literal(oar_builder *b, const oar_value *like, double number) {
  return like ? oar_scalar(b, like->type.dtype, number) : NULL;
}

oar_value *oar_full_like(oar_builder *b, oar_value *like, double number) {
  return oar_broadcast_like(b, literal(b, like, number), like);
}

oar_value *oar_scaled(oar_builder *b, oar_value *x, double factor) {
  return oar_mul(b, x, literal(b, x, factor));
}

oar_value *oar_masked(oar_builder *b, oar_value *condition, oar_value *x) {
  return oar_where(b, condition, x, literal(b, x, 0));
}

// Applies an op that takes a target shape: as an attribute if the shape is static, else as an
// input.
static oar_value *shaped_like(oar_builder *b, const char *type, oar_value *x, oar_value *like) {
  if (!x || !like) return NULL;
  if (oar_same_shape(&x->type, &like->type)) return x;
  if (!oar_type_is_static(&like->type)) {
    return OAR_EMIT(b, type, OAR_INPUTS(x, oar_shape_of(b, like)));
  }
  return OAR_EMIT(b, type, OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INTS("shape", like->type.shape, (size_t)like->type.rank)));
}

oar_value *oar_reshape_like(oar_builder *b, oar_value *x, oar_value *like) {
  return shaped_like(b, "reshape", x, like);
}

oar_value *oar_broadcast_like(oar_builder *b, oar_value *x, oar_value *like) {
  return shaped_like(b, "broadcast_to", x, like);
}

oar_value *oar_sum_like(oar_builder *b, oar_value *x, oar_value *like) {
  return shaped_like(b, "sum_to", x, like);
}

oar_value *oar_size_along(oar_builder *b, oar_value *x, int64_t axis) {
  return OAR_EMIT(b, "size", OAR_INPUTS(x), OAR_ATTRIBUTES(OAR_INT("axis", axis)));
}

oar_value *oar_expand_dims(oar_builder *b, oar_value *x, int64_t axis) {
  return OAR_EMIT(b, "expand_dims", OAR_INPUTS(x), OAR_ATTRIBUTES(OAR_INT("axis", axis)));
}

oar_value *oar_reduce(oar_builder *b, const char *type, oar_value *x, int64_t axis) {
  return OAR_EMIT(b, type, OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INT("axis", axis), OAR_FLAG("keepdims", true)));
}

oar_value *oar_check(oar_builder *b, oar_value *x, oar_value *ok, const char *subject,
                     const char *complaint) {
  return OAR_EMIT(
      b, "check", OAR_INPUTS(x, ok),
      OAR_ATTRIBUTES(OAR_STRING("subject", subject), OAR_STRING("complaint", complaint)));
}
