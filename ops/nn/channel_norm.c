// Normalisations of [batch, channels, ...] that scale and shift each channel. Their parameters may
// have another floating type than x, so they widen half types themselves.
#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "framework/ir/parameter.h"
#include "ops/math/stable_reductions.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

enum { X, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR };

static void add_per_channel(oar_builder *b, oar_op *op, size_t index, double start) {
  const oar_type *x = &op->inputs[X]->type;
  const oar_type type = {x->dtype, 1, {x->shape[1]}};
  const oar_initializer constant = {sizeof constant, OAR_INIT_CONSTANT, .value = start};
  (index < RUNNING_MEAN ? oar_layer_parameter : oar_layer_statistic)(b, op, index, &type,
                                                                     &constant);
}

static void add_affine(oar_builder *b, oar_op *op) {
  const oar_type *x = &op->inputs[X]->type;
  if (x->rank < 2) {
    oar_fail(b, "the input must be [batch, channels, ...], not %s",
             oar_value_shape_phrase(op->inputs[X]).text);
  }
  if (!(oar_float_attribute(op, "eps") >= 0)) oar_fail(b, "eps must not be negative");
  for (size_t i = WEIGHT; i < op->input_count && oar_builder_ok(b); i++) {
    const oar_value *given = op->inputs[i];
    if (!given || oar_shapes_may_match(&given->type, &(oar_type){0, 1, {x->shape[1]}})) continue;
    oar_fail(b, "%s has shape %s, but must have an element for each channel of %s",
             op->def->inputs[i].name, oar_value_shape_phrase(given).text,
             oar_value_shape_phrase(op->inputs[X]).text);
  }
  if (!oar_builder_ok(b) || !oar_flag_attribute(op, "affine")) return;
  add_per_channel(b, op, WEIGHT, 1);
  add_per_channel(b, op, BIAS, 0);
}

// A vector over the channels, in the type of `x` and ready to broadcast against it.
static oar_value *along_channels(oar_builder *b, oar_value *vector, const oar_value *x) {
  return x ? oar_with_trailing_axes(b, oar_cast_like(b, vector, x), x->type.rank - 2) : NULL;
}

static oar_value *inverse_deviation(oar_builder *b, const oar_op *op, oar_value *variance) {
  oar_value *deviation = oar_sqrt(b, oar_add_scalar(b, variance, oar_float_attribute(op, "eps")));
  return oar_div(b, oar_scalar_like(b, variance, 1), deviation);
}

// ---- Batch norm ---------------------------------------------------------------------------------

static bool may_train(const oar_op *op) {
  const oar_attribute *forced = oar_op_attribute(op, "training");
  return !forced || forced->b;
}

static void batch_norm_add_parameters(oar_builder *b, oar_op *op) {
  add_affine(b, op);
  double momentum = oar_float_attribute(op, "momentum");
  if (!(momentum >= 0 && momentum <= 1)) {
    oar_fail(b, "momentum %s is outside [0, 1]", oar_number(momentum).text);
  }
  if (!op->inputs[RUNNING_MEAN] != !op->inputs[RUNNING_VAR]) {
    oar_fail(b, "pass both running_mean and running_var, or neither");
  }
  for (size_t i = RUNNING_MEAN; i <= RUNNING_VAR && oar_builder_ok(b); i++) {
    if (oar_flag_attribute(op, "track_running_stats")) add_per_channel(b, op, i, i == RUNNING_VAR);
    if (!op->inputs[i] || op->inputs[i]->op->state || !may_train(op)) continue;
    oar_fail(
        b, "%s must be a parameter, for training to update, unless attribute \"training\" is false",
        op->def->inputs[i].name);
  }
}

// "sum" or "size", over every axis but the channels'.
static oar_value *over_batch(oar_builder *b, const char *type, oar_value *x) {
  static const int64_t axes[OAR_MAX_RANK] = {0, 2, 3, 4, 5, 6, 7};
  if (!x) return NULL;
  return OAR_EMIT(b, type, OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INTS("axis", axes, (size_t)x->type.rank - 1)));
}

static oar_value *at_least_one(oar_builder *b, oar_value *count) {
  return oar_maximum(b, count, oar_scalar_like(b, count, 1));
}

// Each channel's mean, which for a constant channel is that very number. Summing float32 in float64
// achieves this in one pass over x. float64 itself is corrected by a second.
static oar_value *channel_means(oar_builder *b, oar_value *x) {
  oar_value *count = at_least_one(b, oar_cast(b, over_batch(b, "size", x), OAR_FLOAT64));
  oar_value *mean = oar_div(b, over_batch(b, "sum", oar_cast(b, x, OAR_FLOAT64)), count);
  if (!x || x->type.dtype != OAR_FLOAT64) return oar_cast_like(b, mean, x);
  mean = oar_stop_gradient(b, mean);
  oar_value *rest = oar_sub(b, x, along_channels(b, mean, x));
  return oar_add(b, mean, oar_div(b, over_batch(b, "sum", rest), count));
}

// What the op and its VJP both work out, which the passes then do once. All is per channel, but for
// the last.
typedef struct {
  oar_value *uses_batch;     // A bool scalar: if not, it normalises by the running statistics.
  oar_value *count;          // Of the elements in a channel.
  oar_value *mean, *spread;  // The batch's. The latter is the sum of squared deviations.
  oar_value *inverse_deviation, *gain;
  oar_value *centred;
} statistics;

static oar_value *batch_or_running(oar_builder *b, const statistics *s, oar_value *of_batch,
                                   oar_value *running) {
  if (!running) return of_batch;
  return oar_where(b, s->uses_batch, of_batch,
                   oar_cast_like(b, oar_stop_gradient(b, running), of_batch));
}

static oar_value *uses_batch(oar_builder *b, const oar_op *op) {
  oar_value *const *x = op->inputs;
  if (!x[RUNNING_MEAN] || oar_op_attribute(op, "training")) {
    return oar_scalar(b, OAR_BOOL, !x[RUNNING_MEAN] || may_train(op));
  }
  return OAR_EMIT(b, "is_training", OAR_INPUTS(x[WEIGHT], x[BIAS], x[RUNNING_MEAN]));
}

static statistics statistics_of(oar_builder *b, const oar_op *op) {
  oar_value *x = oar_widened(b, op->inputs[X]);
  statistics s = {.uses_batch = uses_batch(b, op)};
  s.count = oar_cast_like(b, over_batch(b, "size", x), x);
  s.mean = channel_means(b, x);
  oar_value *mean = batch_or_running(b, &s, s.mean, op->inputs[RUNNING_MEAN]);
  s.centred = oar_sub(b, x, along_channels(b, mean, x));
  s.spread = over_batch(b, "sum", oar_mul(b, s.centred, s.centred));
  oar_value *variance = oar_div(b, s.spread, at_least_one(b, s.count));
  s.inverse_deviation =
      inverse_deviation(b, op, batch_or_running(b, &s, variance, op->inputs[RUNNING_VAR]));
  s.gain = s.inverse_deviation;
  if (op->inputs[WEIGHT]) s.gain = oar_mul(b, s.gain, oar_cast_like(b, op->inputs[WEIGHT], x));
  return s;
}

// Moves a running statistic towards the batch's, if that is in use and has enough elements to
// exist.
static void track(oar_builder *b, const oar_op *op, const statistics *s, size_t index,
                  oar_value *of_batch, oar_value *degrees_of_freedom) {
  oar_value *running = op->inputs[index], *unmoved = oar_widened(b, running);
  oar_value *target = oar_where(b, oar_is_positive(b, degrees_of_freedom),
                                oar_cast_like(b, of_batch, unmoved), unmoved);
  target = oar_where(b, s->uses_batch, target, unmoved);
  OAR_EMIT(b, "update", OAR_INPUTS(running, target), .attributes = oar_op_attribute(op, "momentum"),
           .attribute_count = 1);
}

static void batch_norm_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const statistics s = statistics_of(b, op);
  oar_value *y = oar_mul(b, s.centred, along_channels(b, s.gain, s.centred));
  if (op->inputs[BIAS]) y = oar_add(b, y, along_channels(b, op->inputs[BIAS], y));
  outputs[0] = oar_cast_like(b, y, op->inputs[X]);
  if (!op->inputs[RUNNING_MEAN] || !may_train(op)) return;
  oar_value *freedom = oar_add_scalar(b, s.count, -1);
  track(b, op, &s, RUNNING_MEAN, s.mean, s.count);
  track(b, op, &s, RUNNING_VAR, oar_div(b, s.spread, at_least_one(b, freedom)), freedom);
}

// dx = gain (g - mean(g) - centred mean(g centred) / variance), less the means if the statistics
// are not the batch's.
static void batch_norm_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const statistics s = statistics_of(b, args->op);
  oar_value *g = oar_widened(b, args->output_grads[0]);
  oar_value *of_bias = over_batch(b, "sum", g);
  oar_value *of_weight =
      oar_mul(b, over_batch(b, "sum", oar_mul(b, g, s.centred)), s.inverse_deviation);
  if (args->inputs[BIAS]) input_grads[BIAS] = oar_cast_like(b, of_bias, args->inputs[BIAS]);
  if (args->inputs[WEIGHT]) input_grads[WEIGHT] = oar_cast_like(b, of_weight, args->inputs[WEIGHT]);
  if (args->stop_gradients[X]) return;

  oar_value *count = at_least_one(b, s.count);
  oar_value *level = along_channels(b, oar_div(b, of_bias, count), g);
  oar_value *slope =
      along_channels(b, oar_div(b, oar_mul(b, of_weight, s.inverse_deviation), count), g);
  oar_value *residual = oar_sub(b, oar_sub(b, g, level), oar_mul(b, s.centred, slope));
  oar_value *dx = oar_mul(b, oar_where(b, s.uses_batch, residual, g), along_channels(b, s.gain, g));
  input_grads[X] = oar_cast_like(b, dx, args->inputs[X]);
}

// clang-format off
#define AFFINE_INPUTS                                                     \
  {"x", OAR_FLOATING}, {"weight", OAR_FLOATING, OAR_PORT_OPTIONAL},       \
  {"bias", OAR_FLOATING, OAR_PORT_OPTIONAL}
#define EPS {OAR_FLOAT("eps", 1e-5), .summary = "What is added to the variance."}
#define AFFINE {OAR_FLAG("affine", true), .summary = "Whether to create a weight and a bias."}
// clang-format on

static const oar_op_def batch_norm_op = {
    .type = "batch_norm",
    .summary =
        "Normalises each channel of x, [batch, channels, ...], then scales and shifts it. Training "
        "uses the global batch's statistics and updates the running ones, which inference uses. So "
        "does a frozen layer, whose weight and bias nothing trains: see is_training. It "
        "creates NAME.weight, NAME.bias, NAME.running_mean and NAME.running_var, unless they are "
        "passed in.",
    .inputs = {AFFINE_INPUTS,
               {"running_mean", OAR_FLOATING, OAR_PORT_OPTIONAL},
               {"running_var", OAR_FLOATING, OAR_PORT_OPTIONAL}},
    .outputs = {{"result"}},
    .attributes = {EPS,
                   {OAR_FLOAT("momentum", 0.1),
                    .summary = "The batch's share in the new running statistics."},
                   AFFINE,
                   {OAR_FLAG("track_running_stats", true),
                    .summary = "Whether to create them. Without any, both forms use the batch's."},
                   {OAR_FLAG("training", false), OAR_OPTIONAL,
                    "Forces the batch's statistics or the running ones in both forms."}},
    .add_parameters = batch_norm_add_parameters,
    .decompose = batch_norm_decompose,
    .vjp = batch_norm_vjp,
};

// ---- Group norm ---------------------------------------------------------------------------------

static void group_norm_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  static const int64_t axes[OAR_MAX_RANK] = {1, 2, 3, 4, 5, 6, 7};
  oar_value *x = oar_widened(b, op->inputs[X]);
  if (!x) return;
  oar_require_groups(b, x->type.shape[1], oar_int_attribute(op, "num_groups"));
  oar_value *groups = oar_int64(b, oar_int_attribute(op, "num_groups"));
  oar_value *sample = OAR_EMIT(b, "size", OAR_INPUTS(x),
                               OAR_ATTRIBUTES(OAR_INTS("axis", axes, (size_t)x->type.rank - 1)));
  oar_value *sizes[] = {oar_size_along(b, x, 0), groups, oar_floor_divide(b, sample, groups)};
  oar_value *grouped = oar_reshape_from(b, x, sizes, 3);

  oar_value *centred = oar_subtract_mean(b, grouped, &(oar_attribute)OAR_INT("axis", -1));
  oar_value *variance = oar_reduce(b, "mean", oar_mul(b, centred, centred), -1);
  oar_value *y = oar_reshape_like(b, oar_mul(b, centred, inverse_deviation(b, op, variance)), x);
  if (op->inputs[WEIGHT]) y = oar_mul(b, y, along_channels(b, op->inputs[WEIGHT], x));
  if (op->inputs[BIAS]) y = oar_add(b, y, along_channels(b, op->inputs[BIAS], x));
  outputs[0] = oar_cast_like(b, y, op->inputs[X]);
}

static const oar_op_def group_norm_op = {
    .type = "group_norm",
    .summary =
        "Normalises each group of channels in each sample of x, [batch, channels, ...], then "
        "scales and shifts each channel. It creates NAME.weight and NAME.bias, unless they are "
        "passed in.",
    .inputs = {AFFINE_INPUTS},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("num_groups", 1), OAR_REQUIRED, "How many equal groups there are."},
                   EPS,
                   AFFINE},
    .add_parameters = add_affine,
    .decompose = group_norm_decompose,
};

OAR_FAMILY(oar_channel_norm_ops, &batch_norm_op, &group_norm_op);
