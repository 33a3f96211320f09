// Activation functions.
#include <math.h>

#include "ops/families.h"
#include "ops/rules.h"

static void relu_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = oar_maximum(b, op->inputs[0], oar_scalar_like(b, op->inputs[0], 0));
}

// Unlike maximum's, this gradient is 0 at 0.
static void relu_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *y = args->outputs[0];
  oar_value *active = oar_greater(b, y, oar_scalar_like(b, y, 0));
  input_grads[0] = oar_masked(b, active, args->output_grads[0]);
}

static const oar_op_def relu_op = {
    .type = "relu",
    .summary = "Each element, or 0 if that is larger.",
    .inputs = {{"x", OAR_NUMERIC}},
    .outputs = {{"result"}},
    .decompose = relu_decompose,
    .vjp = relu_vjp,
};

// softmax(x) = exponentials / total, and its logarithm is shifted - log(total).
typedef struct {
  oar_value *shifted, *exponentials, *total;
} softmax_terms;

// A row of -inf is shifted by 0 and given a total of 1, so that it yields zeros and no NaN.
static softmax_terms terms_of(oar_builder *b, const oar_op *op) {
  oar_value *x = op->inputs[0];
  int64_t axis = oar_int_attribute(op, "axis");
  oar_value *largest = oar_stop_gradient(b, oar_reduce(b, "max", x, axis));
  oar_value *has_mass = oar_not_equal(b, largest, oar_scalar_like(b, x, -INFINITY));
  softmax_terms terms;
  terms.shifted = oar_sub(b, x, oar_masked(b, has_mass, largest));
  terms.exponentials = oar_exp(b, terms.shifted);
  oar_value *total = oar_reduce(b, "sum", terms.exponentials, axis);
  terms.total = oar_where(b, has_mass, total, oar_scalar_like(b, x, 1));
  return terms;
}

static void softmax_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  softmax_terms terms = terms_of(b, op);
  outputs[0] = oar_div(b, terms.exponentials, terms.total);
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
    .summary = "Exponentials that sum to 1 along an axis. A row of -inf gives zeros.",
    .inputs = {{"x", OAR_FLOATING}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("axis", -1), .summary = "The axis of the scores."}},
    .decompose = softmax_decompose,
    .widens = true,
    .vjp = softmax_vjp,
};

static void log_softmax_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  softmax_terms terms = terms_of(b, op);
  outputs[0] = oar_sub(b, terms.shifted, oar_log(b, terms.total));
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

OAR_FAMILY(oar_activation_ops, &relu_op, &softmax_op, &log_softmax_op);
