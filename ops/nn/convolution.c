// Convolution and transposed convolution layers. They take PyTorch's layouts, and decompose into
// the channels-last convolution primitive of ops/primitive/window.h.
#include <math.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "framework/ir/parameter.h"
#include "ops/nn/window_layers.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/window.h"

enum { X, WEIGHT, BIAS };

static bool is_transposed(const oar_op *op) {
  return oar_attribute_index(op->def, "output_padding") >= 0;
}

// Returns the type that the weight must have, in PyTorch's layout: [out_channels, in_channels /
// groups, kernel sizes...], or for a transposed layer [in_channels, out_channels / groups, kernel
// sizes...]. A size that no attribute gives is taken from the weight that was passed in.
static oar_type weight_type(oar_builder *b, const oar_op *op, const oar_window_attributes *s) {
  oar_symbol_table *sizes = &b->graph->sizes;
  const oar_type *x = &op->inputs[X]->type;
  const oar_value *weight = op->inputs[WEIGHT];
  const oar_attribute *out_channels = oar_op_attribute(op, "out_channels");
  bool has_kernel_size = oar_op_attribute(op, "kernel_size") != NULL;
  bool transposed = is_transposed(op);
  int64_t groups = oar_int_attribute(op, "groups");
  if (!weight && !(out_channels && has_kernel_size)) {
    oar_fail(b, "set attributes \"out_channels\" and \"kernel_size\", or pass a weight");
  }
  if (weight && weight->type.rank != x->rank) {
    oar_fail(b, "the weight must have %d axes, not shape %s", x->rank,
             oar_value_shape_phrase(weight).text);
  }
  oar_require_groups(b, x->shape[1], groups);
  if (out_channels) oar_require_within(b, "out_channels", out_channels->i, 0, INT32_MAX);
  if (out_channels && oar_builder_ok(b)) oar_require_groups(b, out_channels->i, groups);

  oar_type type = weight ? weight->type : *x;
  if (!oar_builder_ok(b)) return type;
  if (transposed) {
    type.shape[0] = x->shape[1];
    if (out_channels) type.shape[1] = out_channels->i / groups;
  } else {
    if (out_channels) type.shape[0] = out_channels->i;
    type.shape[1] = oar_size_divide(sizes, x->shape[1], groups);
  }
  for (int i = 0; has_kernel_size && i < s->axes; i++) type.shape[2 + i] = s->kernel_size[i];
  return type;
}

static void conv_add_parameters(oar_builder *b, oar_op *op) {
  oar_symbol_table *sizes = &b->graph->sizes;
  const oar_window_attributes s = oar_read_window_attributes(b, op);
  const oar_type type = weight_type(b, op, &s);
  const oar_value *given = op->inputs[WEIGHT];
  if (given && !oar_shapes_may_match(&given->type, &type)) {
    oar_fail(b, "an input of shape %s and these attributes need a weight of shape %s, not %s",
             oar_value_shape_phrase(op->inputs[X]).text,
             oar_sizes_phrase(sizes, type.shape, type.rank).text,
             oar_value_shape_phrase(given).text);
  }
  if (!oar_builder_ok(b)) return;

  oar_size fan_in = oar_size_product(sizes, type.shape + 1, type.rank - 1);
  double bound = fan_in > 0 ? 1 / sqrt((double)fan_in) : 0;
  const oar_initializer uniform = {
      .size = sizeof uniform, .type = OAR_INIT_UNIFORM, .low = -bound, .high = bound};
  oar_layer_parameter(b, op, WEIGHT, &type, &uniform);
  if (!oar_flag_attribute(op, "bias")) return;
  oar_size channels = is_transposed(op)
                          ? oar_size_multiply(sizes, type.shape[1], oar_int_attribute(op, "groups"))
                          : type.shape[0];
  oar_layer_parameter(b, op, BIAS, &(oar_type){.dtype = type.dtype, .rank = 1, .shape = {channels}},
                      &uniform);
}

// Emits a transposed convolution's output size on one axis: (size - 1) * stride + the window's
// extent - the padding + the output padding.
static oar_value *transposed_size(oar_builder *b, const oar_op *op, const oar_window_attributes *s,
                                  oar_value *x, int axis, oar_value *kernel_size) {
  int64_t extra[2] = {0};
  oar_read_per_axis(b, op, "output_padding", s->axes, 0, OAR_MAX_WINDOW_ATTRIBUTE, extra);
  if (extra[axis] >= oar_max(s->stride[axis], s->dilation[axis])) {
    oar_fail(b, "output_padding must be smaller than the stride or the dilation");
  }
  int64_t rest = extra[axis] - s->stride[axis] - s->before[axis] - s->after[axis];
  oar_value *change = oar_add_scalar(b, oar_window_extent(b, s, axis, kernel_size), (double)rest);
  oar_value *strided = oar_scaled(b, oar_size_along(b, x, 1 + axis), (double)s->stride[axis]);
  oar_value *size = oar_add(b, strided, change);
  if (oar_is_known_below(size, 1)) oar_fail(b, "the padding leaves nothing of axis %d", 2 + axis);
  return size;
}

static void conv_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const oar_window_attributes s = oar_read_window_attributes(b, op);
  bool transposed = is_transposed(op);
  int64_t groups = oar_int_attribute(op, "groups");
  oar_value *x = oar_to_channels_last(b, op->inputs[X]), *weights = op->inputs[WEIGHT];
  if (s.axes == 1) weights = oar_expand_dims(b, weights, -1);
  weights = oar_permute(b, weights, (int64_t[]){2, 3, 1, 0}, 4);
  if (transposed) weights = oar_swap_weight_channels(b, weights, groups);

  oar_value *sizes[4] = {oar_size_along(b, x, 0), [3] = oar_size_along(b, weights, 3)};
  for (int axis = 0; axis < 2; axis++) {
    oar_value *kernel_size = oar_size_along(b, weights, axis);
    if (oar_is_known_below(kernel_size, 1)) oar_fail(b, "the weight has a kernel size of 0");
    sizes[1 + axis] = transposed ? transposed_size(b, op, &s, x, axis, kernel_size)
                                 : oar_window_count(b, &s, x, axis, kernel_size, 0);
  }
  oar_value *y = OAR_EMIT(b, "window_dot",
                          OAR_INPUTS(x, weights, op->inputs[BIAS], oar_shape_from(b, sizes, 4)),
                          OAR_ATTRIBUTES(OAR_WINDOW_PLACEMENT(s), OAR_INT("groups", groups),
                                         OAR_FLAG("transposed", transposed)));
  outputs[0] = oar_from_channels_last(b, y, s.axes);
}

// clang-format off
#define LAYER                                             \
  .inputs = {{"x", OAR_FLOATING},                         \
             {"weight", OAR_FLOATING, OAR_PORT_OPTIONAL}, \
             {"bias", OAR_FLOATING, OAR_PORT_OPTIONAL}},  \
  .outputs = {{"result"}},                                \
  .add_parameters = conv_add_parameters,                  \
  .decompose = conv_decompose
#define SIZES                                                                   \
  {OAR_INT("out_channels", 0), OAR_OPTIONAL, "The number of output channels."}, \
  {OAR_LIST_ATTRIBUTE("kernel_size"), OAR_OPTIONAL,                             \
   "The kernel's size, for all axes or for each."},                             \
  {OAR_INTS("stride", (const int64_t[]){1}, 1), .summary = "The distance between windows."}
#define GROUPS_AND_BIAS                                                               \
  {OAR_INT("groups", 1), .summary = "The number of independent groups of channels."}, \
  {OAR_FLAG("bias", true), .summary = "Whether to create a bias."}
#define FORWARD                                                             \
  .attributes = {SIZES, OAR_PADDING_ATTRIBUTE("The number of zeros added"), \
                 OAR_DILATION_ATTRIBUTE, GROUPS_AND_BIAS}
#define TRANSPOSED                                                                           \
  .attributes = {SIZES, OAR_PADDING_ATTRIBUTE("The number of elements cut from the result"), \
                 {OAR_INTS("output_padding", (const int64_t[]){0}, 1),                       \
                  .summary = "The extra size at the end of each axis of the result."},       \
                 GROUPS_AND_BIAS, OAR_DILATION_ATTRIBUTE}
// clang-format on

static const oar_op_def conv1d_op = {
    .type = "conv1d",
    .summary =
        "The convolution of x, [batch, channels, length]. It creates NAME.weight, [out_channels, "
        "channels / groups, kernel_size], and NAME.bias, unless they are passed in.",
    LAYER,
    FORWARD,
};

static const oar_op_def conv2d_op = {
    .type = "conv2d",
    .summary =
        "The convolution of x, [batch, channels, height, width]. It creates NAME.weight, "
        "[out_channels, channels / groups, kernel height, kernel width], and NAME.bias, unless "
        "they are "
        "passed in.",
    LAYER,
    FORWARD,
};

static const oar_op_def conv_transpose1d_op = {
    .type = "conv_transpose1d",
    .summary =
        "The transpose of conv1d, which lengthens x by the stride. It creates NAME.weight, "
        "[channels, out_channels / groups, kernel_size], and NAME.bias, unless they are passed in.",
    LAYER,
    TRANSPOSED,
};

static const oar_op_def conv_transpose2d_op = {
    .type = "conv_transpose2d",
    .summary =
        "The transpose of conv2d, which enlarges x by the stride. It creates NAME.weight, "
        "[channels, out_channels / groups, kernel height, kernel width], and NAME.bias, unless "
        "they are "
        "passed in.",
    LAYER,
    TRANSPOSED,
};

OAR_FAMILY(oar_convolution_ops, &conv1d_op, &conv2d_op, &conv_transpose1d_op, &conv_transpose2d_op);
