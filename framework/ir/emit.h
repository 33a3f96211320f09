// Short names for the ops that rules use most, so that a rule reads like its mathematics.
#ifndef OARLOCK_FRAMEWORK_IR_EMIT_H_
#define OARLOCK_FRAMEWORK_IR_EMIT_H_

#include "framework/ir/builder.h"

#define OAR_UNARY(name, type)                                   \
  static inline oar_value *name(oar_builder *b, oar_value *x) { \
    return OAR_EMIT(b, type, OAR_INPUTS(x));                    \
  }
#define OAR_BINARY(name, type)                                                \
  static inline oar_value *name(oar_builder *b, oar_value *x, oar_value *y) { \
    return OAR_EMIT(b, type, OAR_INPUTS(x, y));                               \
  }

OAR_UNARY(oar_neg, "negative")
OAR_UNARY(oar_exp, "exp")
OAR_UNARY(oar_log, "log")
OAR_UNARY(oar_sqrt, "sqrt")
OAR_UNARY(oar_not, "logical_not")
OAR_UNARY(oar_identity, "identity")
OAR_UNARY(oar_stop_gradient, "stop_gradient")
OAR_UNARY(oar_shape_of, "shape")
OAR_BINARY(oar_add, "add")
OAR_BINARY(oar_sub, "subtract")
OAR_BINARY(oar_mul, "multiply")
OAR_BINARY(oar_div, "divide")
OAR_BINARY(oar_pow, "power")
OAR_BINARY(oar_maximum, "maximum")
OAR_BINARY(oar_equal, "equal")
OAR_BINARY(oar_not_equal, "not_equal")
OAR_BINARY(oar_greater, "greater")
OAR_BINARY(oar_greater_equal, "greater_equal")
OAR_BINARY(oar_and, "logical_and")
OAR_BINARY(oar_or, "logical_or")
OAR_BINARY(oar_matmul, "matmul")
OAR_BINARY(oar_update, "update")

#undef OAR_UNARY
#undef OAR_BINARY

static inline oar_value *oar_where(oar_builder *b, oar_value *condition, oar_value *x,
                                   oar_value *y) {
  return OAR_EMIT(b, "where", OAR_INPUTS(condition, x, y));
}

// `data` is copied.
oar_value *oar_constant(oar_builder *b, const oar_type *type, const void *data);
// For a half type that would round `number`, this is a weak cast of a float32 constant.
oar_value *oar_scalar(oar_builder *b, oar_dtype dtype, double number);
oar_value *oar_int64(oar_builder *b, int64_t number);
oar_value *oar_full_like(oar_builder *b, oar_value *like, double number);

oar_value *oar_scaled(oar_builder *b, oar_value *x, double factor);
// `x` where the condition holds, and 0 elsewhere.
oar_value *oar_masked(oar_builder *b, oar_value *condition, oar_value *x);

// These return `x` itself if it is as asked already.
oar_value *oar_cast(oar_builder *b, oar_value *x, oar_dtype dtype);
oar_value *oar_reshape_like(oar_builder *b, oar_value *x, oar_value *like);
oar_value *oar_broadcast_like(oar_builder *b, oar_value *x, oar_value *like);
oar_value *oar_sum_like(oar_builder *b, oar_value *x, oar_value *like);  // Undoes a broadcast.

// Whether `x` is a literal in a half type, which arithmetic reads unrounded. See widening.h.
bool oar_is_weak_cast(const oar_value *x);
// `x`, as float32 if it has a half type. NULL stays NULL.
oar_value *oar_widened(oar_builder *b, oar_value *x);

oar_value *oar_size_along(oar_builder *b, oar_value *x, int64_t axis);
oar_value *oar_expand_dims(oar_builder *b, oar_value *x, int64_t axis);
// "sum", "max" or "min" along one axis, which is kept.
oar_value *oar_reduce(oar_builder *b, const char *type, oar_value *x, int64_t axis);

// Fails the step where `ok` is false, saying "SUBJECT VALUE in row N COMPLAINT". Returns `x`.
oar_value *oar_check(oar_builder *b, oar_value *x, oar_value *ok, const char *subject,
                     const char *complaint);

#endif  // OARLOCK_FRAMEWORK_IR_EMIT_H_
