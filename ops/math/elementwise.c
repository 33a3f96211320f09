// Elementwise functions that are built from the primitives of ops/primitive/arithmetic.c.
#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"

static void scale_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  const oar_attribute *bias = oar_op_attribute(op, "bias");
  outputs[0] = oar_mul(b, x, oar_attribute_scalar(b, x, oar_op_attribute(op, "factor")));
  if (!oar_is_zero_attribute(bias)) {
    outputs[0] = oar_add(b, outputs[0], oar_attribute_scalar(b, x, bias));
  }
}

static const oar_op_def scale_op = {
    .type = "scale",
    .summary = "x * factor + bias.",
    .inputs = {{"x", OAR_NUMERIC}},
    .outputs = {{"result"}},
    .attributes = {{OAR_FLOAT("factor", 1), .summary = "What each element is multiplied by.",
                    .keeps_integers = true},
                   {OAR_FLOAT("bias", 0), .summary = "What is added after the multiplication.",
                    .keeps_integers = true}},
    .decompose = scale_decompose,
    .widens = true,
};

static void add_n_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = op->inputs[0];
  for (size_t i = 1; i < op->input_count; i++) outputs[0] = oar_add(b, outputs[0], op->inputs[i]);
}

static const oar_op_def add_n_op = {
    .type = "add_n",
    .summary = "The sum of any number of tensors, added in order.",
    .inputs = {{"terms", OAR_NUMERIC, OAR_PORT_VARIADIC}},
    .outputs = {{"result"}},
    .decompose = add_n_decompose,
    .widens = true,
    .vjp = oar_identity_vjp,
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

// Returns a bound from input `port`, or else from the attribute of the same name. Returns NULL if
// neither is set.
static oar_value *clip_bound(oar_builder *b, const oar_op *op, size_t port) {
  if (op->inputs[port]) return oar_stop_gradient(b, op->inputs[port]);
  const oar_attribute *number = oar_op_attribute(op, op->def->inputs[port].name);
  return number ? oar_attribute_scalar(b, op->inputs[0], number) : NULL;
}

// This uses `where`, so that an element on a bound gets no gradient. maximum and minimum would give
// it half.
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
        "Each element clamped to [min, max]. The bounds get no gradient. For bounds that are "
        "trained, use maximum and minimum.",
    .inputs = {{"x", OAR_NUMERIC},
               {"min", OAR_NUMERIC, OAR_PORT_ATTRIBUTE},
               {"max", OAR_NUMERIC, OAR_PORT_ATTRIBUTE}},
    .outputs = {{"result"}},
    .attributes = {{OAR_FLOAT("min", 0), OAR_OPTIONAL, "The lower bound.", .keeps_integers = true},
                   {OAR_FLOAT("max", 0), OAR_OPTIONAL, "The upper bound.", .keeps_integers = true}},
    .decompose = clip_decompose,
    .widens = true,
};

OAR_FAMILY(oar_elementwise_ops, &scale_op, &add_n_op, &ceil_op, &square_op, &reciprocal_op,
           &rsqrt_op, &clip_op);
