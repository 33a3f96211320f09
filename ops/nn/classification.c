// The loss and the metric of class scores, which lie along the last axis.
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
  {OAR_INT("ignore_index", -100), .summary = "A label that marks a sample as not counting."}
// clang-format on

// The labels of a classification, checked against the number of classes.
typedef struct {
  oar_value *labels;   // int64, like `counted` without the class axis.
  oar_value *counted;  // Whether each label is other than ignore_index.
  oar_value *classes;
} labelling;

static labelling read_labels(oar_builder *b, const oar_op *op) {
  oar_value *logits = op->inputs[LOGITS];
  oar_type rows = logits->type;
  rows.rank--;
  if (!oar_shapes_may_match(&rows, &op->inputs[LABELS]->type)) {
    oar_fail(b, "labels of shape %s do not fit scores of shape %s, whose last axis is the class",
             oar_value_shape_phrase(op->inputs[LABELS]).text, oar_value_shape_phrase(logits).text);
  }
  labelling result = {.classes = oar_size_along(b, logits, -1)};
  oar_value *labels = oar_cast(b, op->inputs[LABELS], OAR_INT64);
  result.counted = oar_not_equal(b, labels, oar_int64(b, oar_int_attribute(op, "ignore_index")));
  result.labels = oar_checked_indices(b, labels, result.counted, result.classes, "label");
  return result;
}

// Whether each score is that of its sample's label.
static oar_value *is_labelled(oar_builder *b, const labelling *l) {
  return oar_equal(b, oar_iota(b, l->classes),
                   oar_expand_dims(b, oar_cast(b, l->labels, OAR_INT32), -1));
}

// The sum of some weights, but 1 for 0, so that a mean over nothing is 0.
static oar_value *divisor_of(oar_builder *b, oar_value *weights) {
  oar_value *total = OAR_EMIT(b, "sum", OAR_INPUTS(weights));
  oar_value *is_zero = oar_equal(b, total, oar_scalar_like(b, total, 0));
  return oar_where(b, is_zero, oar_scalar_like(b, total, 1), total);
}

static oar_value *over_classes(oar_builder *b, oar_value *x) {
  return OAR_EMIT(b, "sum", OAR_INPUTS(x), OAR_ATTRIBUTES(OAR_INT("axis", -1)));
}

// A sample's loss is -sum(mass * log_softmax(logits)).
typedef struct {
  oar_value *logits;
  oar_value *given;    // Each class's probability, by the labels.
  oar_value *smooth;   // The same after smoothing.
  oar_value *mass;     // That times the class's weight.
  oar_value *divisor;  // Of a mean.
  // These are NULL if labels are probabilities.
  oar_value *counted;      // Whether each sample counts.
  oar_value *is_labelled;  // Whether each class is its sample's.
} objective;

static void check_settings(oar_builder *b, const oar_op *op) {
  const oar_type *scores = &op->inputs[LOGITS]->type;
  const oar_value *weight = op->inputs[WEIGHT];
  double smoothing = oar_float_attribute(op, "label_smoothing");
  if (!(smoothing >= 0 && smoothing <= 1)) {
    oar_fail(b, "label_smoothing %s is outside [0, 1]", oar_number(smoothing).text);
  }
  if (!scores->rank) {
    oar_fail(b, "the scores are a scalar, with no axis of classes");
  } else if (weight && !oar_shapes_may_match(
                           &weight->type, &(oar_type){0, 1, {scores->shape[scores->rank - 1]}})) {
    oar_fail(b,
             "a weight of shape %s does not fit scores of shape %s, whose last axis is the class",
             oar_value_shape_phrase(weight).text, oar_value_shape_phrase(op->inputs[LOGITS]).text);
  }
}

static void read_probabilities(oar_builder *b, const oar_op *op, objective *o) {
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
  o->given = oar_widened(b, op->inputs[LABELS]);
  o->divisor = divisor_of(b, oar_full_like(b, over_classes(b, o->given), 1));
}

static objective objective_of(oar_builder *b, const oar_op *op) {
  check_settings(b, op);
  oar_value *weight = oar_widened(b, op->inputs[WEIGHT]);
  objective o = {oar_widened(b, op->inputs[LOGITS])};
  if (oar_is_floating(op->inputs[LABELS]->type.dtype)) {
    read_probabilities(b, op, &o);
  } else {
    labelling l = read_labels(b, op);
    o.counted = l.counted;
    o.is_labelled = is_labelled(b, &l);
    o.given = oar_cast_like(b, o.is_labelled, o.logits);
    o.divisor = divisor_of(
        b, weight ? oar_masked(b, l.counted, over_classes(b, oar_mul(b, o.given, weight)))
                  : oar_cast_like(b, l.counted, o.logits));
  }
  o.smooth = o.given;
  double smoothing = oar_float_attribute(op, "label_smoothing");
  if (smoothing > 0) {
    oar_value *classes = oar_cast_like(b, oar_size_along(b, o.logits, -1), o.logits);
    oar_value *share = oar_div(b, oar_scalar_like(b, classes, smoothing), classes);
    o.smooth = oar_add(b, oar_scaled(b, o.given, 1 - smoothing), share);
  }
  o.mass = weight ? oar_mul(b, o.smooth, weight) : o.smooth;
  return o;
}

// mass * x, where x may be infinite if there is no mass.
static oar_value *weighed(oar_builder *b, oar_value *mass, oar_value *x) {
  oar_value *matters = oar_not_equal(b, mass, oar_scalar_like(b, mass, 0));
  return oar_mul(b, mass, oar_masked(b, matters, x));
}

// -log_softmax at each sample's label alone, which costs less than all of it. With s that class's
// shifted score, it is log1p(expm1(s) + the other exponentials) - s, and a tiny one is not lost.
static oar_value *surprise_at_labels(oar_builder *b, const objective *o) {
  const oar_shifted_logits s = oar_shift_logits(b, o->logits, -1);
  oar_value *zero = oar_scalar_like(b, o->logits, 0);
  oar_value *own = oar_reduce(b, "sum", oar_where(b, o->is_labelled, s.shifted, zero), -1);
  oar_value *others =
      oar_reduce(b, "sum", oar_where(b, o->is_labelled, zero, oar_exp(b, s.shifted)), -1);
  oar_value *excess = oar_add(b, OAR_EMIT(b, "expm1", OAR_INPUTS(own)), others);
  oar_value *log_total = OAR_EMIT(b, "log1p", OAR_INPUTS(oar_masked(b, s.has_mass, excess)));
  return oar_reshape_like(b, oar_sub(b, log_total, own), o->counted);
}

static oar_value *sample_losses(oar_builder *b, const oar_op *op, const objective *o) {
  if (!o->is_labelled || o->smooth != o->given) {
    oar_value *log_p = OAR_EMIT(b, "log_softmax", OAR_INPUTS(o->logits));
    return oar_neg(b, over_classes(b, weighed(b, o->mass, log_p)));
  }
  oar_value *surprise = surprise_at_labels(b, o);
  return op->inputs[WEIGHT] ? weighed(b, over_classes(b, o->mass), surprise) : surprise;
}

static void cross_entropy_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  objective o = objective_of(b, op);
  outputs[0] = sample_losses(b, op, &o);
  if (o.counted) outputs[0] = oar_masked(b, o.counted, outputs[0]);
  if (oar_attribute_is(op, "reduction", "none")) return;
  outputs[0] = OAR_EMIT(b, "sum", OAR_INPUTS(outputs[0]));
  if (oar_attribute_is(op, "reduction", "mean")) outputs[0] = oar_div(b, outputs[0], o.divisor);
}

// g times a slope for each score, in the samples that count, as the gradient of an input.
static oar_value *gradient_for(oar_builder *b, const objective *o, oar_value *g, oar_value *slope,
                               oar_value *input) {
  oar_value *terms = oar_mul(b, slope, g);
  if (o->counted) terms = oar_masked(b, oar_expand_dims(b, o->counted, -1), terms);
  return oar_cast_like(b, oar_sum_like(b, terms, input), input);
}

// d logits = sum(mass) softmax(logits) - mass. The loss is linear in the mass.
static void cross_entropy_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op *op = args->op;
  oar_value *weight = args->inputs[WEIGHT];
  objective o = objective_of(b, op);
  bool is_mean = oar_attribute_is(op, "reduction", "mean");
  oar_value *g = oar_widened(b, args->output_grads[0]);
  if (is_mean) g = oar_div(b, g, o.divisor);
  if (oar_attribute_is(op, "reduction", "none")) g = oar_expand_dims(b, g, -1);

  oar_value *expected = OAR_EMIT(b, "softmax", OAR_INPUTS(o.logits));
  if (weight || !o.counted) expected = oar_mul(b, expected, oar_reduce(b, "sum", o.mass, -1));
  input_grads[LOGITS] = gradient_for(b, &o, g, oar_sub(b, expected, o.mass), args->inputs[LOGITS]);
  if (args->stop_gradients[LABELS] && args->stop_gradients[WEIGHT]) return;

  oar_value *surprise = oar_neg(b, OAR_EMIT(b, "log_softmax", OAR_INPUTS(o.logits)));
  if (!args->stop_gradients[LABELS]) {
    oar_value *slope = oar_scaled(b, surprise, 1 - oar_float_attribute(op, "label_smoothing"));
    if (weight) slope = oar_mul(b, slope, oar_widened(b, weight));
    input_grads[LABELS] = gradient_for(b, &o, g, slope, args->inputs[LABELS]);
  }
  if (args->stop_gradients[WEIGHT]) return;
  oar_value *slope = oar_mul(b, o.smooth, surprise);
  if (is_mean && o.counted) {  // The weights are in the divisor too.
    slope = oar_sub(b, slope, oar_mul(b, o.given, oar_widened(b, args->outputs[0])));
  }
  input_grads[WEIGHT] = gradient_for(b, &o, g, slope, weight);
}

static const oar_op_def cross_entropy_op = {
    .type = "cross_entropy",
    .summary =
        "The negative log-probability of each label, from class scores along the last axis. Labels "
        "are class numbers or, if floating, probabilities in the scores' shape. weight has a "
        "factor "
        "for each class. A mean divides by the weight of the class numbers that count, and is 0 if "
        "none do. A label out of range fails the step.",
    .inputs = {{"logits", OAR_FLOATING},
               {"labels", OAR_NUMERIC},
               {"weight", OAR_FLOATING, OAR_PORT_OPTIONAL}},
    .outputs = {{"loss"}},
    .attributes = {IGNORE_INDEX,
                   OAR_LOSS_REDUCTION,
                   {OAR_FLOAT("label_smoothing", 0),
                    .summary = "The share of each label that is spread over all classes."}},
    .decompose = cross_entropy_decompose,
    .widens = true,
    .vjp = cross_entropy_vjp,
};

static void accuracy_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *logits = op->inputs[LOGITS];
  labelling l = read_labels(b, op);
  oar_value *guess = OAR_EMIT(b, "argmax", OAR_INPUTS(logits), OAR_ATTRIBUTES(OAR_INT("axis", -1)));
  oar_value *right = oar_and(b, l.counted, oar_equal(b, guess, l.labels));
  oar_value *total = OAR_EMIT(b, "sum", OAR_INPUTS(oar_cast_like(b, right, logits)));
  outputs[0] = oar_div(b, total, divisor_of(b, oar_cast_like(b, l.counted, logits)));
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

OAR_FAMILY(oar_classification_ops, &cross_entropy_op, &accuracy_op);
