// Elementwise functions beyond the basic ones of arithmetic.c.
#include "ops/families.h"
#include "ops/primitive/map.h"
#include "ops/primitive/shorthands.h"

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
  oar_value *g = input_grads[0] = args->output_grads[0];
  if (args->stop_gradients[1]) return;
  oar_value *ratio = oar_div(b, args->inputs[0], args->inputs[1]);
  oar_value *quotient = oar_mul(b, OAR_EMIT(b, "sign", OAR_INPUTS(ratio)),
                                OAR_EMIT(b, "floor", OAR_INPUTS(oar_abs(b, ratio))));
  input_grads[1] = oar_neg(b, oar_mul(b, g, quotient));
}

static const oar_op_def fmod_op = {
    OAR_MAP_OP(fmod),
    .summary = "The exact remainder of x / y rounded toward zero, which has the sign of x.",
    .inputs = {{"x", OAR_FLOATING}, {"y", OAR_FLOATING}},
    .vjp = fmod_vjp,
};

static const oar_op_def round_op = {
    OAR_MAP_OP(round),
    .summary = "Each element rounded to the nearest integer, and from a half to the even one.",
    .inputs = {{"x", OAR_FLOATING}},
    .no_gradient = "it is piecewise constant",
};

static void ceil_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = oar_neg(b, OAR_EMIT(b, "floor", OAR_INPUTS(oar_neg(b, op->inputs[0]))));
}

static const oar_op_def ceil_op = {
    .type = "ceil",
    .summary = "Each element rounded up.",
    .inputs = {{"x", OAR_FLOATING}},
    .outputs = {{"result"}},
    .decompose = ceil_decompose,
    .no_gradient = "it is piecewise constant",
};

static void square_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = oar_mul(b, op->inputs[0], op->inputs[0]);
}

static const oar_op_def square_op = {
    .type = "square",
    .summary = "x * x.",
    .inputs = {{"x", OAR_NUMERIC}},
    .outputs = {{"result"}},
    .decompose = square_decompose,
    .widens = true,
};

static void reciprocal_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = oar_div(b, oar_scalar_like(b, op->inputs[0], 1), op->inputs[0]);
}

static const oar_op_def reciprocal_op = {
    .type = "reciprocal",
    .summary = "1 / x.",
    .inputs = {{"x", OAR_FLOATING}},
    .outputs = {{"result"}},
    .decompose = reciprocal_decompose,
    .widens = true,
};

static void rsqrt_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = OAR_EMIT(b, "reciprocal", OAR_INPUTS(oar_sqrt(b, op->inputs[0])));
}

static const oar_op_def rsqrt_op = {
    .type = "rsqrt",
    .summary = "1 / sqrt(x).",
    .inputs = {{"x", OAR_FLOATING}},
    .outputs = {{"result"}},
    .decompose = rsqrt_decompose,
    .widens = true,
};

// Input `port`, or else the attribute of its name, or NULL.
static oar_value *clip_bound(oar_builder *b, const oar_op *op, size_t port) {
  if (op->inputs[port]) return oar_stop_gradient(b, op->inputs[port]);
  const oar_attribute *number = oar_op_attribute(op, op->def->inputs[port].name);
  return number ? oar_attribute_scalar(b, op->inputs[0], number) : NULL;
}

// Choosing, unlike maximum and minimum, gives an element that is on a bound no gradient.
static void clip_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  oar_value *low = clip_bound(b, op, 1);
  oar_value *high = clip_bound(b, op, 2);
  if (!low && !high) oar_fail(b, "set min, max or both");
  if (low) x = oar_where(b, oar_greater_equal(b, low, x), low, x);
  if (high) x = oar_where(b, oar_greater_equal(b, x, high), high, x);
  outputs[0] = x;
}

static const oar_op_def clip_op = {
    .type = "clip",
    .summary =
        "Each element brought within [min, max]. The bounds get no gradient: for ones that learn, "
        "use maximum and minimum.",
    .inputs = {{"x", OAR_NUMERIC},
               {"min", OAR_NUMERIC, OAR_PORT_ATTRIBUTE},
               {"max", OAR_NUMERIC, OAR_PORT_ATTRIBUTE}},
    .outputs = {{"result"}},
    .attributes = {{OAR_FLOAT("min", 0), OAR_OPTIONAL, "The lower bound.", .keeps_integers = true},
                   {OAR_FLOAT("max", 0), OAR_OPTIONAL, "The upper bound.", .keeps_integers = true}},
    .decompose = clip_decompose,
    .widens = true,
};

OAR_FAMILY(oar_mathematics_ops, &log1p_op, &expm1_op, &fmod_op, &round_op, &ceil_op, &square_op,
           &reciprocal_op, &rsqrt_op, &clip_op);
