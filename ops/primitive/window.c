// The primitives that convolution and pooling layers decompose into. window.h defines their
// geometry. The set is closed under differentiation: each op's gradients are ops of this file.
//
// Model files store a convolution as "window_dot", and its weight gradient as "window_outer".
#include "ops/primitive/window.h"

#include <math.h>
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
#define PLACEMENT                                                                               \
  {OAR_LIST_ATTRIBUTE("shape"), OAR_REQUIRED, "The result's sizes."},                           \
  {OAR_INTS("stride", ones, 2), .summary = "The distance between windows, on each axis."},      \
  {OAR_INTS("padding", zeros, 2), .summary = "How far before the image the first one starts."}, \
  {OAR_INTS("dilation", ones, 2), .summary = "The distance between a window's elements."}
#define GROUPS {OAR_INT("groups", 1), .summary = "How many groups of channels are kept apart."}
#define KERNEL_SIZE {OAR_LIST_ATTRIBUTE("kernel_size"), OAR_REQUIRED, "The window's size."}
#define TRANSPOSED                \
  {OAR_FLAG("transposed", false), \
   .summary = "Whether each pixel of x is added to its window instead."}
#define WINDOW_OP(which)                                                    \
  .outputs = {{"result"}}, .kind = OAR_KIND_WINDOW, .window_kind = (which), \
  .widens_vjp = true, .sharding = {.label = window_label, .resize = oar_resize_shape}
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

// Checks the attributes that all these ops have, and sets the result's type. Returns false if the
// builder has failed.
static bool infer_result(oar_builder *b, oar_op *op, oar_dtype dtype) {
  require_pair(b, op, "stride", 1, OAR_MAX_WINDOW_ATTRIBUTE);
  require_pair(b, op, "padding", 0, OAR_MAX_WINDOW_ATTRIBUTE);
  require_pair(b, op, "dilation", 1, OAR_MAX_WINDOW_ATTRIBUTE);
  require_pair(b, op, "kernel_size", 1, INT32_MAX);
  const oar_attribute *kernel_size = oar_op_attribute(op, "kernel_size");
  if (kernel_size && oar_builder_ok(b) && kernel_size->ints[0] * kernel_size->ints[1] > INT32_MAX) {
    oar_fail(b, "the window has more than 2^31 - 1 elements");
  }
  op->outputs[0]->type = oar_read_shape(b, op, dtype, false);
  bool are_images = op->outputs[0]->type.rank == 4 && op->inputs[0]->type.rank == 4;
  bool has_weights = op->def->window_kind == OAR_WINDOW_CONVOLUTION ||
                     op->def->window_kind == OAR_WINDOW_WEIGHT_GRADIENT;
  if (has_weights && op->inputs[1]->type.rank != 4) are_images = false;
  if (!are_images) oar_fail(b, "images, weights and the result must have 4 axes");
  return oar_builder_ok(b);
}

// Checks that `weights` lead from the channels of image `from` to those of image `to`.
static void require_channels(oar_builder *b, const oar_op *op, const oar_value *from,
                             const oar_value *weights, const oar_value *to) {
  int64_t groups = oar_int_attribute(op, "groups");
  const oar_size *x = from->type.shape, *w = weights->type.shape, *y = to->type.shape;
  oar_require_groups(b, x[3], groups);
  oar_require_groups(b, w[3], groups);
  if (!oar_builder_ok(b)) return;
  oar_size inputs = oar_size_divide(&b->graph->sizes, x[3], groups);
  require_shape(b, "the weights", weights,
                (oar_type){.rank = 4, .shape = {w[0], w[1], inputs, w[3]}});
  require_shape(b, "the other image", to, (oar_type){.rank = 4, .shape = {x[0], y[1], y[2], w[3]}});
}

static void convolution_infer(oar_builder *b, oar_op *op) {
  oar_require_one_dtype(b, op, 0, 3);
  if (!infer_result(b, op, op->inputs[0]->type.dtype)) return;
  require_channels(b, op, op->inputs[0], op->inputs[1], op->outputs[0]);
  if (!op->inputs[2]) return;
  require_shape(b, "the bias", op->inputs[2],
                (oar_type){.rank = 1, .shape = {op->inputs[1]->type.shape[3]}});
}

static void weight_gradient_infer(oar_builder *b, oar_op *op) {
  oar_require_one_dtype(b, op, 0, 2);
  if (!infer_result(b, op, op->inputs[0]->type.dtype)) return;
  require_channels(b, op, op->inputs[0], op->outputs[0], op->inputs[1]);
}

static void infer_pooled(oar_builder *b, oar_op *op, oar_dtype dtype) {
  if (!infer_result(b, op, dtype)) return;
  const oar_size *x = op->inputs[0]->type.shape, *y = op->outputs[0]->type.shape;
  require_shape(b, "the result", op->outputs[0],
                (oar_type){.rank = 4, .shape = {x[0], y[1], y[2], x[3]}});
}

static void sum_pool_infer(oar_builder *b, oar_op *op) {
  infer_pooled(b, op, op->inputs[0]->type.dtype);
  const oar_value *grid = oar_flag_attribute(op, "transposed") ? op->inputs[0] : op->outputs[0];
  if (op->inputs[1]) require_shape(b, "the positions", op->inputs[1], grid->type);
}

static void argmax_infer(oar_builder *b, oar_op *op) { infer_pooled(b, op, OAR_INT32); }

// ---- Reference kernels --------------------------------------------------------------------------

// Returns the pixel of x that output pixel `to` reads through one window element, or -1 if there is
// none. Pixels are numbered through the whole batch.
static int64_t source_pixel(const oar_window *w, int64_t to, int64_t element) {
  const oar_window_axis *y = &w->axes[0], *x = &w->axes[1];
  int64_t row = oar_window_input_index(y, w->transposed, to / x->out_size % y->out_size,
                                       element / x->kernel_size);
  int64_t column =
      oar_window_input_index(x, w->transposed, to % x->out_size, element % x->kernel_size);
  if (row < 0 || column < 0) return -1;
  int64_t image = to / x->out_size / y->out_size;
  return (image * y->in_size + row) * x->in_size + column;
}

static void convolution_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                                  oar_fault *fault) {
  (void)fault;
  const oar_window w = oar_window_of(op);
  const oar_type *type = &op->outputs[0]->type;
  int64_t channels = w.groups * w.group_outputs;
  for (int64_t i = 0; i < oar_element_count(type); i++) {
    int64_t k = i % channels;
    oar_accumulator sum = {.total = op->inputs[2] ? oar_load_float(type->dtype, inputs[2], k) : 0};
    for (int64_t element = 0; element < oar_window_area(&w); element++) {
      int64_t pixel = source_pixel(&w, i / channels, element);
      int64_t first = (pixel * w.groups + k / w.group_outputs) * w.group_inputs;
      for (int64_t c = 0; pixel >= 0 && c < w.group_inputs; c++) {
        int64_t weight = (element * w.group_inputs + c) * channels + k;
        oar_accumulate(&sum, oar_load_float(type->dtype, inputs[0], first + c) *
                                 oar_load_float(type->dtype, inputs[1], weight));
      }
    }
    oar_store_float(type->dtype, outputs[0], i, oar_accumulated(&sum));
  }
}

static void weight_gradient_reference(const oar_op *op, void *const *inputs, void *const *outputs,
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

static void sum_pool_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                               oar_fault *fault) {
  (void)fault;
  const oar_window w = oar_window_of(op);
  const oar_type *type = &op->outputs[0]->type;
  const int32_t *positions = op->inputs[1] ? inputs[1] : NULL;
  for (int64_t i = 0; i < oar_element_count(type); i++) {
    oar_accumulator sum = {0};
    for (int64_t element = 0; element < oar_window_area(&w); element++) {
      int64_t pixel = source_pixel(&w, i / w.groups, element);
      if (pixel < 0) continue;
      int64_t from = pixel * w.groups + i % w.groups;
      int64_t in_grid = w.transposed ? from : i;
      if (positions && positions[in_grid] != element) continue;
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
    for (int32_t element = 0; element < oar_window_area(&w); element++) {
      int64_t pixel = source_pixel(&w, i / w.groups, element);
      if (pixel < 0) continue;
      double x =
          oar_load_float(op->inputs[0]->type.dtype, inputs[0], pixel * w.groups + i % w.groups);
      if (positions[i] < 0 || x > largest || isnan(x)) {
        largest = x;
        positions[i] = element;
      }
    }
  }
}

// ---- Gradients ----------------------------------------------------------------------------------

oar_value *oar_swap_weight_channels(oar_builder *b, oar_value *weights, int64_t groups) {
  if (groups == 1) return oar_permute(b, weights, (int64_t[]){0, 1, 3, 2}, 4);
  oar_value *height = oar_size_along(b, weights, 0), *width = oar_size_along(b, weights, 1);
  oar_value *inputs = oar_size_along(b, weights, 2), *count = oar_int64(b, groups);
  oar_value *outputs = oar_floor_divide(b, oar_size_along(b, weights, 3), count);
  weights = oar_reshape_from(b, weights, (oar_value *[]){height, width, inputs, count, outputs}, 5);
  weights = oar_permute(b, weights, (int64_t[]){0, 1, 4, 3, 2}, 5);
  return oar_reshape_from(b, weights,
                          (oar_value *[]){height, width, outputs, oar_mul(b, count, inputs)}, 4);
}

// Emits a primitive with the same windows as `op`, whose result has the shape of `like`.
static oar_value *with_same_windows(oar_builder *b, const oar_op *op, const char *type,
                                    bool transposed, oar_value *x, oar_value *y, oar_value *like) {
  oar_attribute attributes[OAR_MAX_ATTRIBUTES];
  size_t count = 0;
  // After "shape" come stride, padding, dilation, and either groups or kernel_size.
  for (size_t i = 1; i <= 4; i++) attributes[count++] = op->attributes[i];
  if (transposed) attributes[count++] = (oar_attribute)OAR_FLAG("transposed", true);
  oar_value *inputs[4] = {x, y};
  size_t input_count = strcmp(type, "window_dot") == 0 ? 4 : 3;  // A convolution also has a bias.
  inputs[input_count - 1] = oar_shape_of(b, like);
  return OAR_EMIT(b, type, .inputs = inputs, .input_count = input_count, .attributes = attributes,
                  .attribute_count = count);
}

static oar_value *swap_channels(oar_builder *b, const oar_op *op, oar_value *weights) {
  return oar_swap_weight_channels(b, weights, oar_int_attribute(op, "groups"));
}

static void convolution_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op *op = args->op;
  oar_value *x = args->inputs[0], *weights = args->inputs[1], *g = args->output_grads[0];
  oar_value *swapped_weights = swap_channels(b, op, weights);
  bool transposed = oar_flag_attribute(op, "transposed");
  input_grads[2] = g;
  if (!args->stop_gradients[1] && transposed) {
    // The result is the base image here, so x and g exchange their roles.
    oar_value *swapped = with_same_windows(b, op, "window_outer", false, g, x, swapped_weights);
    input_grads[1] = swap_channels(b, op, swapped);
  } else if (!args->stop_gradients[1]) {
    input_grads[1] = with_same_windows(b, op, "window_outer", false, x, g, weights);
  }
  if (!args->stop_gradients[0]) {
    input_grads[0] = with_same_windows(b, op, "window_dot", !transposed, g, swapped_weights, x);
  }
}

static void weight_gradient_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op *op = args->op;
  oar_value *x = args->inputs[0], *y = args->inputs[1], *g = args->output_grads[0];
  if (!args->stop_gradients[0]) {
    input_grads[0] = with_same_windows(b, op, "window_dot", true, y, swap_channels(b, op, g), x);
  }
  if (!args->stop_gradients[1]) {
    input_grads[1] = with_same_windows(b, op, "window_dot", false, x, g, y);
  }
}

static void sum_pool_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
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

static const oar_op_def convolution_op = {
    .type = "window_dot",
    .visibility = OAR_VISIBILITY_STORED,
    .summary =
        "The convolution of x, [batch, height, width, channels], with weights [kernel height, "
        "kernel width, channels / groups, output channels], plus the bias. Window elements outside "
        "the image add no terms.",
    .inputs = {{"x", OAR_FLOATING},
               {"weights", OAR_FLOATING},
               {"bias", OAR_FLOATING, OAR_PORT_OPTIONAL},
               SHAPE_INPUT},
    .attributes = {PLACEMENT, GROUPS, TRANSPOSED},
    .infer = convolution_infer,
    .vjp = convolution_vjp,
    .reference = convolution_reference,
    WINDOW_OP(OAR_WINDOW_CONVOLUTION),
};

static const oar_op_def weight_gradient_op = {
    .type = "window_outer",
    .visibility = OAR_VISIBILITY_STORED,
    .summary =
        "The gradient of a convolution's weights: the outer product of each window of x with that "
        "window's pixel of y, summed over all pixels and images.",
    .inputs = {{"x", OAR_FLOATING}, {"y", OAR_FLOATING}, SHAPE_INPUT},
    .attributes = {PLACEMENT, GROUPS},
    .infer = weight_gradient_infer,
    .vjp = weight_gradient_vjp,
    .reference = weight_gradient_reference,
    WINDOW_OP(OAR_WINDOW_WEIGHT_GRADIENT),
};

static const oar_op_def sum_pool_op = {
    .type = "window_sum",
    .visibility = OAR_VISIBILITY_STORED,
    .summary =
        "The sum of each window of x, [batch, height, width, channels]. With positions, such as "
        "window_argmax gives, only that one element of each window counts.",
    .inputs = {{"x", OAR_FLOATING}, {"positions", 1 << OAR_INT32, OAR_PORT_OPTIONAL}, SHAPE_INPUT},
    .attributes = {PLACEMENT, KERNEL_SIZE, TRANSPOSED},
    .infer = sum_pool_infer,
    .vjp = sum_pool_vjp,
    .reference = sum_pool_reference,
    WINDOW_OP(OAR_WINDOW_SUM_POOL),
};

static const oar_op_def argmax_op = {
    .type = "window_argmax",
    .visibility = OAR_VISIBILITY_STORED,
    .summary =
        "The int32 row-major position of the first largest element in each window of x, [batch, "
        "height, width, channels], or that of the last NaN. It is -1 if the whole window lies "
        "outside the image.",
    .inputs = {{"x", OAR_FLOATING}, SHAPE_INPUT},
    .attributes = {PLACEMENT, KERNEL_SIZE},
    .infer = argmax_infer,
    .no_gradient = "it gives integers",
    .reference = argmax_reference,
    WINDOW_OP(OAR_WINDOW_MAX_POOL),
};

OAR_FAMILY(oar_window_ops, &convolution_op, &weight_gradient_op, &sum_pool_op, &argmax_op);
