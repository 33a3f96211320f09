// Batch norm and group norm, which normalise [batch, channels, ...] and then scale and shift each
// channel. Their parameters may have another floating type than x, so these ops widen half types
// themselves instead of setting the `widens` trait.
#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "framework/ir/parameter.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

enum { X, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR };

static void add_per_channel(oar_builder *b, oar_op *op, size_t index, double initial) {
  const oar_type *x = &op->inputs[X]->type;
  const oar_type type = {.dtype = x->dtype, .rank = 1, .shape = {x->shape[1]}};
  const oar_initializer constant = {
      .size = sizeof constant, .type = OAR_INIT_CONSTANT, .value = initial};
  if (index == WEIGHT || index == BIAS) {
    oar_layer_parameter(b, op, index, &type, &constant);
  } else {
    oar_layer_statistic(b, op, index, &type, &constant);
  }
}

// Checks the shapes of the parameters that were passed in, and creates the weight and the bias.
static void add_affine(oar_builder *b, oar_op *op) {
  const oar_type *x = &op->inputs[X]->type;
  if (x->rank < 2) {
    oar_fail(b, "the input must be [batch, channels, ...], not %s",
             oar_value_shape_phrase(op->inputs[X]).text);
  }
  if (!(oar_float_attribute(op, "eps") >= 0)) oar_fail(b, "eps must not be negative");
  for (size_t i = WEIGHT; i < op->input_count && oar_builder_ok(b); i++) {
    const oar_value *given = op->inputs[i];
    if (!given ||
        oar_shapes_may_match(&given->type, &(oar_type){.rank = 1, .shape = {x->shape[1]}}))
      continue;
    oar_fail(b, "%s has shape %s, but must have an element for each channel of %s",
             op->def->inputs[i].name, oar_value_shape_phrase(given).text,
             oar_value_shape_phrase(op->inputs[X]).text);
  }
  if (!oar_builder_ok(b) || !oar_flag_attribute(op, "affine")) return;
  add_per_channel(b, op, WEIGHT, 1);
  add_per_channel(b, op, BIAS, 0);
}

// Casts a per-channel vector to the type of `x`, and reshapes it to broadcast against `x`.
static oar_value *along_channels(oar_builder *b, oar_value *vector, const oar_value *x) {
  return x ? oar_with_trailing_axes(b, oar_cast_like(b, vector, x), x->type.rank - 2) : NULL;
}

static oar_value *inverse_std(oar_builder *b, const oar_op *op, oar_value *variance) {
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
    double initial = i == RUNNING_VAR ? 1 : 0;
    if (oar_flag_attribute(op, "track_running_stats")) add_per_channel(b, op, i, initial);
    if (!op->inputs[i] || op->inputs[i]->op->state || !may_train(op)) continue;
    oar_fail(
        b, "%s must be a parameter, for training to update, unless attribute \"training\" is false",
        op->def->inputs[i].name);
  }
}

// Emits `type`, which is "sum" or "size", over every axis but the channel axis.
static oar_value *over_batch(oar_builder *b, const char *type, oar_value *x) {
  static const int64_t axes[OAR_MAX_RANK] = {0, 2, 3, 4, 5, 6, 7};
  if (!x) return NULL;
  return OAR_EMIT(b, type, OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INTS("axis", axes, (size_t)x->type.rank - 1)));
}

static oar_value *at_least_one(oar_builder *b, oar_value *count) {
  return oar_maximum(b, count, oar_scalar_like(b, count, 1));
}

// Emits each channel's mean, which is exact if the channel is constant. For float32, summing in
// float64 achieves that in one pass over x. For float64, a second pass corrects the mean.
static oar_value *channel_means(oar_builder *b, oar_value *x) {
  oar_value *count = at_least_one(b, oar_cast(b, over_batch(b, "size", x), OAR_FLOAT64));
  oar_value *mean = oar_div(b, over_batch(b, "sum", oar_cast(b, x, OAR_FLOAT64)), count);
  if (!x || x->type.dtype != OAR_FLOAT64) return oar_cast_like(b, mean, x);
  mean = oar_stop_gradient(b, mean);
  oar_value *rest = oar_sub(b, x, along_channels(b, mean, x));
  return oar_add(b, mean, oar_div(b, over_batch(b, "sum", rest), count));
}

// The values that both the op and its VJP emit. Common-subexpression elimination then computes them
// once.
typedef struct {
  oar_value *uses_batch;  // A bool scalar. If it is false, the running statistics normalise x.
  oar_value *count;       // The number of elements in a channel.
  oar_value *centred;     // x minus the mean that is in use.

  // These have one element for each channel.
  oar_value *mean;                // The batch's mean.
  oar_value *squared_deviations;  // The sum of the squares of `centred`.
  oar_value *inverse_std;         // 1 / sqrt(variance + eps), for the variance that is in use.
  oar_value *scale;               // inverse_std times the weight.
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
  s.squared_deviations = over_batch(b, "sum", oar_mul(b, s.centred, s.centred));
  oar_value *variance = oar_div(b, s.squared_deviations, at_least_one(b, s.count));
  s.inverse_std = inverse_std(b, op, batch_or_running(b, &s, variance, op->inputs[RUNNING_VAR]));
  s.scale = s.inverse_std;
  if (op->inputs[WEIGHT]) s.scale = oar_mul(b, s.scale, oar_cast_like(b, op->inputs[WEIGHT], x));
  return s;
}

// Moves a running statistic towards the batch's. It stays if the batch's statistics are not in use,
// or if the batch has too few elements to define this one.
static void update_running_statistic(oar_builder *b, const oar_op *op, const statistics *s,
                                     size_t index, oar_value *of_batch,
                                     oar_value *degrees_of_freedom) {
  oar_value *running = op->inputs[index], *unmoved = oar_widened(b, running);
  oar_value *target = oar_where(b, oar_is_positive(b, degrees_of_freedom),
                                oar_cast_like(b, of_batch, unmoved), unmoved);
  target = oar_where(b, s->uses_batch, target, unmoved);
  OAR_EMIT(b, "update", OAR_INPUTS(running, target), .attributes = oar_op_attribute(op, "momentum"),
           .attribute_count = 1);
}

static void batch_norm_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const statistics s = statistics_of(b, op);
  oar_value *y = oar_mul(b, s.centred, along_channels(b, s.scale, s.centred));
  if (op->inputs[BIAS]) y = oar_add(b, y, along_channels(b, op->inputs[BIAS], y));
  outputs[0] = oar_cast_like(b, y, op->inputs[X]);
  if (!op->inputs[RUNNING_MEAN] || !may_train(op)) return;
  oar_value *degrees_of_freedom = oar_add_scalar(b, s.count, -1);
  update_running_statistic(b, op, &s, RUNNING_MEAN, s.mean, s.count);
  update_running_statistic(b, op, &s, RUNNING_VAR,
                           oar_div(b, s.squared_deviations, at_least_one(b, degrees_of_freedom)),
                           degrees_of_freedom);
}

// dx = scale (g - mean(g) - centred mean(g centred) / variance). With the running statistics, which
// do not depend on x, it is only scale g.
static void batch_norm_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const statistics s = statistics_of(b, args->op);
  oar_value *g = oar_widened(b, args->output_grads[0]);
  oar_value *bias_grad = over_batch(b, "sum", g);
  oar_value *weight_grad =
      oar_mul(b, over_batch(b, "sum", oar_mul(b, g, s.centred)), s.inverse_std);
  if (args->inputs[BIAS]) input_grads[BIAS] = oar_cast_like(b, bias_grad, args->inputs[BIAS]);
  if (args->inputs[WEIGHT]) {
    input_grads[WEIGHT] = oar_cast_like(b, weight_grad, args->inputs[WEIGHT]);
  }
  if (args->stop_gradients[X]) return;

  oar_value *count = at_least_one(b, s.count);
  oar_value *mean_term = along_channels(b, oar_div(b, bias_grad, count), g);
  oar_value *variance_term =
      along_channels(b, oar_div(b, oar_mul(b, weight_grad, s.inverse_std), count), g);
  oar_value *residual = oar_sub(b, oar_sub(b, g, mean_term), oar_mul(b, s.centred, variance_term));
  oar_value *dx =
      oar_mul(b, oar_where(b, s.uses_batch, residual, g), along_channels(b, s.scale, g));
  input_grads[X] = oar_cast_like(b, dx, args->inputs[X]);
}

// clang-format off
#define AFFINE_INPUTS                                               \
  {"x", OAR_FLOATING}, {"weight", OAR_FLOATING, OAR_PORT_OPTIONAL}, \
  {"bias", OAR_FLOATING, OAR_PORT_OPTIONAL}
#define EPS {OAR_FLOAT("eps", 1e-5), .summary = "What is added to the variance."}
#define AFFINE {OAR_FLAG("affine", true), .summary = "Whether to create a weight and a bias."}
// clang-format on

static const oar_op_def batch_norm_op = {
    .type = "batch_norm",
    .summary =
        "Normalises each channel of x, [batch, channels, ...], then scales and shifts it. Training "
        "uses the statistics of the global batch, and updates the running statistics. Inference "
        "uses the running statistics, and so does a frozen layer, whose weight and bias no "
        "optimizer trains (see is_training). It creates NAME.weight, NAME.bias, NAME.running_mean "
        "and NAME.running_var, unless they are passed in.",
    .inputs = {AFFINE_INPUTS,
               {"running_mean", OAR_FLOATING, OAR_PORT_OPTIONAL},
               {"running_var", OAR_FLOATING, OAR_PORT_OPTIONAL}},
    .outputs = {{"result"}},
    .attributes = {EPS,
                   {OAR_FLOAT("momentum", 0.1),
                    .summary =
                        "The weight of the batch's statistics in each update of the running ones."},
                   AFFINE,
                   {OAR_FLAG("track_running_stats", true),
                    .summary = "Whether to create running statistics. Without them, inference also "
                               "uses the batch's statistics."},
                   {OAR_FLAG("training", false), OAR_OPTIONAL,
                    "If set, both training and inference use the batch's statistics (true) or the "
                    "running ones (false)."}},
    .add_parameters = batch_norm_add_parameters,
    .decompose = batch_norm_decompose,
    .vjp = batch_norm_vjp,
};

// ---- Group norm ---------------------------------------------------------------------------------

// The large tensors are only summed over their pixels, which works in any layout. The groups are
// formed from those sums, which are [batch, channels].

static oar_value *over_pixels(oar_builder *b, oar_value *x) {
  static const int64_t axes[OAR_MAX_RANK] = {2, 3, 4, 5, 6, 7};
  if (!x || x->type.rank == 2) return x;
  return OAR_EMIT(b, "sum", OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INTS("axis", axes, (size_t)x->type.rank - 2)));
}

static oar_value *along_pixels(oar_builder *b, const oar_op *op, oar_value *per_channel) {
  return oar_with_trailing_axes(b, per_channel, op->inputs[X]->type.rank - 2);
}

// Turns each channel's sum over the pixels into the mean over its whole group.
static oar_value *group_means(oar_builder *b, const oar_op *op, oar_value *sums) {
  static const int64_t axes[OAR_MAX_RANK] = {1, 2, 3, 4, 5, 6, 7};
  oar_value *x = op->inputs[X], *groups = oar_int64(b, oar_int_attribute(op, "num_groups"));
  oar_value *sample = OAR_EMIT(b, "size", OAR_INPUTS(x),
                               OAR_ATTRIBUTES(OAR_INTS("axis", axes, (size_t)x->type.rank - 1)));
  oar_value *count = oar_cast_like(b, oar_floor_divide(b, sample, groups), sums);
  oar_value *sizes[] = {oar_size_along(b, x, 0), groups,
                        oar_floor_divide(b, oar_size_along(b, x, 1), groups)};
  oar_value *grouped = oar_reshape_from(b, sums, sizes, 3);
  oar_value *means = oar_div(b, oar_reduce(b, "sum", grouped, -1), at_least_one(b, count));
  return oar_reshape_like(b, oar_broadcast_like(b, means, grouped), sums);
}

// The mean is subtracted in two parts, because its rounding error matters if the spread is small.
static oar_value *centre_groups(oar_builder *b, const oar_op *op, oar_value *x) {
  oar_value *mean = group_means(b, op, over_pixels(b, oar_cast(b, x, OAR_FLOAT64)));
  oar_value *rounded = oar_stop_gradient(b, oar_cast_like(b, mean, x));
  oar_value *residual = oar_sub(b, x, along_pixels(b, op, rounded));
  oar_value *rest = x && x->type.dtype == OAR_FLOAT64
                        ? group_means(b, op, over_pixels(b, residual))
                        : oar_cast_like(b, oar_sub(b, mean, oar_cast_like(b, rounded, mean)), x);
  return oar_sub(b, residual, along_pixels(b, op, rest));
}

// The values that both the op and its VJP emit.
typedef struct {
  oar_value *centred;      // x minus its group's mean.
  oar_value *inverse_std;  // [batch, channels]
} group_statistics;

static group_statistics group_statistics_of(oar_builder *b, const oar_op *op) {
  oar_value *centred = centre_groups(b, op, oar_widened(b, op->inputs[X]));
  oar_value *variance = group_means(b, op, over_pixels(b, oar_mul(b, centred, centred)));
  return (group_statistics){.centred = centred, .inverse_std = inverse_std(b, op, variance)};
}

static oar_value *times_weight(oar_builder *b, const oar_op *op, oar_value *per_channel) {
  oar_value *weight = op->inputs[WEIGHT];
  return weight ? oar_mul(b, per_channel, oar_cast_like(b, weight, per_channel)) : per_channel;
}

static void group_norm_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_require_groups(b, op->inputs[X]->type.shape[1], oar_int_attribute(op, "num_groups"));
  const group_statistics s = group_statistics_of(b, op);
  oar_value *y = oar_mul(b, s.centred, along_pixels(b, op, times_weight(b, op, s.inverse_std)));
  if (op->inputs[BIAS]) y = oar_add(b, y, along_channels(b, op->inputs[BIAS], y));
  outputs[0] = oar_cast_like(b, y, op->inputs[X]);
}

// With h = g weight, dx = inverse_std (h - mean(h) - centred mean(h centred) / variance).
static void group_norm_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op *op = args->op;
  const group_statistics s = group_statistics_of(b, op);
  oar_value *g = oar_widened(b, args->output_grads[0]);
  oar_value *of_sample[] = {
      [WEIGHT] = oar_mul(b, over_pixels(b, oar_mul(b, g, s.centred)), s.inverse_std),
      [BIAS] = over_pixels(b, g)};
  for (size_t i = WEIGHT; i <= BIAS; i++) {
    if (!args->inputs[i]) continue;
    oar_value *total =
        OAR_EMIT(b, "sum", OAR_INPUTS(of_sample[i]), OAR_ATTRIBUTES(OAR_INT("axis", 0)));
    input_grads[i] = oar_cast_like(b, total, args->inputs[i]);
  }
  if (args->stop_gradients[X]) return;

  oar_value *mean_term = group_means(b, op, times_weight(b, op, of_sample[BIAS]));
  oar_value *variance_term =
      oar_mul(b, group_means(b, op, times_weight(b, op, of_sample[WEIGHT])), s.inverse_std);
  oar_value *h = op->inputs[WEIGHT] ? oar_mul(b, g, along_channels(b, op->inputs[WEIGHT], g)) : g;
  oar_value *residual = oar_sub(b, oar_sub(b, h, along_pixels(b, op, mean_term)),
                                oar_mul(b, s.centred, along_pixels(b, op, variance_term)));
  oar_value *dx = oar_mul(b, residual, along_pixels(b, op, s.inverse_std));
  input_grads[X] = oar_cast_like(b, dx, args->inputs[X]);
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
    .vjp = group_norm_vjp,
};

OAR_FAMILY(oar_channel_norm_ops, &batch_norm_op, &group_norm_op);
