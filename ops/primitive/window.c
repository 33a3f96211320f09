// The primitives that convolution and pooling are made of. Their gradients are each other.
#include "ops/primitive/window.h"

#include <string.h>

#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/summation.h"

static const int64_t ones[] = {1, 1}, zeros[] = {0, 0};

// clang-format off
#define SHAPE_INPUT {"shape", OAR_SIZES, OAR_PORT_ATTRIBUTE}
#define PLACEMENT                                                                                \
  {OAR_LIST_ATTRIBUTE("shape"), OAR_REQUIRED, "The result's sizes."},                            \
  {OAR_INTS("stride", ones, 2), .summary = "The distance between windows, on each axis."},       \
  {OAR_INTS("padding", zeros, 2), .summary = "How far before the image the first one starts."},  \
  {OAR_INTS("dilation", ones, 2), .summary = "The distance between a window's taps."}
#define GROUPS {OAR_INT("groups", 1), .summary = "How many groups of channels are kept apart."}
#define KERNEL_SIZE {OAR_LIST_ATTRIBUTE("kernel_size"), OAR_REQUIRED, "The taps on each axis."}
#define TRANSPOSED \
  {OAR_FLAG("transposed", false), .summary = "Whether each pixel of x is added to its window instead."}
#define SLIDING(which)                                                   \
  .outputs = {{"result"}}, .kind = OAR_KIND_WINDOW, .window_kind = (which), \
  .sharding = {.label = window_label, .resize = oar_resize_shape}
// clang-format on

// ---- Shapes -------------------------------------------------------------------------------------

static void require_pair(oar_builder *b, const oar_op *op, const char *name, int64_t least,
                         int64_t most) {
  const oar_attribute *pair = oar_op_attribute(op, name);
  if (pair && pair->count != 2) oar_fail(b, "%s must have two entries", name);
  for (size_t i = 0; pair && i < pair->count; i++) {
    oar_require_within(b, name, pair->ints[i], least, most);
  }
}

static void require_shape(oar_builder *b, const char *what, const oar_value *value,
                          oar_type expected) {
  if (!oar_builder_ok(b) || oar_shapes_may_match(&value->type, &expected)) return;
  oar_fail(b, "%s must have shape %s, not %s", what,
           oar_sizes_phrase(&b->graph->sizes, expected.shape, expected.rank).text,
           oar_value_shape_phrase(value).text);
}

// Checks what all have in common, and sets the result's type. False if the builder has failed.
static bool infer_result(oar_builder *b, oar_op *op, oar_dtype dtype) {
  require_pair(b, op, "stride", 1, OAR_MAX_WINDOW_ATTRIBUTE);
  require_pair(b, op, "padding", 0, OAR_MAX_WINDOW_ATTRIBUTE);
  require_pair(b, op, "dilation", 1, OAR_MAX_WINDOW_ATTRIBUTE);
  require_pair(b, op, "kernel_size", 1, INT32_MAX);
  const oar_attribute *taps = oar_op_attribute(op, "kernel_size");
  if (taps && oar_builder_ok(b) && taps->ints[0] * taps->ints[1] > INT32_MAX) {
    oar_fail(b, "the window has too many taps");
  }
  op->outputs[0]->type = oar_read_shape(b, op, dtype, false);
  bool are_images = op->outputs[0]->type.rank == 4 && op->inputs[0]->type.rank == 4;
  if (op->def->window_kind == OAR_WINDOW_CONVOLUTION ||
      op->def->window_kind == OAR_WINDOW_WEIGHT_GRADIENT)
    are_images &= op->inputs[1]->type.rank == 4;
  if (!are_images) oar_fail(b, "images, weights and the result must have 4 axes");
  return oar_builder_ok(b);
}

// `from` and `to` are images, and `weights` joins their channels.
static void require_channels(oar_builder *b, const oar_op *op, const oar_value *from,
                             const oar_value *weights, const oar_value *to) {
  int64_t groups = oar_int_attribute(op, "groups");
  const oar_size *x = from->type.shape, *w = weights->type.shape, *y = to->type.shape;
  oar_require_groups(b, x[3], groups);
  oar_require_groups(b, w[3], groups);
  if (!oar_builder_ok(b)) return;
  oar_size inputs = oar_size_divide(&b->graph->sizes, x[3], groups);
  require_shape(b, "the weights", weights, (oar_type){0, 4, {w[0], w[1], inputs, w[3]}});
  require_shape(b, "the other image", to, (oar_type){0, 4, {x[0], y[1], y[2], w[3]}});
}

static void dot_infer(oar_builder *b, oar_op *op) {
  oar_require_one_dtype(b, op, 0, 3);
  if (!infer_result(b, op, op->inputs[0]->type.dtype)) return;
  require_channels(b, op, op->inputs[0], op->inputs[1], op->outputs[0]);
  if (!op->inputs[2]) return;
  require_shape(b, "the bias", op->inputs[2], (oar_type){0, 1, {op->inputs[1]->type.shape[3]}});
}

static void outer_infer(oar_builder *b, oar_op *op) {
  oar_require_one_dtype(b, op, 0, 2);
  if (!infer_result(b, op, op->inputs[0]->type.dtype)) return;
  require_channels(b, op, op->inputs[0], op->outputs[0], op->inputs[1]);
}

static void infer_pooled(oar_builder *b, oar_op *op, oar_dtype dtype) {
  if (!infer_result(b, op, dtype)) return;
  const oar_size *x = op->inputs[0]->type.shape, *y = op->outputs[0]->type.shape;
  require_shape(b, "the result", op->outputs[0], (oar_type){0, 4, {x[0], y[1], y[2], x[3]}});
}

static void sum_infer(oar_builder *b, oar_op *op) {
  infer_pooled(b, op, op->inputs[0]->type.dtype);
  const oar_value *narrow = oar_flag_attribute(op, "transposed") ? op->inputs[0] : op->outputs[0];
  if (op->inputs[1]) require_shape(b, "the positions", op->inputs[1], narrow->type);
}

static void argmax_infer(oar_builder *b, oar_op *op) { infer_pooled(b, op, OAR_INT32); }

// ---- Reference kernels --------------------------------------------------------------------------

// The pixel of x at a tap of pixel `to` of the other image, or -1. Pixels run over all images.
static int64_t source_pixel(const oar_window *w, int64_t to, int64_t tap) {
  const oar_window_axis *y = &w->axes[0], *x = &w->axes[1];
  int64_t row = oar_window_input_index(y, w->transposed, to / x->out_size % y->out_size,
                                       tap / x->kernel_size);
  int64_t column = oar_window_input_index(x, w->transposed, to % x->out_size, tap % x->kernel_size);
  return row < 0 || column < 0
             ? -1
             : (to / x->out_size / y->out_size * y->in_size + row) * x->in_size + column;
}

static void dot_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                          oar_fault *fault) {
  (void)fault;
  const oar_window w = oar_window_of(op);
  const oar_type *type = &op->outputs[0]->type;
  int64_t channels = w.groups * w.group_outputs;
  for (int64_t i = 0; i < oar_element_count(type); i++) {
    int64_t k = i % channels;
    oar_accumulator sum = {.total = op->inputs[2] ? oar_load_float(type->dtype, inputs[2], k) : 0};
    for (int64_t tap = 0; tap < oar_window_area(&w); tap++) {
      int64_t pixel = source_pixel(&w, i / channels, tap);
      int64_t first = (pixel * w.groups + k / w.group_outputs) * w.group_inputs;
      for (int64_t c = 0; pixel >= 0 && c < w.group_inputs; c++) {
        oar_accumulate(&sum, oar_load_float(type->dtype, inputs[0], first + c) *
                                 oar_load_float(type->dtype, inputs[1],
                                                (tap * w.group_inputs + c) * channels + k));
      }
    }
    oar_store_float(type->dtype, outputs[0], i, oar_accumulated(&sum));
  }
}

static void outer_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                            oar_fault *fault) {
  (void)fault;
  const oar_window w = oar_window_of(op);
  const oar_type *type = &op->outputs[0]->type;
  int64_t channels = w.groups * w.group_outputs;
  for (int64_t i = 0; i < oar_element_count(type); i++) {
    int64_t k = i % channels, c = i / channels % w.group_inputs;
    oar_accumulator sum = {0};
    for (int64_t to = 0; to < w.batch * w.axes[0].out_size * w.axes[1].out_size; to++) {
      int64_t pixel = source_pixel(&w, to, i / channels / w.group_inputs);
      if (pixel < 0) continue;
      int64_t from = (pixel * w.groups + k / w.group_outputs) * w.group_inputs + c;
      oar_accumulate(&sum, oar_load_float(type->dtype, inputs[0], from) *
                               oar_load_float(type->dtype, inputs[1], to * channels + k));
    }
    oar_store_float(type->dtype, outputs[0], i, oar_accumulated(&sum));
  }
}

static void sum_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                          oar_fault *fault) {
  (void)fault;
  const oar_window w = oar_window_of(op);
  const oar_type *type = &op->outputs[0]->type;
  const int32_t *positions = op->inputs[1] ? inputs[1] : NULL;
  for (int64_t i = 0; i < oar_element_count(type); i++) {
    oar_accumulator sum = {0};
    for (int64_t tap = 0; tap < oar_window_area(&w); tap++) {
      int64_t pixel = source_pixel(&w, i / w.groups, tap), from = pixel * w.groups + i % w.groups;
      if (pixel < 0 || (positions && positions[w.transposed ? from : i] != tap)) continue;
      oar_accumulate(&sum, oar_load_float(type->dtype, inputs[0], from));
    }
    oar_store_float(type->dtype, outputs[0], i, oar_accumulated(&sum));
  }
}

static void argmax_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                             oar_fault *fault) {
  (void)fault;
  const oar_window w = oar_window_of(op);
  int32_t *positions = outputs[0];
  for (int64_t i = 0; i < oar_element_count(&op->outputs[0]->type); i++) {
    double largest = 0;
    positions[i] = -1;
    for (int32_t tap = 0; tap < oar_window_area(&w); tap++) {
      int64_t pixel = source_pixel(&w, i / w.groups, tap);
      if (pixel < 0) continue;
      double x =
          oar_load_float(op->inputs[0]->type.dtype, inputs[0], pixel * w.groups + i % w.groups);
      if (positions[i] < 0 || x > largest || x != x) largest = x, positions[i] = tap;
    }
  }
}

// ---- Gradients ----------------------------------------------------------------------------------

oar_value *oar_swap_weight_channels(oar_builder *b, oar_value *weights, int64_t groups) {
  if (groups == 1) return oar_permute(b, weights, (int64_t[]){0, 1, 3, 2}, 4);
  oar_value *high = oar_size_along(b, weights, 0), *wide = oar_size_along(b, weights, 1);
  oar_value *inputs = oar_size_along(b, weights, 2), *count = oar_int64(b, groups);
  oar_value *outputs = oar_floor_divide(b, oar_size_along(b, weights, 3), count);
  weights = oar_reshape_from(b, weights, (oar_value *[]){high, wide, inputs, count, outputs}, 5);
  weights = oar_permute(b, weights, (int64_t[]){0, 1, 4, 3, 2}, 5);
  return oar_reshape_from(b, weights,
                          (oar_value *[]){high, wide, outputs, oar_mul(b, count, inputs)}, 4);
}

// An op with the windows of `op`. Its last input is its shape, which is that of `like`.
static oar_value *with_same_windows(oar_builder *b, const oar_op *op, const char *type,
                                    bool transposed, oar_value *x, oar_value *y, oar_value *like) {
  oar_attribute attributes[OAR_MAX_ATTRIBUTES];
  size_t count = 0;
  for (size_t i = 1; i < 5; i++) attributes[count++] = op->attributes[i];
  if (transposed) attributes[count++] = (oar_attribute)OAR_FLAG("transposed", true);
  oar_value *inputs[4] = {x, y};
  size_t input_count = strcmp(type, "window_dot") == 0 ? 4 : 3;
  inputs[input_count - 1] = oar_shape_of(b, like);
  return OAR_EMIT(b, type, .inputs = inputs, .input_count = input_count, .attributes = attributes,
                  .attribute_count = count);
}

static oar_value *reversed(oar_builder *b, const oar_op *op, oar_value *weights) {
  return oar_swap_weight_channels(b, weights, oar_int_attribute(op, "groups"));
}

static void dot_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op *op = args->op;
  oar_value *x = args->inputs[0], *weights = args->inputs[1], *g = args->output_grads[0];
  oar_value *back = reversed(b, op, weights);
  bool transposed = oar_flag_attribute(op, "transposed");
  input_grads[2] = g;
  if (!args->stop_gradients[1]) {
    input_grads[1] =
        transposed ? reversed(b, op, with_same_windows(b, op, "window_outer", false, g, x, back))
                   : with_same_windows(b, op, "window_outer", false, x, g, weights);
  }
  if (!args->stop_gradients[0]) {
    input_grads[0] = with_same_windows(b, op, "window_dot", !transposed, g, back, x);
  }
}

static void outer_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op *op = args->op;
  oar_value *x = args->inputs[0], *y = args->inputs[1], *g = args->output_grads[0];
  if (!args->stop_gradients[0]) {
    input_grads[0] = with_same_windows(b, op, "window_dot", true, y, reversed(b, op, g), x);
  }
  if (!args->stop_gradients[1]) {
    input_grads[1] = with_same_windows(b, op, "window_dot", false, x, g, y);
  }
}

static void sum_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  bool transposed = oar_flag_attribute(args->op, "transposed");
  input_grads[0] = with_same_windows(b, args->op, "window_sum", !transposed, args->output_grads[0],
                                     args->inputs[1], args->inputs[0]);
}

// Only whole images are independent, and a weight gradient sums over them.
static int window_label(const oar_op *op, size_t input, int axis) {
  bool is_weights = op->def->window_kind == OAR_WINDOW_CONVOLUTION && input > 0;
  if (axis > 0 || is_weights) return OAR_AXIS_MIXED;
  return op->def->window_kind == OAR_WINDOW_WEIGHT_GRADIENT ? oar_contracted_axis(0) : 0;
}

static const oar_op_def window_dot_op = {
    .type = "window_dot",
    .visibility = OAR_VISIBILITY_STORED,
    .summary =
        "The primitive of convolutions: each window of x, [images, height, width, channels], times "
        "weights [taps high, taps wide, channels / groups, result's channels], plus the bias. Taps "
        "outside the image count for nothing.",
    .inputs = {{"x", OAR_FLOATING},
               {"weights", OAR_FLOATING},
               {"bias", OAR_FLOATING, OAR_PORT_OPTIONAL},
               SHAPE_INPUT},
    .attributes = {PLACEMENT, GROUPS, TRANSPOSED},
    .infer = dot_infer,
    .vjp = dot_vjp,
    .reference = dot_reference,
    SLIDING(OAR_WINDOW_CONVOLUTION),
};

static const oar_op_def window_outer_op = {
    .type = "window_outer",
    .visibility = OAR_VISIBILITY_STORED,
    .summary =
        "The gradient of window_dot's weights: the outer product of each window of x with its "
        "pixel of y, summed over all pixels and images.",
    .inputs = {{"x", OAR_FLOATING}, {"y", OAR_FLOATING}, SHAPE_INPUT},
    .attributes = {PLACEMENT, GROUPS},
    .infer = outer_infer,
    .vjp = outer_vjp,
    .reference = outer_reference,
    SLIDING(OAR_WINDOW_WEIGHT_GRADIENT),
};

static const oar_op_def window_sum_op = {
    .type = "window_sum",
    .visibility = OAR_VISIBILITY_STORED,
    .summary =
        "The primitive of pooling: the sum of each window of x, [images, height, width, channels]. "
        "With positions, such as window_argmax gives, only that tap of each window counts.",
    .inputs = {{"x", OAR_FLOATING}, {"positions", 1 << OAR_INT32, OAR_PORT_OPTIONAL}, SHAPE_INPUT},
    .attributes = {PLACEMENT, KERNEL_SIZE, TRANSPOSED},
    .infer = sum_infer,
    .vjp = sum_vjp,
    .reference = sum_reference,
    SLIDING(OAR_WINDOW_SUM_POOL),
};

static const oar_op_def window_argmax_op = {
    .type = "window_argmax",
    .visibility = OAR_VISIBILITY_STORED,
    .summary =
        "The int32 position, row by row, of the first largest tap in each window of x, [images, "
        "height, width, channels], or of the last NaN. It is -1 if all lie outside the image.",
    .inputs = {{"x", OAR_FLOATING}, SHAPE_INPUT},
    .attributes = {PLACEMENT, KERNEL_SIZE},
    .infer = argmax_infer,
    .no_gradient = "it gives integers",
    .reference = argmax_reference,
    SLIDING(OAR_WINDOW_MAX_POOL),
};

OAR_FAMILY(oar_window_ops, &window_dot_op, &window_outer_op, &window_sum_op, &window_argmax_op);
