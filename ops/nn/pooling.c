// Max and average pooling over windows, and global pooling over each whole channel.
#include <math.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/nn/window_layers.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"

// A layer's windows on its channels-last input.
typedef struct {
  oar_window_attributes window;
  oar_value *x;          // The input, channels-last.
  oar_value *counts[2];  // The number of windows on each axis.
  oar_value *shape;      // The shape of the channels-last result.
} pooling_layer;

// Reads a layer's attributes, and emits the number of windows on each axis. With ceil_mode, the
// last window may reach beyond the padding at the end, but must start before that padding.
static pooling_layer read_pooling(oar_builder *b, const oar_op *op) {
  pooling_layer p = {.window = oar_read_window_attributes(b, op),
                     .x = oar_to_channels_last(b, op->inputs[0])};
  for (int axis = 0; axis < 2; axis++) {
    int64_t extent = (p.window.kernel_size[axis] - 1) * p.window.dilation[axis] + 1;
    if (oar_max(p.window.before[axis], p.window.after[axis]) >= extent) {
      oar_fail(b, "the padding must be smaller than the window");
    }
    int64_t slack = oar_min(p.window.stride[axis], extent - p.window.after[axis]) - 1;
    p.counts[axis] =
        oar_window_count(b, &p.window, p.x, axis, oar_int64(b, p.window.kernel_size[axis]),
                         oar_flag_attribute(op, "ceil_mode") ? slack : 0);
  }
  oar_value *sizes[] = {oar_size_along(b, p.x, 0), p.counts[0], p.counts[1],
                        oar_size_along(b, p.x, 3)};
  p.shape = oar_shape_from(b, sizes, 4);
  return p;
}

#define WINDOWS(p)                                 \
  OAR_ATTRIBUTES(OAR_WINDOW_PLACEMENT((p).window), \
                 OAR_INTS("kernel_size", (p).window.kernel_size, 2))

// Whether all of a window's elements may lie in the padding. That can happen only if a padded axis
// is shorter than the dilation.
static bool may_miss_image(oar_builder *b, const pooling_layer *p) {
  for (int axis = 0; axis < 2 && oar_builder_ok(b); axis++) {
    oar_size size = p->x->type.shape[1 + axis];
    bool is_padded = p->window.before[axis] || p->window.after[axis];
    if (is_padded && (oar_is_symbol(size) || size < p->window.dilation[axis])) return true;
  }
  return false;
}

// Finds the position of each maximum, and then picks the element there. The gradient of the pick is
// the unpooling.
static void max_pool_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const pooling_layer p = read_pooling(b, op);
  oar_value *positions = OAR_EMIT(b, "window_argmax", OAR_INPUTS(p.x, p.shape), WINDOWS(p));
  oar_value *largest = OAR_EMIT(b, "window_sum", OAR_INPUTS(p.x, positions, p.shape), WINDOWS(p));
  if (may_miss_image(b, &p)) {
    oar_value *has_element = oar_greater_equal(b, positions, oar_scalar(b, OAR_INT32, 0));
    largest = oar_where(b, has_element, largest, oar_scalar_like(b, largest, -INFINITY));
  }
  outputs[0] = oar_from_channels_last(b, largest, p.window.axes);
}

// Emits how many elements of each window along an axis count towards its mean.
static oar_value *counted_elements(oar_builder *b, const oar_op *op, const pooling_layer *p,
                                   int axis) {
  const oar_window_attributes *window = &p->window;
  bool counts_padding = oar_flag_attribute(op, "count_include_pad");
  bool is_padded = window->before[axis] || window->after[axis];
  bool all_count = (counts_padding || !is_padded) && !oar_flag_attribute(op, "ceil_mode");
  if (all_count) return oar_int64(b, window->kernel_size[axis]);
  oar_value *indices = OAR_EMIT(b, "arange", OAR_INPUTS(p->counts[axis]));
  oar_value *start = oar_add_scalar(b, oar_scaled(b, indices, (double)window->stride[axis]),
                                    (double)-window->before[axis]);
  oar_value *limit = oar_add_scalar(b, oar_size_along(b, p->x, 1 + axis),
                                    counts_padding ? (double)window->after[axis] : 0);
  oar_value *end =
      oar_minimum(b, oar_add_scalar(b, start, (double)window->kernel_size[axis]), limit);
  if (!counts_padding) start = oar_maximum(b, start, oar_int64(b, 0));
  return oar_with_trailing_axes(b, oar_sub(b, end, start), 2 - axis);
}

static void avg_pool_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const pooling_layer p = read_pooling(b, op);
  oar_value *sum = OAR_EMIT(b, "window_sum", OAR_INPUTS(p.x, NULL, p.shape), WINDOWS(p));
  oar_value *rows = counted_elements(b, op, &p, 0), *columns = counted_elements(b, op, &p, 1);
  oar_value *divisor = oar_cast_like(b, oar_mul(b, rows, columns), op->inputs[0]);
  outputs[0] = oar_from_channels_last(b, oar_div(b, sum, divisor), p.window.axes);
}

// clang-format off
#define SIZES(padding)                                        \
  {OAR_LIST_ATTRIBUTE("kernel_size"), OAR_REQUIRED,           \
   "The window's size, for all axes or for each."},           \
  {OAR_LIST_ATTRIBUTE("stride"), OAR_OPTIONAL,                \
   "The distance between windows. By default, kernel_size."}, \
  OAR_PADDING_ATTRIBUTE(padding)
#define CEIL_MODE \
  {OAR_FLAG("ceil_mode", false), .summary = "Whether a partial window at the end counts."}
#define POOLING .inputs = {{"x", OAR_FLOATING}}, .outputs = {{"result"}}
#define MAXIMUM                             \
  POOLING, .decompose = max_pool_decompose, \
  .attributes = {SIZES("The number of -inf elements added"), OAR_DILATION_ATTRIBUTE, CEIL_MODE}
#define AVERAGE                                                 \
  POOLING, .decompose = avg_pool_decompose, .widens = true,     \
  .attributes = {SIZES("The number of zeros added"), CEIL_MODE, \
                 {OAR_FLAG("count_include_pad", true),          \
                  .summary = "Whether the padding counts towards the mean's divisor."}}
#define GLOBAL                                 \
  POOLING,                                     \
  .attributes = {{OAR_FLAG("keepdims", false), \
                  .summary = "Whether the pooled axes stay, with size 1."}}
// clang-format on

static const oar_op_def max_pool1d_op = {
    .type = "max_pool1d",
    .summary =
        "The largest element in each window of x, [batch, channels, length]. If several are equal, "
        "the first gets the gradient.",
    MAXIMUM,
};

static const oar_op_def max_pool2d_op = {
    .type = "max_pool2d",
    .summary =
        "The largest element in each window of x, [batch, channels, height, width]. If several are "
        "equal, the first gets the gradient.",
    MAXIMUM,
};

static const oar_op_def avg_pool1d_op = {
    .type = "avg_pool1d",
    .summary = "The mean of each window of x, [batch, channels, length].",
    AVERAGE,
};

static const oar_op_def avg_pool2d_op = {
    .type = "avg_pool2d",
    .summary = "The mean of each window of x, [batch, channels, height, width].",
    AVERAGE,
};

static oar_value *reduce_channels(oar_builder *b, const char *type, oar_value *x, bool keepdims) {
  static const int64_t axes[OAR_MAX_RANK] = {2, 3, 4, 5, 6, 7};
  if (!x) return NULL;
  if (x->type.rank < 3) {
    return oar_fail(b, "the input must have axes after [batch, channels], not shape %s",
                    oar_value_shape_phrase(x).text);
  }
  return OAR_EMIT(b, type, OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INTS("axis", axes, (size_t)x->type.rank - 2),
                                 OAR_FLAG("keepdims", keepdims)));
}

static void global_avg_pool_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = reduce_channels(b, "mean", op->inputs[0], oar_flag_attribute(op, "keepdims"));
}

static const oar_op_def global_avg_pool_op = {
    .type = "global_avg_pool",
    .summary = "The mean of x, [batch, channels, ...], over all axes after the channels.",
    .decompose = global_avg_pool_decompose,
    GLOBAL,
};

static void global_max_pool_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = reduce_channels(b, "max", op->inputs[0], oar_flag_attribute(op, "keepdims"));
}

// Unlike the gradient of `max`, this goes only to the first of equal elements, or to the first NaN.
static void global_max_pool_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *x = args->inputs[0];
  oar_value *sizes[OAR_MAX_RANK];
  oar_value *count = oar_int64(b, 1);
  for (int axis = 2; axis < x->type.rank; axis++) {
    sizes[axis - 2] = oar_size_along(b, x, axis);
    count = oar_mul(b, count, sizes[axis - 2]);
  }
  oar_value *indices = oar_reshape_from(b, oar_iota(b, count), sizes, x->type.rank - 2);
  oar_value *largest = reduce_channels(b, "max", x, true);
  oar_value *is_largest = oar_or(b, oar_equal(b, x, largest), oar_not_equal(b, x, x));
  oar_value *candidates = oar_where(b, is_largest, indices, oar_cast(b, count, OAR_INT32));
  oar_value *is_first = oar_equal(b, indices, reduce_channels(b, "min", candidates, true));
  input_grads[0] = oar_masked(b, is_first, oar_reshape_like(b, args->output_grads[0], largest));
}

static const oar_op_def global_max_pool_op = {
    .type = "global_max_pool",
    .summary =
        "The largest element of x, [batch, channels, ...], over all axes after the channels. If "
        "several are equal, the first gets the gradient.",
    .decompose = global_max_pool_decompose,
    .vjp = global_max_pool_vjp,
    GLOBAL,
};

OAR_FAMILY(oar_pooling_ops, &max_pool1d_op, &max_pool2d_op, &avg_pool1d_op, &avg_pool2d_op,
           &global_avg_pool_op, &global_max_pool_op);
