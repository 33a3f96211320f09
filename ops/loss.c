// Losses and metrics.
#include "ops/families.h"
#include "ops/rules.h"

static const char *const reductions[] = {"mean", "sum", "none", NULL};

// clang-format off
#define REDUCTION \
  {OAR_STRING("reduction", "mean"), .summary = "How the terms are combined.", .choices = reductions}
#define IGNORE_INDEX \
  {OAR_INT("ignore_index", -100), .summary = "A label that marks a sample as not counting."}
// clang-format on

// The labels of a classification, checked against the number of classes.
typedef struct {
  oar_value *labels;   // int64, like `counted` without the class axis.
  oar_value *counted;  // Whether each label is other than ignore_index.
  oar_value *classes;
} labelling;

static labelling read_labels(oar_builder *b, const oar_op *op) {
  oar_value *logits = op->inputs[0];
  oar_type rows = logits->type;
  rows.rank--;
  if (!oar_shapes_may_match(&rows, &op->inputs[1]->type)) {
    oar_fail(b, "labels of shape %s do not fit scores of shape %s, whose last axis is the class",
             oar_value_shape(op->inputs[1]).text, oar_value_shape(logits).text);
  }
  labelling result = {.classes = oar_size_along(b, logits, -1)};
  oar_value *labels = oar_cast(b, op->inputs[1], OAR_INT64);
  oar_value *ignored = oar_int64(b, oar_int_attribute(op, "ignore_index"));
  result.counted = oar_not_equal(b, labels, ignored);
  oar_value *from_zero = oar_greater_equal(b, labels, oar_int64(b, 0));
  oar_value *in_range = oar_and(b, from_zero, oar_greater(b, result.classes, labels));
  oar_value *valid = oar_greater_equal(b, in_range, result.counted);
  result.labels = OAR_EMIT(b, "check", OAR_INPUTS(labels, valid, result.classes),
                           OAR_ATTRIBUTES(OAR_STRING("subject", "label"),
                                          OAR_STRING("complaint", "is outside [0, {limit})")));
  return result;
}

// Whether each score is that of its sample's label.
static oar_value *is_labelled(oar_builder *b, const labelling *l) {
  oar_value *classes = oar_cast(b, OAR_EMIT(b, "arange", OAR_INPUTS(l->classes)), OAR_INT32);
  return oar_equal(b, classes, oar_expand_dims(b, oar_cast(b, l->labels, OAR_INT32), -1));
}

// At least 1, so that a mean over no samples is 0.
static oar_value *counted_total(oar_builder *b, const labelling *l, oar_dtype dtype) {
  oar_value *count = OAR_EMIT(b, "sum", OAR_INPUTS(oar_cast(b, l->counted, dtype)));
  return oar_maximum(b, count, oar_scalar(b, dtype, 1));
}

static void cross_entropy_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *logits = op->inputs[0];
  labelling l = read_labels(b, op);
  oar_value *log_probabilities = OAR_EMIT(b, "log_softmax", OAR_INPUTS(logits));
  oar_value *picked =
      OAR_EMIT(b, "sum", OAR_INPUTS(oar_masked(b, is_labelled(b, &l), log_probabilities)),
               OAR_ATTRIBUTES(OAR_INT("axis", -1)));
  outputs[0] = oar_masked(b, l.counted, oar_neg(b, picked));
  if (oar_attribute_is(op, "reduction", "none")) return;
  outputs[0] = OAR_EMIT(b, "sum", OAR_INPUTS(outputs[0]));
  if (oar_attribute_is(op, "reduction", "sum")) return;
  outputs[0] = oar_div(b, outputs[0], counted_total(b, &l, logits->type.dtype));
}

// d logits = softmax(logits) - one_hot(label), for each sample that counts.
static void cross_entropy_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_dtype dtype = args->inputs[0]->type.dtype;
  oar_dtype wide = oar_is_half(dtype) ? OAR_FLOAT32 : dtype;
  labelling l = read_labels(b, args->op);
  oar_value *g = oar_cast(b, args->output_grads[0], wide);
  if (oar_attribute_is(args->op, "reduction", "mean"))
    g = oar_div(b, g, counted_total(b, &l, wide));
  if (oar_attribute_is(args->op, "reduction", "none")) g = oar_expand_dims(b, g, -1);

  oar_value *probabilities = OAR_EMIT(b, "softmax", OAR_INPUTS(oar_cast(b, args->inputs[0], wide)));
  oar_value *slope = oar_sub(b, probabilities, oar_cast(b, is_labelled(b, &l), wide));
  oar_value *counted = oar_expand_dims(b, l.counted, -1);
  input_grads[0] = oar_cast(b, oar_masked(b, counted, oar_mul(b, slope, g)), dtype);
}

static const oar_op_def cross_entropy_op = {
    .type = "cross_entropy",
    .summary =
        "The negative log-probability of each label, from class scores along the last axis. A mean "
        "is over the samples that count, and is 0 if none do. A label out of range fails the step.",
    .inputs = {{"logits", OAR_FLOATING}, {"labels", OAR_INTEGER}},
    .outputs = {{"loss"}},
    .attributes = {IGNORE_INDEX, REDUCTION},
    .decompose = cross_entropy_decompose,
    .widens = true,
    .vjp = cross_entropy_vjp,
};

static void accuracy_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *logits = op->inputs[0];
  oar_dtype dtype = logits->type.dtype;
  labelling l = read_labels(b, op);
  oar_value *guess = OAR_EMIT(b, "argmax", OAR_INPUTS(logits), OAR_ATTRIBUTES(OAR_INT("axis", -1)));
  oar_value *right = oar_and(b, l.counted, oar_equal(b, guess, l.labels));
  oar_value *total = OAR_EMIT(b, "sum", OAR_INPUTS(oar_cast(b, right, dtype)));
  outputs[0] = oar_div(b, total, counted_total(b, &l, dtype));
}

static const oar_op_def accuracy_op = {
    .type = "accuracy",
    .summary =
        "The share of samples whose first highest score, on the last axis, is their label's.",
    .inputs = {{"logits", OAR_FLOATING}, {"labels", OAR_INTEGER}},
    .outputs = {{"result"}},
    .attributes = {IGNORE_INDEX},
    .decompose = accuracy_decompose,
    .widens = true,
    .no_gradient = "it is piecewise constant",
};

static void mse_loss_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  if (!oar_shapes_may_match(&op->inputs[0]->type, &op->inputs[1]->type)) {
    oar_fail(b, "the prediction has shape %s and the target %s, and a loss does not broadcast",
             oar_value_shape(op->inputs[0]).text, oar_value_shape(op->inputs[1]).text);
  }
  oar_value *error = oar_sub(b, op->inputs[0], op->inputs[1]);
  outputs[0] = oar_mul(b, error, error);
  if (oar_attribute_is(op, "reduction", "none")) return;
  outputs[0] = OAR_EMIT(b, oar_op_attribute(op, "reduction")->s, OAR_INPUTS(outputs[0]));
}

static const oar_op_def mse_loss_op = {
    .type = "mse_loss",
    .summary = "The squared difference between a prediction and a target of the same shape.",
    .inputs = {{"prediction", OAR_FLOATING}, {"target", OAR_FLOATING}},
    .outputs = {{"loss"}},
    .attributes = {REDUCTION},
    .decompose = mse_loss_decompose,
    .widens = true,
};

OAR_FAMILY(oar_loss_ops, &cross_entropy_op, &accuracy_op, &mse_loss_op);
