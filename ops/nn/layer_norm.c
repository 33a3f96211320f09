// Layers that normalise each sample's features: layer_norm, and rms_norm, which does not centre.
#include <float.h>
#include <string.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "framework/ir/parameter.h"
#include "ops/math/stable_reductions.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

enum { X, WEIGHT, BIAS };

// clang-format off
#define AXIS \
  {OAR_INT("axis", -1), .summary = "The first axis to normalise over. All later axes are included."}
#define AFFINE \
  {OAR_FLAG("elementwise_affine", true), .summary = "Whether to create any parameters."}
// clang-format on

// rms_norm shares these rules, but neither subtracts the mean nor has a bias.
static bool is_layer_norm(const oar_op *op) { return strcmp(op->def->type, "layer_norm") == 0; }

static oar_type features_of(oar_builder *b, const oar_op *op) {
  const oar_type *x = &op->inputs[X]->type;
  oar_type features = {.dtype = x->dtype};
  int first = oar_resolve_axis(b, oar_int_attribute(op, "axis"), x->rank);
  for (int axis = first; axis < x->rank; axis++) features.shape[features.rank++] = x->shape[axis];
  return features;
}

static void norm_add_parameters(oar_builder *b, oar_op *op) {
  const oar_type features = features_of(b, op);
  const oar_initializer ones = {.size = sizeof ones, .type = OAR_INIT_CONSTANT, .value = 1};
  const oar_initializer zeros = {.size = sizeof zeros, .type = OAR_INIT_CONSTANT};
  if (!oar_flag_attribute(op, "elementwise_affine")) return;
  oar_layer_parameter(b, op, WEIGHT, &features, &ones);
  if (is_layer_norm(op) && oar_flag_attribute(op, "bias")) {
    oar_layer_parameter(b, op, BIAS, &features, &zeros);
  }
}

static void norm_infer(oar_builder *b, oar_op *op) {
  const oar_type features = features_of(b, op);
  const oar_attribute *eps = oar_op_attribute(op, "eps");
  if (eps && !(eps->f >= 0)) oar_fail(b, "eps must be at least 0, not %s", oar_number(eps->f).text);
  oar_require_one_dtype(b, op, 0, op->input_count);
  for (size_t i = WEIGHT; i < op->input_count; i++) {
    if (!op->inputs[i] || oar_shapes_may_match(&op->inputs[i]->type, &features)) continue;
    oar_fail(b, "the %s has shape %s, but the features have %s", op->def->inputs[i].name,
             oar_value_shape_phrase(op->inputs[i]).text,
             oar_sizes_phrase(&b->graph->sizes, features.shape, features.rank).text);
  }
  op->outputs[0]->type = op->inputs[X]->type;
}

static oar_attribute feature_axes(oar_builder *b, const oar_op *op) {
  static const int64_t last_axes[OAR_MAX_RANK] = {-8, -7, -6, -5, -4, -3, -2, -1};
  size_t count = (size_t)features_of(b, op).rank;
  return (oar_attribute)OAR_INTS("axis", last_axes + OAR_MAX_RANK - count, count);
}

static oar_value *feature_mean(oar_builder *b, const oar_op *op, oar_value *x) {
  return OAR_EMIT(b, "mean", OAR_INPUTS(x),
                  OAR_ATTRIBUTES(feature_axes(b, op), OAR_FLAG("keepdims", true)));
}

typedef struct {
  oar_value *x_hat;        // The normalised input, before the weight and the bias are applied.
  oar_value *inverse_std;  // What each sample was multiplied by.
} normalized;

static normalized normalize(oar_builder *b, const oar_op *op) {
  const oar_attribute *given = oar_op_attribute(op, "eps");
  bool is_double = op->inputs[X]->type.dtype == OAR_FLOAT64;
  double machine_epsilon = is_double ? DBL_EPSILON : FLT_EPSILON;
  double eps = given ? given->f : machine_epsilon;
  const oar_attribute axes = feature_axes(b, op);
  oar_value *x = is_layer_norm(op) ? oar_subtract_mean(b, op->inputs[X], &axes) : op->inputs[X];
  oar_value *mean_square = feature_mean(b, op, oar_mul(b, x, x));
  oar_value *inverse_std = OAR_EMIT(b, "rsqrt", OAR_INPUTS(oar_add_scalar(b, mean_square, eps)));
  return (normalized){.x_hat = oar_mul(b, x, inverse_std), .inverse_std = inverse_std};
}

static void norm_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = normalize(b, op).x_hat;
  if (op->inputs[WEIGHT]) outputs[0] = oar_mul(b, outputs[0], op->inputs[WEIGHT]);
  if (is_layer_norm(op) && op->inputs[BIAS]) outputs[0] = oar_add(b, outputs[0], op->inputs[BIAS]);
}

// With h = g weight, dx = inverse_std (h - x_hat mean(h x_hat) - mean(h)). The last term comes from
// subtracting the mean, so rms_norm lacks it.
static void norm_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op *op = args->op;
  oar_value *weight = args->inputs[WEIGHT];
  oar_value *g = args->output_grads[0];
  normalized n = normalize(b, op);
  if (!args->stop_gradients[WEIGHT]) {
    input_grads[WEIGHT] = oar_sum_like(b, oar_mul(b, g, n.x_hat), weight);
  }
  if (is_layer_norm(op) && !args->stop_gradients[BIAS]) {
    input_grads[BIAS] = oar_sum_like(b, g, args->inputs[BIAS]);
  }
  if (args->stop_gradients[X]) return;
  oar_value *h = weight ? oar_mul(b, g, weight) : g;
  oar_value *projection = feature_mean(b, op, oar_mul(b, h, n.x_hat));
  oar_value *rest = oar_sub(b, h, oar_mul(b, n.x_hat, projection));
  if (is_layer_norm(op)) rest = oar_sub(b, rest, feature_mean(b, op, h));
  input_grads[X] = oar_mul(b, rest, n.inverse_std);
}

// clang-format off
#define NORM_OP                                                                        \
  .outputs = {{"result"}}, .add_parameters = norm_add_parameters, .infer = norm_infer, \
  .decompose = norm_decompose, .widens = true, .vjp = norm_vjp
// clang-format on

static const oar_op_def layer_norm_op = {
    .type = "layer_norm",
    .summary =
        "Layer normalisation: (x - mean) / sqrt(variance + eps) * weight + bias, over the last "
        "axes. It creates NAME.weight, filled with ones, and NAME.bias, filled with zeros, unless "
        "they are passed in.",
    .inputs = {{"x", OAR_FLOATING},
               {"weight", OAR_FLOATING, OAR_PORT_OPTIONAL},
               {"bias", OAR_FLOATING, OAR_PORT_OPTIONAL}},
    .attributes = {AXIS,
                   {OAR_FLOAT("eps", 1e-5), .summary = "What is added to the variance."},
                   AFFINE,
                   {OAR_FLAG("bias", true), .summary = "Whether to create a bias."}},
    NORM_OP,
};

static const oar_op_def rms_norm_op = {
    .type = "rms_norm",
    .summary =
        "Root-mean-square normalisation: x / sqrt(mean(x * x) + eps) * weight, over the last axes. "
        "It creates NAME.weight, filled with ones, unless that is passed in.",
    .inputs = {{"x", OAR_FLOATING}, {"weight", OAR_FLOATING, OAR_PORT_OPTIONAL}},
    .attributes = {AXIS,
                   {OAR_FLOAT("eps", 0), OAR_OPTIONAL,
                    "What is added to the mean square. By default it is float32's machine epsilon, "
                    "or float64's for a float64 input."},
                   AFFINE},
    NORM_OP,
};

OAR_FAMILY(oar_layer_norm_ops, &layer_norm_op, &rms_norm_op);
