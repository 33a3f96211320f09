// Short names for the ops that rules use most, so that a rule reads like its mathematics.
//
// Each function adds ops and returns a value. As with any use of a builder, an argument may be NULL
// after an error, and the result is then NULL too.
#ifndef OARLOCK_FRAMEWORK_IR_EMIT_H_
#define OARLOCK_FRAMEWORK_IR_EMIT_H_

#include "framework/ir/builder.h"
#include "framework/ir/cast.h"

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

// Adds a constant tensor. `data` is copied.
oar_value *oar_constant(oar_builder *b, const oar_type *type, const void *data);

// Adds a constant scalar. If `dtype` is a half type that would round `number`, the result is a weak
// cast (cast.h) of a float32 constant.
oar_value *oar_scalar(oar_builder *b, oar_dtype dtype, double number);
oar_value *oar_int64(oar_builder *b, int64_t number);

// Returns a tensor with the type and shape of `like`, filled with `number`.
oar_value *oar_full_like(oar_builder *b, oar_value *like, double number);

// Returns x * factor.
oar_value *oar_scaled(oar_builder *b, oar_value *x, double factor);

// Returns `x` where the condition holds, and 0 elsewhere.
oar_value *oar_masked(oar_builder *b, oar_value *condition, oar_value *x);

// These give `x` the shape of `like`, and return `x` itself if it has that shape already.
// oar_sum_like() sums over the axes that a broadcast from that shape would have expanded.
oar_value *oar_reshape_like(oar_builder *b, oar_value *x, oar_value *like);
oar_value *oar_broadcast_like(oar_builder *b, oar_value *x, oar_value *like);
oar_value *oar_sum_like(oar_builder *b, oar_value *x, oar_value *like);

// Returns the size of `x` along an axis, as an int64 scalar.
oar_value *oar_size_along(oar_builder *b, oar_value *x, int64_t axis);
oar_value *oar_expand_dims(oar_builder *b, oar_value *x, int64_t axis);

// Reduces one axis to size 1. `type` is "sum", "max" or "min".
oar_value *oar_reduce(oar_builder *b, const char *type, oar_value *x, int64_t axis);

// Returns `x` through a run-time check. Where `ok` is false, the step fails with the message
// "SUBJECT VALUE in row N COMPLAINT".
oar_value *oar_check(oar_builder *b, oar_value *x, oar_value *ok, const char *subject,
                     const char *complaint);

#endif  // OARLOCK_FRAMEWORK_IR_EMIT_H_
