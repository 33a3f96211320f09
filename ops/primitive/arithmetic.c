// The primitives of elementwise arithmetic, and the mathematical functions. scalar_maps.h has the
// formula of each.
#include <math.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/map.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"

static void negative_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  input_grads[0] = oar_neg(b, args->output_grads[0]);
}

static const oar_op_def negative_op = {
    OAR_MAP_OP(negative), .sharding.linearity = OAR_LINEAR,
    .summary = "-x.",     .inputs = {{"x", OAR_NUMERIC}},
    .vjp = negative_vjp,
};

static void abs_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *sign = OAR_EMIT(b, "sign", OAR_INPUTS(args->inputs[0]));
  input_grads[0] = oar_mul(b, args->output_grads[0], sign);
}

static const oar_op_def abs_op = {
    OAR_MAP_OP(abs),
    .summary = "The absolute value of each element.",
    .inputs = {{"x", OAR_NUMERIC}},
    .vjp = abs_vjp,
};

static const oar_op_def sign_op = {
    OAR_MAP_OP(sign),
    .summary = "The sign of each element: -1, 0 or 1. NaN stays NaN.",
    .inputs = {{"x", OAR_NUMERIC}},
    .no_gradient = "it is piecewise constant",
};

static const oar_op_def floor_op = {
    OAR_MAP_OP(floor),
    .summary = "Each element rounded down.",
    .inputs = {{"x", OAR_FLOATING}},
    .no_gradient = "it is piecewise constant",
};

// d sqrt(x) = 1 / (2 sqrt(x))
static void sqrt_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  input_grads[0] = oar_div(b, args->output_grads[0], oar_scaled(b, args->outputs[0], 2));
}

static const oar_op_def sqrt_op = {
    OAR_MAP_OP(sqrt),
    .summary = "The square root of each element.",
    .inputs = {{"x", OAR_FLOATING}},
    .vjp = sqrt_vjp,
};

static void exp_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  input_grads[0] = oar_mul(b, args->output_grads[0], args->outputs[0]);
}

static const oar_op_def exp_op = {
    OAR_MAP_OP(exp),
    .summary = "e to the power of each element.",
    .inputs = {{"x", OAR_FLOATING}},
    .vjp = exp_vjp,
};

static void log_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  input_grads[0] = oar_div(b, args->output_grads[0], args->inputs[0]);
}

static const oar_op_def log_op = {
    OAR_MAP_OP(log),
    .summary = "The natural logarithm of each element.",
    .inputs = {{"x", OAR_FLOATING}},
    .vjp = log_vjp,
};

// d tanh(x) = 1 - tanh(x)^2
static void tanh_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *y = args->outputs[0];
  oar_value *one = oar_scalar_like(b, y, 1);
  input_grads[0] = oar_mul(b, args->output_grads[0], oar_sub(b, one, oar_mul(b, y, y)));
}

static const oar_op_def tanh_op = {
    OAR_MAP_OP(tanh),
    .summary = "The hyperbolic tangent of each element.",
    .inputs = {{"x", OAR_FLOATING}},
    .vjp = tanh_vjp,
};

// d erf(x) = 2 / sqrt(pi) exp(-x^2)
static void erf_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *x = args->inputs[0];
  oar_value *gaussian = oar_exp(b, oar_neg(b, oar_mul(b, x, x)));
  input_grads[0] = oar_mul(b, args->output_grads[0], oar_scaled(b, gaussian, M_2_SQRTPI));
}

static const oar_op_def erf_op = {
    OAR_MAP_OP(erf),
    .summary = "The error function of each element.",
    .inputs = {{"x", OAR_FLOATING}},
    .vjp = erf_vjp,
};

static void sin_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *derivative = OAR_EMIT(b, "cos", OAR_INPUTS(args->inputs[0]));
  input_grads[0] = oar_mul(b, args->output_grads[0], derivative);
}

static const oar_op_def sin_op = {
    OAR_MAP_OP(sin),
    .summary = "The sine of each element, in radians.",
    .inputs = {{"x", OAR_FLOATING}},
    .vjp = sin_vjp,
};

static void cos_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *derivative = oar_neg(b, OAR_EMIT(b, "sin", OAR_INPUTS(args->inputs[0])));
  input_grads[0] = oar_mul(b, args->output_grads[0], derivative);
}

static const oar_op_def cos_op = {
    OAR_MAP_OP(cos),
    .summary = "The cosine of each element, in radians.",
    .inputs = {{"x", OAR_FLOATING}},
    .vjp = cos_vjp,
};

static const oar_op_def add_op = {
    OAR_MAP_OP(add),         .sharding.linearity = OAR_LINEAR,
    .summary = "x + y.",     .inputs = {{"x", OAR_NUMERIC}, {"y", OAR_NUMERIC}},
    .vjp = oar_identity_vjp,
};

static void subtract_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  input_grads[0] = args->output_grads[0];
  if (!args->stop_gradients[1]) input_grads[1] = oar_neg(b, args->output_grads[0]);
}

static const oar_op_def subtract_op = {
    OAR_MAP_OP(subtract), .sharding.linearity = OAR_LINEAR,
    .summary = "x - y.",  .inputs = {{"x", OAR_NUMERIC}, {"y", OAR_NUMERIC}},
    .vjp = subtract_vjp,
};

static void multiply_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  for (int i = 0; i < 2; i++) {
    if (args->stop_gradients[i]) continue;
    input_grads[i] = oar_mul(b, args->output_grads[0], args->inputs[1 - i]);
  }
}

static const oar_op_def multiply_op = {
    OAR_MAP_OP(multiply), .sharding.linearity = OAR_BILINEAR,
    .summary = "x * y.",  .inputs = {{"x", OAR_NUMERIC}, {"y", OAR_NUMERIC}},
    .vjp = multiply_vjp,
};

// d (x / y) = dx / y - (x / y) dy / y
static void divide_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  input_grads[0] = oar_div(b, args->output_grads[0], args->inputs[1]);
  if (args->stop_gradients[1]) return;
  input_grads[1] = oar_neg(b, oar_mul(b, input_grads[0], args->outputs[0]));
}

static const oar_op_def divide_op = {
    OAR_MAP_OP(divide),
    .summary = "x / y.",
    .inputs = {{"x", OAR_FLOATING}, {"y", OAR_FLOATING}},
    .vjp = divide_vjp,
};

// d x^y = y x^(y-1) dx + x^y log(x) dy. Where x or y is 0, a term of 0 * infinity is taken as 0.
static void power_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *x = args->inputs[0];
  oar_value *y = args->inputs[1];
  oar_value *zero = oar_scalar_like(b, x, 0);
  oar_value *one = oar_scalar_like(b, x, 1);
  if (!args->stop_gradients[0]) {
    oar_value *varies = oar_not_equal(b, y, zero);
    oar_value *lower = oar_pow(b, x, oar_masked(b, varies, oar_sub(b, y, one)));
    input_grads[0] = oar_mul(b, args->output_grads[0], oar_mul(b, y, lower));
  }
  if (!args->stop_gradients[1]) {
    oar_value *logarithm = oar_log(b, oar_where(b, oar_equal(b, x, zero), one, x));
    input_grads[1] = oar_mul(b, args->output_grads[0], oar_mul(b, args->outputs[0], logarithm));
  }
}

static const oar_op_def power_op = {
    OAR_MAP_OP(power),
    .summary = "x to the power of y.",
    .inputs = {{"x", OAR_FLOATING}, {"y", OAR_FLOATING}},
    .vjp = power_vjp,
};

// The gradient goes to the input that was chosen. If the two tie, each gets half.
static void extremum_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *g = args->output_grads[0];
  oar_value *tie = oar_equal(b, args->inputs[0], args->inputs[1]);
  oar_value *per_input = oar_where(b, tie, oar_scaled(b, g, 0.5), g);
  for (int i = 0; i < 2; i++) {
    if (args->stop_gradients[i]) continue;
    input_grads[i] = oar_masked(b, oar_equal(b, args->inputs[i], args->outputs[0]), per_input);
  }
}

static const oar_op_def maximum_op = {
    OAR_MAP_OP(maximum),
    .summary = "The larger of x and y, or NaN if either is.",
    .inputs = {{"x", OAR_ANY}, {"y", OAR_ANY}},
    .vjp = extremum_vjp,
};

static const oar_op_def minimum_op = {
    OAR_MAP_OP(minimum),
    .summary = "The smaller of x and y, or NaN if either is.",
    .inputs = {{"x", OAR_ANY}, {"y", OAR_ANY}},
    .vjp = extremum_vjp,
};

static const oar_op_def floor_divide_op = {
    OAR_MAP_OP(floor_divide),
    .summary = "x / y for integers, rounded down. Dividing by 0 gives 0.",
    .inputs = {{"x", OAR_INTEGER}, {"y", OAR_INTEGER}},
    .no_gradient = "it takes integers",
};

static const oar_op_def remainder_op = {
    OAR_MAP_OP(remainder),
    .summary = "The remainder of floor_divide, which has the sign of y.",
    .inputs = {{"x", OAR_INTEGER}, {"y", OAR_INTEGER}},
    .no_gradient = "it takes integers",
};

static const oar_op_def shift_right_logical_op = {
    OAR_MAP_OP(shift_right_logical),
    .summary = "x shifted right by y bits, with zeros shifted in.",
    .inputs = {{"x", OAR_INTEGER}, {"y", OAR_INTEGER}},
    .no_gradient = "it takes integers",
};

static void log1p_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  input_grads[0] = oar_div(b, args->output_grads[0], oar_add_scalar(b, args->inputs[0], 1));
}

static const oar_op_def log1p_op = {
    OAR_MAP_OP(log1p),
    .summary = "log(1 + x), which stays accurate near 0.",
    .inputs = {{"x", OAR_FLOATING}},
    .vjp = log1p_vjp,
};

static void expm1_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  input_grads[0] = oar_mul(b, args->output_grads[0], oar_exp(b, args->inputs[0]));
}

static const oar_op_def expm1_op = {
    OAR_MAP_OP(expm1),
    .summary = "exp(x) - 1, which stays accurate near 0.",
    .inputs = {{"x", OAR_FLOATING}},
    .vjp = expm1_vjp,
};

// The result is x - q y, where q is x / y rounded toward zero.
static void fmod_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *g = args->output_grads[0];
  input_grads[0] = g;
  if (args->stop_gradients[1]) return;
  oar_value *ratio = oar_div(b, args->inputs[0], args->inputs[1]);
  oar_value *quotient = oar_mul(b, OAR_EMIT(b, "sign", OAR_INPUTS(ratio)),
                                OAR_EMIT(b, "floor", OAR_INPUTS(oar_abs(b, ratio))));
  input_grads[1] = oar_neg(b, oar_mul(b, g, quotient));
}

static const oar_op_def fmod_op = {
    OAR_MAP_OP(fmod),
    .summary =
        "The remainder of x / y, as C's fmod. The quotient is rounded toward zero, so the result "
        "has the sign of x. The result is exact.",
    .inputs = {{"x", OAR_FLOATING}, {"y", OAR_FLOATING}},
    .vjp = fmod_vjp,
};

static const oar_op_def round_op = {
    OAR_MAP_OP(round),
    .summary = "Each element rounded to the nearest integer. A tie goes to the even integer.",
    .inputs = {{"x", OAR_FLOATING}},
    .no_gradient = "it is piecewise constant",
};

OAR_FAMILY(oar_arithmetic_ops, &negative_op, &abs_op, &sign_op, &floor_op, &sqrt_op, &exp_op,
           &log_op, &tanh_op, &erf_op, &sin_op, &cos_op, &add_op, &subtract_op, &multiply_op,
           &divide_op, &power_op, &maximum_op, &minimum_op, &floor_divide_op, &remainder_op,
           &shift_right_logical_op, &log1p_op, &expm1_op, &fmod_op, &round_op);
