// Losses that compare a prediction with a target, element by element.
#include "ops/nn/loss.h"

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

enum { PREDICTION, TARGET, WEIGHT, POS_WEIGHT };

const char *const oar_loss_reductions[] = {"mean", "sum", "none", NULL};

void oar_require_target_shape(oar_builder *b, const oar_op *op) {
  if (oar_shapes_may_match(&op->inputs[PREDICTION]->type, &op->inputs[TARGET]->type)) return;
  oar_fail(b, "the prediction has shape %s and the target %s, and a loss does not broadcast",
           oar_value_shape_phrase(op->inputs[PREDICTION]).text,
           oar_value_shape_phrase(op->inputs[TARGET]).text);
}

static oar_value *error_of(oar_builder *b, const oar_op *op) {
  oar_require_target_shape(b, op);
  return oar_sub(b, op->inputs[PREDICTION], op->inputs[TARGET]);
}

static oar_value *reduced(oar_builder *b, const oar_op *op, oar_value *terms) {
  if (oar_attribute_is(op, "reduction", "none")) return terms;
  return OAR_EMIT(b, oar_op_attribute(op, "reduction")->s, OAR_INPUTS(terms));
}

// clang-format off
#define LOSS_OP(name)                                                                        \
  .inputs = {{"prediction", OAR_FLOATING}, {"target", OAR_FLOATING}}, .outputs = {{"loss"}}, \
  .decompose = name##_decompose, .widens = true
// clang-format on

static void mse_loss_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *error = error_of(b, op);
  outputs[0] = reduced(b, op, oar_mul(b, error, error));
}

static const oar_op_def mse_loss_op = {
    .type = "mse_loss",
    .summary = "The squared difference between a prediction and a target of the same shape.",
    LOSS_OP(mse_loss),
    .attributes = {OAR_LOSS_REDUCTION},
};

static void l1_loss_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = reduced(b, op, oar_abs(b, error_of(b, op)));
}

static const oar_op_def l1_loss_op = {
    .type = "l1_loss",
    .summary = "The absolute difference between a prediction and a target of the same shape.",
    LOSS_OP(l1_loss),
    .attributes = {OAR_LOSS_REDUCTION},
};

// With c the error clipped to [-delta, delta], both the quadratic and the linear piece equal c
// (error - c / 2).
static void huber_loss_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  double delta = oar_float_attribute(op, "delta");
  if (!(delta > 0)) oar_fail(b, "delta %s is not positive", oar_number(delta).text);
  oar_value *error = error_of(b, op);
  oar_value *clipped = OAR_EMIT(b, "clip", OAR_INPUTS(error),
                                OAR_ATTRIBUTES(OAR_FLOAT("min", -delta), OAR_FLOAT("max", delta)));
  outputs[0] = reduced(b, op, oar_mul(b, clipped, oar_sub(b, error, oar_scaled(b, clipped, 0.5))));
}

static const oar_op_def huber_loss_op = {
    .type = "huber_loss",
    .summary =
        "The Huber loss between a prediction and a target of the same shape. It is half the "
        "squared difference up to delta, and grows linearly beyond that.",
    LOSS_OP(huber_loss),
    .attributes = {OAR_LOSS_REDUCTION,
                   {OAR_FLOAT("delta", 1),
                    .summary = "The difference at which the loss turns from quadratic to linear."}},
};

// Multiplies `terms` by input `port`, if the op has that input.
static oar_value *weighted(oar_builder *b, const oar_op *op, size_t port, oar_value *terms) {
  oar_value *weight = op->inputs[port];
  if (weight && !oar_may_broadcast(&weight->type, &op->inputs[TARGET]->type)) {
    oar_fail(b, "%s has shape %s, which does not broadcast to the target's shape, %s",
             op->def->inputs[port].name, oar_value_shape_phrase(weight).text,
             oar_value_shape_phrase(op->inputs[TARGET]).text);
  }
  return weight ? oar_mul(b, terms, weight) : terms;
}

// The positive and the negative outcome each have their own softplus term, so that nothing cancels
// when a prediction is confident and right.
static void binary_cross_entropy_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_require_target_shape(b, op);
  oar_value *x = op->inputs[PREDICTION];
  oar_value *y = op->inputs[TARGET];
  oar_value *if_true = OAR_EMIT(b, "softplus", OAR_INPUTS(oar_neg(b, x)));
  oar_value *if_false = OAR_EMIT(b, "softplus", OAR_INPUTS(x));
  oar_value *terms = oar_add(b, oar_mul(b, weighted(b, op, POS_WEIGHT, y), if_true),
                             oar_mul(b, oar_one_minus(b, y), if_false));
  outputs[0] = reduced(b, op, weighted(b, op, WEIGHT, terms));
}

static const oar_op_def binary_cross_entropy_with_logits_op = {
    .type = "binary_cross_entropy_with_logits",
    .summary =
        "The cross-entropy of sigmoid(logits) against target probabilities of the same shape. "
        "weight scales each term. pos_weight scales only the part that comes from the positive "
        "outcome.",
    .inputs = {{"logits", OAR_FLOATING},
               {"target", OAR_FLOATING},
               {"weight", OAR_FLOATING, OAR_PORT_OPTIONAL},
               {"pos_weight", OAR_FLOATING, OAR_PORT_OPTIONAL}},
    .outputs = {{"loss"}},
    .attributes = {OAR_LOSS_REDUCTION},
    .decompose = binary_cross_entropy_decompose,
    .widens = true,
};

static const char *const kl_div_reductions[] = {"mean", "batchmean", "sum", "none", NULL};

// The logarithm never sees a target probability of 0, whose term is 0 whatever was predicted.
static void kl_div_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_require_target_shape(b, op);
  oar_value *target = op->inputs[TARGET];
  bool is_log = oar_flag_attribute(op, "log_target");
  oar_value *p = is_log ? oar_exp(b, target) : target;
  oar_value *possible = oar_not_equal(b, p, oar_scalar_like(b, p, 0));
  oar_value *log_p =
      is_log ? target : oar_log(b, oar_where(b, possible, p, oar_scalar_like(b, p, 1)));
  oar_value *excess = oar_masked(b, possible, oar_sub(b, log_p, op->inputs[PREDICTION]));
  outputs[0] = oar_mul(b, p, excess);
  if (!oar_attribute_is(op, "reduction", "batchmean")) {
    outputs[0] = reduced(b, op, outputs[0]);
    return;
  }
  oar_value *samples = target->type.rank ? oar_size_along(b, target, 0) : oar_int64(b, 1);
  oar_value *total = OAR_EMIT(b, "sum", OAR_INPUTS(outputs[0]));
  outputs[0] = oar_div(b, total, oar_cast_like(b, samples, total));
}

static const oar_op_def kl_div_op = {
    .type = "kl_div",
    .summary =
        "target * (log(target) - prediction), where the prediction holds log-probabilities. With "
        "reduction batchmean, that is the Kullback-Leibler divergence, averaged over axis 0.",
    LOSS_OP(kl_div),
    .attributes = {{OAR_STRING("reduction", "mean"), .summary = "How the terms are combined.",
                    .choices = kl_div_reductions},
                   {OAR_FLAG("log_target", false),
                    .summary = "Whether the target holds log-probabilities too."}},
};

OAR_FAMILY(oar_loss_ops, &mse_loss_op, &l1_loss_op, &huber_loss_op,
           &binary_cross_entropy_with_logits_op, &kl_div_op);
