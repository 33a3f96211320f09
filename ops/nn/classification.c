// Cross-entropy loss and accuracy, for class scores (logits) that lie along the last axis.
#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/math/stable_reductions.h"
#include "ops/nn/loss.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

enum { LOGITS, LABELS, WEIGHT };

// clang-format off
#define IGNORE_INDEX \
  {OAR_INT("ignore_index", -100), .summary = "Samples with this label are ignored."}
// clang-format on

// The labels of a classification, checked against the number of classes.
typedef struct {
  oar_value *labels;   // int64, in the shape of the logits without their class axis.
  oar_value *counted;  // Whether each label is other than ignore_index.
  oar_value *classes;  // The number of classes.
} class_labels;

static class_labels read_labels(oar_builder *b, const oar_op *op) {
  oar_value *logits = op->inputs[LOGITS];
  oar_type rows = logits->type;
  rows.rank--;
  if (!oar_shapes_may_match(&rows, &op->inputs[LABELS]->type)) {
    oar_fail(b, "labels of shape %s do not fit scores of shape %s, whose last axis is the class",
             oar_value_shape_phrase(op->inputs[LABELS]).text, oar_value_shape_phrase(logits).text);
  }
  class_labels result = {.classes = oar_size_along(b, logits, -1)};
  oar_value *labels = oar_cast(b, op->inputs[LABELS], OAR_INT64);
  result.counted = oar_not_equal(b, labels, oar_int64(b, oar_int_attribute(op, "ignore_index")));
  result.labels = oar_checked_indices(b, labels, result.counted, result.classes, "label");
  return result;
}

// Emits a bool for each logit: whether its class is the sample's label.
static oar_value *one_hot(oar_builder *b, const class_labels *l) {
  return oar_equal(b, oar_iota(b, l->classes),
                   oar_expand_dims(b, oar_cast(b, l->labels, OAR_INT32), -1));
}

// Emits the sum of some weights, or 1 if that is 0, so that a mean over no samples is 0.
static oar_value *divisor_of(oar_builder *b, oar_value *weights) {
  oar_value *total = OAR_EMIT(b, "sum", OAR_INPUTS(weights));
  oar_value *is_zero = oar_equal(b, total, oar_scalar_like(b, total, 0));
  return oar_where(b, is_zero, oar_scalar_like(b, total, 1), total);
}

static oar_value *over_classes(oar_builder *b, oar_value *x) {
  return OAR_EMIT(b, "sum", OAR_INPUTS(x), OAR_ATTRIBUTES(OAR_INT("axis", -1)));
}

// The values that the loss and its VJP share. The loss of one sample is
// -sum(weighted_target * log_softmax(logits)).
typedef struct {
  oar_value *logits;
  oar_value *target;           // Each class's probability according to the labels.
  oar_value *smoothed_target;  // The target after label smoothing.
  oar_value *weighted_target;  // The smoothed target times the class's weight.
  oar_value *divisor;          // What the reduction "mean" divides by.
  // These are NULL if the labels are probabilities.
  oar_value *counted;  // Whether each sample counts.
  oar_value *one_hot;  // Whether each class is its sample's label.
} cross_entropy_terms;

static void check_arguments(oar_builder *b, const oar_op *op) {
  const oar_type *scores = &op->inputs[LOGITS]->type;
  const oar_value *weight = op->inputs[WEIGHT];
  double smoothing = oar_float_attribute(op, "label_smoothing");
  if (!(smoothing >= 0 && smoothing <= 1)) {
    oar_fail(b, "label_smoothing %s is outside [0, 1]", oar_number(smoothing).text);
  }
  if (!scores->rank) {
    oar_fail(b, "the scores are a scalar, with no axis of classes");
  } else if (weight && !oar_shapes_may_match(
                           &weight->type,
                           &(oar_type){.rank = 1, .shape = {scores->shape[scores->rank - 1]}})) {
    oar_fail(b,
             "a weight of shape %s does not fit scores of shape %s, whose last axis is the class",
             oar_value_shape_phrase(weight).text, oar_value_shape_phrase(op->inputs[LOGITS]).text);
  }
}

static void read_probabilities(oar_builder *b, const oar_op *op, cross_entropy_terms *t) {
  if (!oar_shapes_may_match(&op->inputs[LOGITS]->type, &op->inputs[LABELS]->type)) {
    oar_fail(b,
             "floating labels are probabilities, and need the scores' shape, %s, not %s; class "
             "numbers must be an integer type",
             oar_value_shape_phrase(op->inputs[LOGITS]).text,
             oar_value_shape_phrase(op->inputs[LABELS]).text);
  }
  if (oar_int_attribute(op, "ignore_index") >= 0) {
    oar_fail(b, "ignore_index is for class numbers, but the labels are probabilities");
  }
  t->target = oar_widened(b, op->inputs[LABELS]);
  t->divisor = divisor_of(b, oar_full_like(b, over_classes(b, t->target), 1));
}

static cross_entropy_terms terms_of(oar_builder *b, const oar_op *op) {
  check_arguments(b, op);
  oar_value *weight = oar_widened(b, op->inputs[WEIGHT]);
  cross_entropy_terms t = {.logits = oar_widened(b, op->inputs[LOGITS])};
  if (oar_is_floating(op->inputs[LABELS]->type.dtype)) {
    read_probabilities(b, op, &t);
  } else {
    class_labels l = read_labels(b, op);
    t.counted = l.counted;
    t.one_hot = one_hot(b, &l);
    t.target = oar_cast_like(b, t.one_hot, t.logits);
    oar_value *sample_weights =
        weight ? oar_masked(b, l.counted, over_classes(b, oar_mul(b, t.target, weight)))
               : oar_cast_like(b, l.counted, t.logits);
    t.divisor = divisor_of(b, sample_weights);
  }
  t.smoothed_target = t.target;
  double smoothing = oar_float_attribute(op, "label_smoothing");
  if (smoothing > 0) {
    oar_value *classes = oar_cast_like(b, oar_size_along(b, t.logits, -1), t.logits);
    oar_value *uniform_part = oar_div(b, oar_scalar_like(b, classes, smoothing), classes);
    t.smoothed_target = oar_add(b, oar_scaled(b, t.target, 1 - smoothing), uniform_part);
  }
  t.weighted_target = weight ? oar_mul(b, t.smoothed_target, weight) : t.smoothed_target;
  return t;
}

// Emits factor * x, which is 0 where the factor is 0 even if x is infinite there.
static oar_value *multiply_unless_zero(oar_builder *b, oar_value *factor, oar_value *x) {
  oar_value *is_nonzero = oar_not_equal(b, factor, oar_scalar_like(b, factor, 0));
  return oar_mul(b, factor, oar_masked(b, is_nonzero, x));
}

// A softmax, with each sample's label set apart. The loss and its gradient then take one
// exponential and two sums, and neither rounds to 0 when the label's probability is near 1.
typedef struct {
  oar_value *exponentials;  // Of the shifted logits, but 0 at the label.
  // These have one column.
  oar_value *label_logit;  // After the shift.
  oar_value *others;       // The sum of the exponentials.
  oar_value *has_mass;
} label_softmax;

static label_softmax softmax_at_labels(oar_builder *b, const cross_entropy_terms *t) {
  const oar_shifted_logits s = oar_shift_logits(b, t->logits, -1);
  oar_value *zero = oar_scalar_like(b, t->logits, 0);
  label_softmax result = {.has_mass = s.has_mass};
  result.label_logit = oar_reduce(b, "sum", oar_where(b, t->one_hot, s.shifted, zero), -1);
  result.exponentials = oar_where(b, t->one_hot, zero, oar_exp(b, s.shifted));
  result.others = oar_reduce(b, "sum", result.exponentials, -1);
  return result;
}

// Whether each sample's whole target is on one class.
static bool has_hard_labels(const cross_entropy_terms *t) {
  return t->one_hot && t->smoothed_target == t->target;
}

// If s is the label's shifted logit, its negative log-likelihood is log1p(expm1(s) + others) - s.
static oar_value *nll_at_labels(oar_builder *b, const cross_entropy_terms *t) {
  const label_softmax s = softmax_at_labels(b, t);
  oar_value *excess = oar_add(b, OAR_EMIT(b, "expm1", OAR_INPUTS(s.label_logit)), s.others);
  oar_value *log_total = OAR_EMIT(b, "log1p", OAR_INPUTS(oar_masked(b, s.has_mass, excess)));
  return oar_reshape_like(b, oar_sub(b, log_total, s.label_logit), t->counted);
}

// Emits softmax - one_hot, which is -others / total at the label.
static oar_value *nll_derivative(oar_builder *b, const cross_entropy_terms *t) {
  const label_softmax s = softmax_at_labels(b, t);
  oar_value *one = oar_scalar_like(b, t->logits, 1);
  oar_value *total = oar_where(b, s.has_mass, oar_add(b, oar_exp(b, s.label_logit), s.others), one);
  oar_value *at_label = oar_neg(b, oar_where(b, s.has_mass, s.others, one));
  return oar_mul(b, oar_where(b, t->one_hot, at_label, s.exponentials), oar_div(b, one, total));
}

static oar_value *sample_losses(oar_builder *b, const oar_op *op, const cross_entropy_terms *t) {
  if (!has_hard_labels(t)) {
    oar_value *log_p = OAR_EMIT(b, "log_softmax", OAR_INPUTS(t->logits));
    return oar_neg(b, over_classes(b, multiply_unless_zero(b, t->weighted_target, log_p)));
  }
  oar_value *nll = nll_at_labels(b, t);
  return op->inputs[WEIGHT] ? multiply_unless_zero(b, over_classes(b, t->weighted_target), nll)
                            : nll;
}

static void cross_entropy_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  cross_entropy_terms t = terms_of(b, op);
  outputs[0] = sample_losses(b, op, &t);
  if (t.counted) outputs[0] = oar_masked(b, t.counted, outputs[0]);
  if (oar_attribute_is(op, "reduction", "none")) return;
  outputs[0] = OAR_EMIT(b, "sum", OAR_INPUTS(outputs[0]));
  if (oar_attribute_is(op, "reduction", "mean")) outputs[0] = oar_div(b, outputs[0], t.divisor);
}

// Emits the gradient of `input`: g times a derivative for each logit, over the samples that count.
static oar_value *gradient_for(oar_builder *b, const cross_entropy_terms *t, oar_value *g,
                               oar_value *derivative, oar_value *input) {
  oar_value *terms = oar_mul(b, derivative, g);
  if (t->counted) terms = oar_masked(b, oar_expand_dims(b, t->counted, -1), terms);
  return oar_cast_like(b, oar_sum_like(b, terms, input), input);
}

// With w the weighted target, d logits = sum(w) softmax(logits) - w.
static oar_value *logits_derivative(oar_builder *b, const oar_op *op,
                                    const cross_entropy_terms *t) {
  bool sums_to_one = t->counted && !op->inputs[WEIGHT];
  oar_value *mass = sums_to_one ? NULL : oar_reduce(b, "sum", t->weighted_target, -1);
  oar_value *p =
      has_hard_labels(t) ? nll_derivative(b, t) : OAR_EMIT(b, "softmax", OAR_INPUTS(t->logits));
  if (mass) p = oar_mul(b, p, mass);
  return has_hard_labels(t) ? p : oar_sub(b, p, t->weighted_target);
}

// The loss is linear in the weighted target, which gives the gradients of the labels and of the
// class weights.
static void cross_entropy_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op *op = args->op;
  oar_value *weight = args->inputs[WEIGHT];
  cross_entropy_terms t = terms_of(b, op);
  bool is_mean = oar_attribute_is(op, "reduction", "mean");
  oar_value *g = oar_widened(b, args->output_grads[0]);
  if (is_mean) g = oar_div(b, g, t.divisor);
  if (oar_attribute_is(op, "reduction", "none")) g = oar_expand_dims(b, g, -1);

  input_grads[LOGITS] = gradient_for(b, &t, g, logits_derivative(b, op, &t), args->inputs[LOGITS]);
  if (args->stop_gradients[LABELS] && args->stop_gradients[WEIGHT]) return;

  oar_value *nll = oar_neg(b, OAR_EMIT(b, "log_softmax", OAR_INPUTS(t.logits)));
  if (!args->stop_gradients[LABELS]) {
    oar_value *derivative = oar_scaled(b, nll, 1 - oar_float_attribute(op, "label_smoothing"));
    if (weight) derivative = oar_mul(b, derivative, oar_widened(b, weight));
    input_grads[LABELS] = gradient_for(b, &t, g, derivative, args->inputs[LABELS]);
  }
  if (args->stop_gradients[WEIGHT]) return;
  oar_value *derivative = oar_mul(b, t.smoothed_target, nll);
  if (is_mean && t.counted) {  // The weights are in the divisor too.
    derivative = oar_sub(b, derivative, oar_mul(b, t.target, oar_widened(b, args->outputs[0])));
  }
  input_grads[WEIGHT] = gradient_for(b, &t, g, derivative, weight);
}

static const oar_op_def cross_entropy_op = {
    .type = "cross_entropy",
    .summary =
        "The negative log-probability of each label, given class scores (logits) along the last "
        "axis. Integer labels are class numbers, and one that is out of range fails the step. "
        "Floating labels are probabilities, in the shape of the logits. weight holds a factor for "
        "each class. For class numbers, a mean divides by the total weight of the labels that are "
        "not ignored, and is 0 if all are ignored.",
    .inputs = {{"logits", OAR_FLOATING},
               {"labels", OAR_NUMERIC},
               {"weight", OAR_FLOATING, OAR_PORT_OPTIONAL}},
    .outputs = {{"loss"}},
    .attributes =
        {IGNORE_INDEX,
         OAR_LOSS_REDUCTION,
         {OAR_FLOAT("label_smoothing", 0),
          .summary =
              "The fraction of each label's probability that is spread evenly over all classes."}},
    .decompose = cross_entropy_decompose,
    .widens = true,
    .vjp = cross_entropy_vjp,
};

static void accuracy_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *logits = op->inputs[LOGITS];
  class_labels l = read_labels(b, op);
  oar_value *predicted =
      OAR_EMIT(b, "argmax", OAR_INPUTS(logits), OAR_ATTRIBUTES(OAR_INT("axis", -1)));
  oar_value *is_correct = oar_and(b, l.counted, oar_equal(b, predicted, l.labels));
  oar_value *total = OAR_EMIT(b, "sum", OAR_INPUTS(oar_cast_like(b, is_correct, logits)));
  outputs[0] = oar_div(b, total, divisor_of(b, oar_cast_like(b, l.counted, logits)));
}

static const oar_op_def accuracy_op = {
    .type = "accuracy",
    .summary =
        "The fraction of samples whose label has the highest score on the last axis. Of equal "
        "scores, the first counts as the highest.",
    .inputs = {{"logits", OAR_FLOATING}, {"labels", OAR_INTEGER}},
    .outputs = {{"result"}},
    .attributes = {IGNORE_INDEX},
    .decompose = accuracy_decompose,
    .widens = true,
    .no_gradient = "it is piecewise constant",
};

OAR_FAMILY(oar_classification_ops, &cross_entropy_op, &accuracy_op);
