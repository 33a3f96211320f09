// Activation functions, softmax and log_softmax.
#include <math.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/math/stable_reductions.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"

// clang-format off
#define ACTIVATION_OP(name)                                                                \
  .inputs = {{"x", OAR_FLOATING}}, .outputs = {{"result"}}, .decompose = name##_decompose, \
  .widens = true
// clang-format on

// This is not maximum(x, 0), whose gradient at 0 would be 1/2. The values are the same, so a pass
// makes that replacement after differentiation.
static void relu_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0], *zero = oar_scalar_like(b, x, 0);
  outputs[0] = oar_where(b, oar_greater_equal(b, zero, x), zero, x);
}

static void relu_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  input_grads[0] = oar_masked(b, oar_is_positive(b, args->outputs[0]), args->output_grads[0]);
}

static const oar_op_def relu_op = {
    .type = "relu",
    .summary = "max(x, 0) for each element.",
    .inputs = {{"x", OAR_NUMERIC}},
    .outputs = {{"result"}},
    .decompose = relu_decompose,
    .vjp = relu_vjp,
};

static oar_value *times_output_grad(oar_builder *b, const oar_vjp_args *args,
                                    oar_value *derivative) {
  return oar_mul(b, args->output_grads[0], derivative);
}

static void leaky_relu_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  oar_value *leak = oar_scaled(b, x, oar_float_attribute(op, "negative_slope"));
  outputs[0] = oar_where(b, oar_is_positive(b, x), x, leak);
}

static const oar_op_def leaky_relu_op = {
    .type = "leaky_relu",
    .summary = "x where it is positive, and x * negative_slope elsewhere.",
    ACTIVATION_OP(leaky_relu),
    .attributes = {{OAR_FLOAT("negative_slope", 0.01), .summary = "The slope below 0."}},
};

// The exponential never sees a positive x, since its overflow would turn the gradient into NaN.
static void elu_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  oar_value *positive = oar_is_positive(b, x);
  oar_value *below = oar_where(b, positive, oar_scalar_like(b, x, 0), x);
  oar_value *curve = OAR_EMIT(b, "expm1", OAR_INPUTS(below));
  outputs[0] = oar_where(b, positive, x, oar_scaled(b, curve, oar_float_attribute(op, "alpha")));
}

static const oar_op_def elu_op = {
    .type = "elu",
    .summary = "x where it is positive, and alpha * (exp(x) - 1) elsewhere.",
    ACTIVATION_OP(elu),
    .attributes = {{OAR_FLOAT("alpha", 1), .summary = "How far below 0 the result can go."}},
};

static void sigmoid_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *odds_against = oar_exp(b, oar_neg(b, op->inputs[0]));
  outputs[0] = OAR_EMIT(b, "reciprocal", OAR_INPUTS(oar_add_scalar(b, odds_against, 1)));
}

// dy = y (1 - y)
static void sigmoid_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *y = args->outputs[0];
  input_grads[0] = times_output_grad(b, args, oar_mul(b, y, oar_one_minus(b, y)));
}

static const oar_op_def sigmoid_op = {
    .type = "sigmoid",
    .summary = "1 / (1 + exp(-x)).",
    ACTIVATION_OP(sigmoid),
    .vjp = sigmoid_vjp,
};

static void silu_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = oar_mul(b, op->inputs[0], oar_sigmoid(b, op->inputs[0]));
}

// With s = sigmoid(x), dy = s (1 + x (1 - s)).
static void silu_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *x = args->inputs[0];
  oar_value *s = oar_sigmoid(b, x);
  oar_value *growth = oar_add_scalar(b, oar_mul(b, x, oar_one_minus(b, s)), 1);
  input_grads[0] = times_output_grad(b, args, oar_mul(b, s, growth));
}

static const oar_op_def silu_op = {
    .type = "silu",
    .summary = "x * sigmoid(x).",
    ACTIVATION_OP(silu),
    .vjp = silu_vjp,
};

// log(1 + e^z) = max(z, 0) + log(1 + e^-|z|), which cannot overflow.
static void softplus_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  double beta = oar_float_attribute(op, "beta");
  if (beta == 0) oar_fail(b, "beta must not be 0");
  oar_value *z = oar_scaled(b, op->inputs[0], beta);
  // With abs and maximum instead, the second derivative would be wrong at 0.
  oar_value *positive = oar_is_positive(b, z);
  oar_value *ramp = oar_masked(b, positive, z);
  oar_value *tail = oar_exp(b, oar_where(b, positive, oar_neg(b, z), z));
  oar_value *log_term = OAR_EMIT(b, "log1p", OAR_INPUTS(tail));
  outputs[0] = oar_scaled(b, oar_add(b, ramp, log_term), 1 / beta);
}

static void softplus_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *x = args->inputs[0];
  oar_value *z = oar_scaled(b, x, oar_float_attribute(args->op, "beta"));
  input_grads[0] = times_output_grad(b, args, oar_sigmoid(b, z));
}

static const oar_op_def softplus_op = {
    .type = "softplus",
    .summary = "log(1 + exp(beta * x)) / beta, computed without overflow.",
    ACTIVATION_OP(softplus),
    .attributes = {{OAR_FLOAT("beta", 1),
                    .summary = "The larger this is, the closer the result comes to relu."}},
    .vjp = softplus_vjp,
};

static void logsigmoid_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] =
      OAR_EMIT(b, "softplus", OAR_INPUTS(op->inputs[0]), OAR_ATTRIBUTES(OAR_FLOAT("beta", -1)));
}

static const oar_op_def logsigmoid_op = {
    .type = "logsigmoid",
    .summary = "The logarithm of sigmoid, computed without underflow.",
    ACTIVATION_OP(logsigmoid),
};

static const char *const gelu_approximations[] = {"none", "tanh", NULL};

// The approximation is tanh(x (GELU_LINEAR + GELU_CUBIC x^2)).
#define GELU_LINEAR (M_2_SQRTPI * M_SQRT1_2)
#define GELU_CUBIC (0.044715 * GELU_LINEAR)

// Emits erf(x / sqrt(2)), or its approximation by tanh.
static oar_value *gelu_erf(oar_builder *b, const oar_op *op, oar_value *x) {
  if (oar_attribute_is(op, "approximate", "none")) {
    return OAR_EMIT(b, "erf", OAR_INPUTS(oar_scaled(b, x, M_SQRT1_2)));
  }
  oar_value *rate = oar_add_scalar(b, oar_scaled(b, oar_mul(b, x, x), GELU_CUBIC), GELU_LINEAR);
  return OAR_EMIT(b, "tanh", OAR_INPUTS(oar_mul(b, x, rate)));
}

// Turns that term into the cumulative distribution function (CDF) of the standard normal.
static oar_value *gelu_cdf(oar_builder *b, oar_value *erf_term) {
  return oar_add_scalar(b, oar_scaled(b, erf_term, 0.5), 0.5);
}

static void gelu_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  outputs[0] = oar_mul(b, x, gelu_cdf(b, gelu_erf(b, op, x)));
}

// dy = cdf + x density, where the density is the derivative of the CDF.
static void gelu_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *x = args->inputs[0];
  oar_value *erf_term = gelu_erf(b, args->op, x);
  oar_value *square = oar_mul(b, x, x);
  oar_value *density;
  if (oar_attribute_is(args->op, "approximate", "none")) {
    density = oar_scaled(b, oar_exp(b, oar_scaled(b, square, -0.5)), GELU_LINEAR / 2);
  } else {
    oar_value *rate = oar_add_scalar(b, oar_scaled(b, square, 1.5 * GELU_CUBIC), GELU_LINEAR / 2);
    density = oar_mul(b, rate, oar_one_minus(b, oar_mul(b, erf_term, erf_term)));
  }
  oar_value *cdf = gelu_cdf(b, erf_term);
  input_grads[0] = times_output_grad(b, args, oar_add(b, cdf, oar_mul(b, x, density)));
}

static const oar_op_def gelu_op = {
    .type = "gelu",
    .summary =
        "The Gaussian error linear unit: x times the standard normal cumulative distribution "
        "function of x.",
    ACTIVATION_OP(gelu),
    .attributes =
        {{OAR_STRING("approximate", "none"),
          .summary =
              "Whether the distribution function is exact, or GPT-2's approximation by tanh.",
          .choices = gelu_approximations}},
    .vjp = gelu_vjp,
};

static void softmax_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const oar_shifted_logits s = oar_shift_logits(b, op->inputs[0], oar_int_attribute(op, "axis"));
  oar_value *exponentials = oar_exp(b, s.shifted);
  oar_value *total = oar_reduce(b, "sum", exponentials, oar_int_attribute(op, "axis"));
  total = oar_where(b, s.has_mass, total, oar_scalar_like(b, total, 1));
  outputs[0] = oar_div(b, exponentials, total);
}

// dx = y (g - sum(g y))
static void softmax_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *y = args->outputs[0];
  oar_value *g = args->output_grads[0];
  oar_value *expected = oar_reduce(b, "sum", oar_mul(b, g, y), oar_int_attribute(args->op, "axis"));
  input_grads[0] = oar_mul(b, y, oar_sub(b, g, expected));
}

static const oar_op_def softmax_op = {
    .type = "softmax",
    .summary = "exp(x) / sum(exp(x)) along an axis. A row that is all -inf gives zeros.",
    .inputs = {{"x", OAR_FLOATING}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("axis", -1), .summary = "The axis of the scores."}},
    .decompose = softmax_decompose,
    .widens = true,
    .vjp = softmax_vjp,
};

static void log_softmax_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const oar_shifted_logits s = oar_shift_logits(b, op->inputs[0], oar_int_attribute(op, "axis"));
  oar_value *excess = oar_sum_exp_minus_one(b, s.shifted, oar_op_attribute(op, "axis"));
  oar_value *log_total = OAR_EMIT(b, "log1p", OAR_INPUTS(oar_masked(b, s.has_mass, excess)));
  outputs[0] = oar_sub(b, s.shifted, log_total);
}

// dx = g - exp(y) sum(g)
static void log_softmax_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *g = args->output_grads[0];
  oar_value *total = oar_reduce(b, "sum", g, oar_int_attribute(args->op, "axis"));
  input_grads[0] = oar_sub(b, g, oar_mul(b, oar_exp(b, args->outputs[0]), total));
}

static const oar_op_def log_softmax_op = {
    .type = "log_softmax",
    .summary = "The logarithm of softmax, computed without underflow.",
    .inputs = {{"x", OAR_FLOATING}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("axis", -1), .summary = "The axis of the scores."}},
    .decompose = log_softmax_decompose,
    .widens = true,
    .vjp = log_softmax_vjp,
};

OAR_FAMILY(oar_activation_ops, &relu_op, &leaky_relu_op, &elu_op, &sigmoid_op, &silu_op,
           &softplus_op, &logsigmoid_op, &gelu_op, &softmax_op, &log_softmax_op);
