// Pooling: the largest or the mean of each window, or of each whole channel.
#include <math.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/nn/window_layers.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"

// A layer's windows on its channels-last input.
typedef struct {
  oar_window_attributes s;
  oar_value *x, *counts[2], *shape;
} pooling;

// With ceil_mode the last window may hang over the padding, but it starts before that.
static pooling read_pooling(oar_builder *b, const oar_op *op) {
  pooling p = {oar_read_window_attributes(b, op), oar_to_channels_last(b, op->inputs[0])};
  for (int axis = 0; axis < 2; axis++) {
    int64_t extent = (p.s.taps[axis] - 1) * p.s.dilation[axis] + 1;
    if (oar_max(p.s.before[axis], p.s.after[axis]) >= extent) {
      oar_fail(b, "the padding must be smaller than the window");
    }
    int64_t slack = oar_min(p.s.stride[axis], extent - p.s.after[axis]) - 1;
    p.counts[axis] = oar_window_count(b, &p.s, p.x, axis, oar_int64(b, p.s.taps[axis]),
                                      oar_flag_attribute(op, "ceil_mode") ? slack : 0);
  }
  oar_value *sizes[] = {oar_size_along(b, p.x, 0), p.counts[0], p.counts[1],
                        oar_size_along(b, p.x, 3)};
  p.shape = oar_shape_from(b, sizes, 4);
  return p;
}

#define WINDOWS(p) \
  OAR_ATTRIBUTES(OAR_WINDOW_PLACEMENT((p).s), OAR_INTS("kernel_size", (p).s.taps, 2))

// Whether a window's taps may all lie in the padding, which takes an axis that fits between two.
static bool may_miss_image(oar_builder *b, const pooling *p) {
  for (int axis = 0; axis < 2 && oar_builder_ok(b); axis++) {
    oar_size size = p->x->type.shape[1 + axis];
    bool is_padded = p->s.before[axis] || p->s.after[axis];
    if (is_padded && (oar_is_symbol(size) || size < p->s.dilation[axis])) return true;
  }
  return false;
}

static void max_pool_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const pooling p = read_pooling(b, op);
  oar_value *positions = OAR_EMIT(b, "window_argmax", OAR_INPUTS(p.x, p.shape), WINDOWS(p));
  oar_value *largest = OAR_EMIT(b, "window_sum", OAR_INPUTS(p.x, positions, p.shape), WINDOWS(p));
  if (may_miss_image(b, &p)) {
    oar_value *has_tap = oar_greater_equal(b, positions, oar_scalar(b, OAR_INT32, 0));
    largest = oar_where(b, has_tap, largest, oar_scalar_like(b, largest, -INFINITY));
  }
  outputs[0] = oar_from_channels_last(b, largest, p.s.axes);
}

// How many taps of each window along an axis count.
static oar_value *counted_taps(oar_builder *b, const oar_op *op, const pooling *p, int axis) {
  const oar_window_attributes *s = &p->s;
  bool counts_padding = oar_flag_attribute(op, "count_include_pad");
  bool all = (counts_padding || !(s->before[axis] + s->after[axis])) &&
             !oar_flag_attribute(op, "ceil_mode");
  if (all) return oar_int64(b, s->taps[axis]);
  oar_value *places = OAR_EMIT(b, "arange", OAR_INPUTS(p->counts[axis]));
  oar_value *start =
      oar_add_scalar(b, oar_scaled(b, places, (double)s->stride[axis]), (double)-s->before[axis]);
  oar_value *limit = oar_add_scalar(b, oar_size_along(b, p->x, 1 + axis),
                                    counts_padding ? (double)s->after[axis] : 0);
  oar_value *end = oar_minimum(b, oar_add_scalar(b, start, (double)s->taps[axis]), limit);
  if (!counts_padding) start = oar_maximum(b, start, oar_int64(b, 0));
  return oar_with_trailing_axes(b, oar_sub(b, end, start), 2 - axis);
}

static void avg_pool_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const pooling p = read_pooling(b, op);
  oar_value *sum = OAR_EMIT(b, "window_sum", OAR_INPUTS(p.x, NULL, p.shape), WINDOWS(p));
  oar_value *high = counted_taps(b, op, &p, 0), *wide = counted_taps(b, op, &p, 1);
  oar_value *taps = oar_cast_like(b, oar_mul(b, high, wide), op->inputs[0]);
  outputs[0] = oar_from_channels_last(b, oar_div(b, sum, taps), p.s.axes);
}

// clang-format off
#define SIZES(padding)                                                                            \
  {OAR_LIST_ATTRIBUTE("kernel_size"), OAR_REQUIRED, "A window's taps, on all axes or on each."},  \
  {OAR_LIST_ATTRIBUTE("stride"), OAR_OPTIONAL,                                                    \
   "The distance between windows. By default, kernel_size."},                                     \
  OAR_PADDING_ATTRIBUTE(padding)
#define CEIL_MODE \
  {OAR_FLAG("ceil_mode", false), .summary = "Whether a last window may hang over the end."}
#define POOLING .inputs = {{"x", OAR_FLOATING}}, .outputs = {{"result"}}
#define MAXIMUM                                                                                   \
  POOLING, .decompose = max_pool_decompose,                                                       \
  .attributes = {SIZES("The elements of -inf added"), OAR_DILATION_ATTRIBUTE, CEIL_MODE}
#define AVERAGE                                                                                   \
  POOLING, .decompose = avg_pool_decompose, .widens = true,                                       \
  .attributes = {SIZES("The zeros added"), CEIL_MODE,                                             \
                 {OAR_FLAG("count_include_pad", true), .summary = "Whether those zeros count."}}
#define GLOBAL                                                                                    \
  POOLING,                                                                                        \
  .attributes = {{OAR_FLAG("keepdims", false), .summary = "Whether those axes stay, with size 1."}}
// clang-format on

static const oar_op_def max_pool1d_op = {
    .type = "max_pool1d",
    .summary =
        "The largest element in each window of x, [batch, channels, length]. Of equal ones, the "
        "first gets the gradient.",
    MAXIMUM,
};

static const oar_op_def max_pool2d_op = {
    .type = "max_pool2d",
    .summary =
        "The largest element in each window of x, [batch, channels, height, width]. Of equal ones, "
        "the first gets the gradient.",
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

// Unlike max's, this gradient goes to the first of equal elements alone, or to the first NaN.
static void global_max_pool_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *x = args->inputs[0], *sizes[OAR_MAX_RANK], *count = oar_int64(b, 1);
  for (int axis = 2; axis < x->type.rank; axis++) {
    sizes[axis - 2] = oar_size_along(b, x, axis);
    count = oar_mul(b, count, sizes[axis - 2]);
  }
  oar_value *places = oar_reshape_from(b, oar_iota(b, count), sizes, x->type.rank - 2);
  oar_value *largest = reduce_channels(b, "max", x, true);
  oar_value *is_largest = oar_or(b, oar_equal(b, x, largest), oar_not_equal(b, x, x));
  oar_value *candidates = oar_where(b, is_largest, places, oar_cast(b, count, OAR_INT32));
  oar_value *is_first = oar_equal(b, places, reduce_channels(b, "min", candidates, true));
  input_grads[0] = oar_masked(b, is_first, oar_reshape_like(b, args->output_grads[0], largest));
}

static const oar_op_def global_max_pool_op = {
    .type = "global_max_pool",
    .summary =
        "The largest element of x, [batch, channels, ...], over all axes after the channels. Of "
        "equal ones, the first gets the gradient.",
    .decompose = global_max_pool_decompose,
    .vjp = global_max_pool_vjp,
    GLOBAL,
};

OAR_FAMILY(oar_pooling_ops, &max_pool1d_op, &max_pool2d_op, &avg_pool1d_op, &avg_pool2d_op,
           &global_avg_pool_op, &global_max_pool_op);
