// Ops that change the size of an image: pad, and upsample with nearest or linear interpolation.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/nn/window_layers.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/window.h"

static oar_value *gather_along(oar_builder *b, oar_value *x, oar_value *indices, int axis) {
  return OAR_EMIT(b, "gather", OAR_INPUTS(x, indices), OAR_ATTRIBUTES(OAR_INT("axis", axis)));
}

// ---- Padding ------------------------------------------------------------------------------------

// Maps coordinates that may lie outside [0, size) to the indices that the padding mode copies from.
static oar_value *source_indices(oar_builder *b, const oar_op *op, oar_value *coordinates,
                                 oar_value *size) {
  oar_value *last = oar_add_scalar(b, size, -1);
  if (oar_attribute_is(op, "mode", "wrap")) {
    return OAR_EMIT(b, "remainder", OAR_INPUTS(coordinates, size));
  }
  if (oar_attribute_is(op, "mode", "edge")) {
    return oar_maximum(b, oar_minimum(b, coordinates, last), oar_int64(b, 0));
  }
  // Reflection repeats with a period of 2 * (size - 1).
  oar_value *phase = OAR_EMIT(b, "remainder", OAR_INPUTS(coordinates, oar_scaled(b, last, 2)));
  return oar_sub(b, last, oar_abs(b, oar_sub(b, phase, last)));
}

static oar_value *pad_by_copies(oar_builder *b, const oar_op *op, oar_value *x, int axis,
                                int64_t before, int64_t after) {
  oar_value *size = oar_size_along(b, x, axis);
  if (oar_is_known_below(size, 1)) return oar_fail(b, "axis %d has no elements to pad with", axis);
  oar_value *count = oar_add(b, size, oar_int64(b, before + after));
  oar_value *coordinates =
      oar_sub(b, OAR_EMIT(b, "arange", OAR_INPUTS(count)), oar_int64(b, before));
  return gather_along(b, x, source_indices(b, op, coordinates, size), axis);
}

// Some axes of a tensor, and the widths of the padding before and after each.
typedef struct {
  size_t count;
  int64_t axes[OAR_MAX_RANK], before[OAR_MAX_RANK], after[OAR_MAX_RANK];
} border;

static oar_value *pad_with_zeros(oar_builder *b, oar_value *x, const border *padding) {
  if (!x) return NULL;
  oar_value *sizes[OAR_MAX_RANK];
  int64_t ends[OAR_MAX_RANK];
  for (int axis = 0; axis < x->type.rank; axis++) sizes[axis] = oar_size_along(b, x, axis);
  for (size_t i = 0; i < padding->count; i++) {
    oar_value **size = &sizes[padding->axes[i]];
    *size = oar_add(b, *size, oar_int64(b, padding->before[i] + padding->after[i]));
    ends[i] = padding->after[i] ? -padding->after[i] : OAR_MAX_ELEMENTS;
  }
  return OAR_EMIT(b, "unslice", OAR_INPUTS(x, NULL, NULL, oar_shape_from(b, sizes, x->type.rank)),
                  OAR_ATTRIBUTES(OAR_INTS("starts", padding->before, padding->count),
                                 OAR_INTS("ends", ends, padding->count),
                                 OAR_INTS("axes", padding->axes, padding->count)));
}

static oar_value *pad_with_value(oar_builder *b, oar_value *x, const border *padding,
                                 const oar_attribute *value) {
  oar_value *padded = pad_with_zeros(b, x, padding);
  if (oar_is_zero_attribute(value)) return padded;
  oar_value *inside =
      pad_with_zeros(b, oar_broadcast_like(b, oar_scalar(b, OAR_BOOL, 1), x), padding);
  return oar_where(b, inside, padded, oar_attribute_scalar(b, x, value));
}

static oar_value *crop(oar_builder *b, oar_value *x, int axis, int64_t before, int64_t after) {
  if (!before && !after) return x;
  if (oar_is_known_below(oar_size_along(b, x, axis), before + after)) {
    return oar_fail(b, "axis %d is too short to lose %" PRId64 " elements", axis, before + after);
  }
  return oar_slice_range(b, x, axis, before, after ? -after : OAR_MAX_ELEMENTS);
}

static void pad_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  const oar_attribute *widths = oar_op_attribute(op, "pad_width");
  if (widths->count % 2 || widths->count / 2 > (size_t)x->type.rank) {
    oar_fail(b, "pad_width must have two entries for each of the last axes of %s, not %zu in all",
             oar_value_shape_phrase(x).text, widths->count);
  }
  for (size_t i = 0; i < widths->count; i++) {
    oar_require_within(b, "pad_width", widths->ints[i], -INT32_MAX, INT32_MAX);
  }
  bool copies = !oar_attribute_is(op, "mode", "constant");
  border padding = {0};
  for (size_t i = 0; i < widths->count && oar_builder_ok(b); i += 2) {
    int axis = op->inputs[0]->type.rank - (int)(widths->count - i) / 2;
    int64_t before = oar_max(widths->ints[i], 0), after = oar_max(widths->ints[i + 1], 0);
    x = crop(b, x, axis, before - widths->ints[i], after - widths->ints[i + 1]);
    if (!before && !after) continue;
    if (copies) x = pad_by_copies(b, op, x, axis, before, after);
    padding.axes[padding.count] = axis;
    padding.before[padding.count] = before;
    padding.after[padding.count++] = after;
  }
  if (padding.count && !copies) x = pad_with_value(b, x, &padding, oar_op_attribute(op, "value"));
  outputs[0] = oar_identity(b, x);
}

static const char *const pad_modes[] = {"constant", "reflect", "edge", "wrap", NULL};

static const oar_op_def pad_op = {
    .type = "pad",
    .summary =
        "Pads the last axes of x. With a width of 1 on both sides, [1, 2, 3] becomes [2, 1, 2, 3, "
        "2] in the mode reflect, [1, 1, 2, 3, 3] in edge, and [3, 1, 2, 3, 1] in wrap.",
    .inputs = {{"x", OAR_ANY}},
    .outputs = {{"result"}},
    .attributes = {{OAR_LIST_ATTRIBUTE("pad_width"), OAR_REQUIRED,
                    "The widths before and after each padded axis, in the order of the axes, as in "
                    "NumPy: [top, bottom, left, right]. A negative width crops."},
                   {OAR_STRING("mode", "constant"), .summary = "What the padding holds.",
                    .choices = pad_modes},
                   {OAR_FLOAT("value", 0), .summary = "The padding's value in the mode constant.",
                    .keeps_integers = true}},
    .decompose = pad_decompose,
    .widens = true,
};

// ---- Upsampling ---------------------------------------------------------------------------------

// How one axis is resized.
typedef struct {
  int axis;
  oar_value *from, *to;  // The old and the new size.
  oar_value *ratio;      // The width of a new pixel in old pixels, as a float64.
} rescaling;

static oar_value *as_double(oar_builder *b, oar_value *x) { return oar_cast(b, x, OAR_FLOAT64); }

static oar_value *scaled_size(oar_builder *b, oar_value *x, int axis, double factor) {
  if (!(factor > 0 && factor <= OAR_MAX_WINDOW_ATTRIBUTE)) {
    return oar_fail(b, "scale_factor %s is outside (0, %d]", oar_number(factor).text,
                    OAR_MAX_WINDOW_ATTRIBUTE);
  }
  if (factor == floor(factor)) return oar_scaled(b, oar_size_along(b, x, axis), factor);
  return OAR_EMIT(b, "size", OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INT("axis", axis), OAR_FLOAT("factor", factor)));
}

static rescaling read_rescaling(oar_builder *b, const oar_op *op, int axis) {
  const oar_attribute *factors = oar_op_attribute(op, "scale_factor");
  rescaling r = {.axis = axis, .from = oar_size_along(b, op->inputs[0], axis)};
  if (factors) {
    double factor = factors->floats[(size_t)(axis - 2) % factors->count];
    r.to = scaled_size(b, op->inputs[0], axis, factor);
    r.ratio = oar_scalar(b, OAR_FLOAT64, 1 / factor);
    // As in PyTorch, an axis that keeps its size keeps its pixels, except in the mode nearest in
    // 1-D and 3-D.
    if (!oar_attribute_is(op, "mode", "nearest") || op->inputs[0]->type.rank == 4) {
      r.ratio = oar_where(b, oar_equal(b, r.from, r.to), oar_scalar(b, OAR_FLOAT64, 1), r.ratio);
    }
  } else {
    const oar_attribute *sizes = oar_op_attribute(op, "size");
    r.to = oar_int64(b, oar_saturated_size(sizes->ints[(size_t)(axis - 2) % sizes->count]));
    r.ratio = oar_div(b, as_double(b, r.from), as_double(b, r.to));
  }
  if (oar_is_known_below(r.from, 1) || oar_is_known_below(r.to, 1)) {
    oar_fail(b, "axis %d must have pixels, both before and after it is resized", axis);
  }
  if (oar_flag_attribute(op, "align_corners")) {
    oar_value *gaps = oar_maximum(b, oar_add_scalar(b, r.to, -1), oar_int64(b, 1));
    r.ratio = oar_div(b, as_double(b, oar_add_scalar(b, r.from, -1)), as_double(b, gaps));
  }
  return r;
}

static oar_value *pixels_at(oar_builder *b, oar_value *x, const rescaling *r,
                            oar_value *coordinates) {
  oar_value *indices =
      oar_minimum(b, oar_cast(b, coordinates, OAR_INT64), oar_add_scalar(b, r->from, -1));
  return gather_along(b, x, indices, r->axis);
}

static oar_value *resample(oar_builder *b, const oar_op *op, oar_value *x, const rescaling *r) {
  oar_value *coordinates = as_double(b, OAR_EMIT(b, "arange", OAR_INPUTS(r->to)));
  if (oar_attribute_is(op, "mode", "nearest")) {
    // As in PyTorch, rounding to float32 decides a coordinate on the edge between two pixels.
    coordinates = oar_mul(b, oar_cast_like(b, coordinates, x), oar_cast_like(b, r->ratio, x));
    return pixels_at(b, x, r, oar_cast(b, coordinates, OAR_FLOAT32));
  }
  double centre = oar_flag_attribute(op, "align_corners") ? 0 : 0.5;
  coordinates =
      oar_add_scalar(b, oar_mul(b, oar_add_scalar(b, coordinates, centre), r->ratio), -centre);
  coordinates = oar_maximum(b, coordinates, oar_scalar(b, OAR_FLOAT64, 0));
  oar_value *upper_weight = oar_sub(b, coordinates, OAR_EMIT(b, "floor", OAR_INPUTS(coordinates)));
  upper_weight = oar_with_trailing_axes(b, oar_cast_like(b, upper_weight, op->inputs[0]),
                                        op->inputs[0]->type.rank - 1 - r->axis);
  oar_value *lower = oar_mul(b, pixels_at(b, x, r, coordinates), oar_one_minus(b, upper_weight));
  return oar_add(b, lower,
                 oar_mul(b, pixels_at(b, x, r, oar_add_scalar(b, coordinates, 1)), upper_weight));
}

// Nearest upsampling by whole factors in 1-D or 2-D is a transposed sum pooling, which this emits.
// Returns NULL for any other upsampling.
static oar_value *repeat_pixels(oar_builder *b, const oar_op *op) {
  const oar_attribute *factors = oar_op_attribute(op, "scale_factor");
  int axes = op->inputs[0]->type.rank - 2;
  if (!factors || axes > 2 || !oar_attribute_is(op, "mode", "nearest")) return NULL;
  int64_t kernel_size[2] = {1, 1};
  for (int i = 0; i < axes; i++) {
    double factor = factors->floats[(size_t)i % factors->count];
    bool is_in_range = factor >= 1 && factor <= OAR_MAX_WINDOW_ATTRIBUTE;
    if (!is_in_range || factor != floor(factor)) return NULL;
    kernel_size[i] = (int64_t)factor;
  }
  oar_value *x = oar_to_channels_last(b, op->inputs[0]);
  oar_value *growth = oar_constant(b, &(oar_type){.dtype = OAR_INT64, .rank = 1, .shape = {4}},
                                   (int64_t[]){1, kernel_size[0], kernel_size[1], 1});
  x = OAR_EMIT(b, "window_sum", OAR_INPUTS(x, NULL, oar_mul(b, oar_shape_of(b, x), growth)),
               OAR_ATTRIBUTES(OAR_INTS("kernel_size", kernel_size, 2),
                              OAR_INTS("stride", kernel_size, 2), OAR_FLAG("transposed", true)));
  return oar_from_channels_last(b, x, axes);
}

static void check_upsampling(oar_builder *b, const oar_op *op) {
  const oar_attribute *factors = oar_op_attribute(op, "scale_factor");
  const oar_attribute *given = factors ? factors : oar_op_attribute(op, "size");
  int axes = op->inputs[0]->type.rank - 2;
  if (!factors == !oar_op_attribute(op, "size")) {
    oar_fail(b, "set either scale_factor or size");
  } else if (axes < 1) {
    oar_fail(b, "the input must have axes after [batch, channels], not shape %s",
             oar_value_shape_phrase(op->inputs[0]).text);
  } else if (given->count != 1 && given->count != (size_t)axes) {
    oar_fail(b, "%s must have one entry, or one for each axis after the channels", given->name);
  } else if (oar_flag_attribute(op, "align_corners") && oar_attribute_is(op, "mode", "nearest")) {
    oar_fail(b, "align_corners is for the linear modes, not for the mode nearest");
  }
}

static void upsample_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  check_upsampling(b, op);
  if (!oar_builder_ok(b)) return;
  outputs[0] = repeat_pixels(b, op);
  if (outputs[0]) return;
  outputs[0] = op->inputs[0];
  for (int axis = op->inputs[0]->type.rank; axis-- > 2;) {
    const rescaling r = read_rescaling(b, op, axis);
    outputs[0] = resample(b, op, outputs[0], &r);
  }
}

// Version 1 rounded each factor up to a multiple of 2^-28 before it computed a size, so that 100
// times 1.15 gave 115. Rounding the stored factors in that way keeps such a program's shapes.
static size_t upgrade_upsample(const oar_op_def *def, int version, const oar_value *x,
                               oar_attribute *attributes, size_t count, size_t capacity) {
  (void)def, (void)version, (void)x, (void)capacity;
  for (oar_attribute *a = attributes; a < attributes + count; a++) {
    if (strcmp(a->name, "scale_factor") != 0) continue;
    bool is_list = a->type == OAR_ATTRIBUTE_FLOATS;
    double *factors = is_list ? (double *)a->floats : &a->f;  // A list is in the reader's memory.
    if (!is_list && a->type != OAR_ATTRIBUTE_FLOAT) continue;
    size_t length = is_list ? a->count : 1;
    for (size_t i = 0; i < length; i++) factors[i] = ceil(factors[i] * 0x1p28) / 0x1p28;
  }
  return count;
}

static const char *const upsample_modes[] = {"nearest", "linear", "bilinear", NULL};

static const oar_op_def upsample_op = {
    .type = "upsample",
    .summary =
        "Resizes x, [batch, channels, ...], on all axes after the channels, as PyTorch's "
        "interpolate does. The modes linear and bilinear are the same: both interpolate along each "
        "of those axes.",
    .version = 2,
    .upgrade = upgrade_upsample,
    .inputs = {{"x", OAR_FLOATING}},
    .outputs = {{"result"}},
    .attributes = {{OAR_FLOATS("scale_factor", NULL, 0), OAR_OPTIONAL,
                    "What each size is multiplied by, before it is rounded down."},
                   {OAR_LIST_ATTRIBUTE("size"), OAR_OPTIONAL,
                    "The new sizes. Set either this or scale_factor."},
                   {OAR_STRING("mode", "nearest"), .summary = "How new pixels are made.",
                    .choices = upsample_modes},
                   {OAR_FLAG("align_corners", false),
                    .summary = "Whether the input and the output are aligned at the centres of "
                               "their corner pixels, instead of at their outer edges."}},
    .decompose = upsample_decompose,
    .widens = true,
};

OAR_FAMILY(oar_resizing_ops, &pad_op, &upsample_op);
