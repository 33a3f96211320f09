// slice and concat, and unslice, which is the gradient of slice.
#include <inttypes.h>
#include <string.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/view.h"

// clang-format off
#define RANGE_INPUTS \
  {"starts", OAR_SIZES, OAR_PORT_ATTRIBUTE}, {"ends", OAR_SIZES, OAR_PORT_ATTRIBUTE}
#define RANGE_ATTRIBUTES                                                                       \
  {OAR_LIST_ATTRIBUTE("starts"), OAR_REQUIRED, "The first index on each axis."},               \
  {OAR_LIST_ATTRIBUTE("ends"), OAR_REQUIRED, "The index to stop before on each axis."},        \
  {OAR_LIST_ATTRIBUTE("axes"), OAR_OPTIONAL, "The axes to slice. By default, the first few."}, \
  {OAR_LIST_ATTRIBUTE("steps"), OAR_OPTIONAL, "The steps, by default 1. They may be negative."}
// clang-format on
enum { RANGE_ATTRIBUTE_COUNT = 4 };

// Returns the length of a slice of one axis. If a size or bound is dynamic, the length is a new
// symbol.
static oar_size range_length(oar_symbol_table *sizes, oar_size size, oar_size start, oar_size end,
                             int64_t step) {
  int64_t first;
  if (!oar_is_symbol(size) && !oar_is_symbol(start) && !oar_is_symbol(end)) {
    return oar_slice_length(size, start, end, step, &first);
  }
  if (start == 0 && step == 1 && (end == size || end >= OAR_MAX_ELEMENTS)) return size;
  // Symbols are told apart by their text, in which a slice of 2*n must not read as twice one of n.
  oar_phrase whole = oar_size_phrase(sizes, size);
  if (strchr(whole.text, '*')) whole = oar_phrasef("(%s)", whole.text);
  oar_phrase text =
      oar_phrasef("%s[%s:%s:%" PRId64 "]", whole.text, oar_size_phrase(sizes, start).text,
                  end >= OAR_MAX_ELEMENTS ? "" : oar_size_phrase(sizes, end).text, step);
  return oar_size_expression(sizes, text);
}

static oar_type sliced_type(oar_builder *b, const oar_op *op, const oar_type *whole) {
  oar_size_list starts = oar_read_sizes(b, op, "starts");
  oar_size_list ends = oar_read_sizes(b, op, "ends");
  oar_size_list axes = oar_read_sizes(b, op, "axes");
  oar_size_list steps = oar_read_sizes(b, op, "steps");
  bool axes_match = !oar_op_attribute(op, "axes") || axes.count == starts.count;
  bool steps_match = !oar_op_attribute(op, "steps") || steps.count == starts.count;
  if (ends.count != starts.count || !axes_match || !steps_match) {
    oar_fail(b, "starts, ends, axes and steps must be equally long");
  }
  oar_type part = *whole;
  unsigned seen = 0;
  for (int i = 0; i < starts.count; i++) {
    int axis = oar_resolve_axis(b, axes.count ? axes.items[i] : i, whole->rank);
    int64_t step = steps.count ? steps.items[i] : 1;
    if (seen >> axis & 1) oar_fail(b, "axis %d is listed twice", axis);
    if (!step) oar_fail(b, "a step must not be 0");
    if (!oar_builder_ok(b)) break;
    seen |= 1u << axis;
    part.shape[axis] =
        range_length(&b->graph->sizes, whole->shape[axis], starts.items[i], ends.items[i], step);
  }
  return part;
}

static void slice_infer(oar_builder *b, oar_op *op) {
  const oar_value *x = op->inputs[0];
  op->outputs[0]->type = sliced_type(b, op, &x->type);
  // A slice of a shape is a shape too.
  if (!x->symbolic_data || op->inputs[1] || op->inputs[2] || !oar_builder_ok(b)) return;
  oar_view whole = oar_view_dense(&x->type);
  oar_view part = oar_view_slice(op, &whole);
  oar_size contents[OAR_MAX_RANK];
  for (int64_t i = 0; i < oar_product(part.shape, part.rank); i++) {
    contents[i] = x->symbolic_data[oar_view_locate(&part, i)];
  }
  oar_set_symbolic_data(b, op->outputs[0], contents);
}

static void slice_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_attribute range[RANGE_ATTRIBUTE_COUNT];
  size_t count = oar_copy_attributes(args->op, RANGE_ATTRIBUTE_COUNT, range);
  oar_value *shape = oar_shape_of(b, args->inputs[0]);
  input_grads[0] = OAR_EMIT(
      b, "unslice", OAR_INPUTS(args->output_grads[0], args->inputs[1], args->inputs[2], shape),
      .attributes = range, .attribute_count = count);
}

// The elements that a `slice` or `unslice` selects on one axis of the whole tensor.
typedef struct {
  int position;  // Index of the axis in the op's lists, or -1 if the op takes the whole axis.
  int64_t size, first, length, step;
} axis_range;

static axis_range range_on(const oar_op *op, int axis) {
  const oar_value *whole = op->def->kind == OAR_KIND_SLICE ? op->inputs[0] : op->outputs[0];
  const oar_attribute *axes = oar_op_attribute(op, "axes");
  const oar_attribute *starts = oar_op_attribute(op, "starts");
  const oar_attribute *ends = oar_op_attribute(op, "ends");
  const oar_attribute *steps = oar_op_attribute(op, "steps");
  int rank = whole->type.rank;
  for (int i = 0; i < (int)starts->count; i++) {
    int64_t listed = axes ? (axes->ints[i] + rank) % rank : i;
    if (listed != axis) continue;
    axis_range range = {
        .position = i, .size = whole->type.shape[axis], .step = steps ? steps->ints[i] : 1};
    range.length =
        oar_slice_length(range.size, starts->ints[i], ends->ints[i], range.step, &range.first);
    return range;
  }
  return (axis_range){.position = -1};
}

static bool range_keeps_blocks(const oar_op *op, int axis, int64_t block) {
  const axis_range range = range_on(op, axis);
  if (range.position < 0) return true;
  return range.step == 1 && range.size % block == 0 && range.first % block == 0 &&
         range.length % block == 0;
}

static void replace_bound(oar_builder *b, oar_op *op, const char *name, int position,
                          int64_t bound) {
  const oar_attribute *old = oar_op_attribute(op, name);
  int64_t bounds[OAR_MAX_RANK];
  memcpy(bounds, old->ints, old->count * sizeof *bounds);
  bounds[position] = bound;
  oar_replace_ints(b, op, name, bounds, old->count);
}

static void resize_range(oar_builder *b, const oar_op *op, oar_axis_shard shard, oar_op *copy) {
  const axis_range range = range_on(op, shard.axis);
  if (range.position < 0) return;
  int64_t end = range.first + range.length;
  replace_bound(b, copy, "starts", range.position, range.first / shard.batch * shard.samples);
  replace_bound(b, copy, "ends", range.position, end / shard.batch * shard.samples);
}

static const oar_op_def slice_op = {
    .type = "slice",
    .summary =
        "x[start:end:step] on some axes, as in Python. A negative index counts from the end, and "
        "an index beyond either end is clamped.",
    .inputs = {{"x", OAR_ANY}, RANGE_INPUTS},
    .outputs = {{"result"}},
    .attributes = {RANGE_ATTRIBUTES},
    .infer = slice_infer,
    .vjp = slice_vjp,
    .kind = OAR_KIND_SLICE,
    .is_view = true,
    .sharding = {.label = oar_label_elementwise,
                 .keeps_blocks = range_keeps_blocks,
                 .resize = resize_range,
                 .linearity = OAR_LINEAR},
    .reference = oar_view_reference,
};

static void unslice_infer(oar_builder *b, oar_op *op) {
  const oar_value *x = op->inputs[0];
  op->outputs[0]->type = oar_read_shape(b, op, x->type.dtype, false);
  if (!oar_builder_ok(b)) return;
  oar_type part = sliced_type(b, op, &op->outputs[0]->type);
  if (oar_shapes_may_match(&part, &x->type)) return;
  oar_fail(b, "the slice has shape %s, but x has %s",
           oar_sizes_phrase(&b->graph->sizes, part.shape, part.rank).text,
           oar_value_shape_phrase(x).text);
}

static void unslice_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                              oar_fault *fault) {
  (void)fault;
  const oar_type *type = &op->outputs[0]->type;
  oar_view whole = oar_view_dense(type);
  oar_view sliced = oar_view_slice(op, &whole);
  oar_view part = oar_view_coalesce(&sliced);
  int64_t size = (int64_t)oar_dtype_size(type->dtype);
  int64_t run = part.rank && part.strides[part.rank - 1] == 1 ? part.shape[part.rank - 1] : 1;
  memset(outputs[0], 0, oar_byte_count(type));
  for (int64_t i = 0; i < oar_element_count(&op->inputs[0]->type); i += run) {
    memcpy((char *)outputs[0] + oar_view_locate(&part, i) * size, (char *)inputs[0] + i * size,
           (size_t)(run * size));
  }
}

static void unslice_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_attribute range[RANGE_ATTRIBUTE_COUNT];
  size_t count = oar_copy_attributes(args->op, RANGE_ATTRIBUTE_COUNT, range);
  input_grads[0] =
      OAR_EMIT(b, "slice", OAR_INPUTS(args->output_grads[0], args->inputs[1], args->inputs[2]),
               .attributes = range, .attribute_count = count);
}

static void unslice_resize(oar_builder *b, const oar_op *op, oar_axis_shard shard, oar_op *copy) {
  oar_resize_shape(b, op, shard, copy);
  resize_range(b, op, shard, copy);
}

static const oar_op_def unslice_op = {
    .type = "unslice",
    .visibility = OAR_VISIBILITY_STORED,
    .summary = "Zeros of the given shape, with x in the given slice.",
    .inputs = {{"x", OAR_ANY}, RANGE_INPUTS, {"shape", OAR_SIZES, OAR_PORT_ATTRIBUTE}},
    .outputs = {{"result"}},
    .attributes = {RANGE_ATTRIBUTES,
                   {OAR_LIST_ATTRIBUTE("shape"), OAR_REQUIRED, "The result's sizes."}},
    .infer = unslice_infer,
    .vjp = unslice_vjp,
    .kind = OAR_KIND_UNSLICE,
    .sharding = {.label = oar_label_elementwise,
                 .keeps_blocks = range_keeps_blocks,
                 .resize = unslice_resize},
    .reference = unslice_reference,
};

static void concat_symbolic_data(oar_builder *b, oar_op *op) {
  oar_size contents[OAR_MAX_RANK];
  int64_t count = 0;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *part = op->inputs[i];
    if (!part->symbolic_data || count + part->type.shape[0] > OAR_MAX_RANK) return;
    for (int64_t j = 0; j < part->type.shape[0]; j++) contents[count++] = part->symbolic_data[j];
  }
  oar_set_symbolic_data(b, op->outputs[0], contents);
}

static void concat_infer(oar_builder *b, oar_op *op) {
  oar_type *type = &op->outputs[0]->type;
  *type = op->inputs[0]->type;
  int axis = oar_resolve_axis(b, oar_int_attribute(op, "axis"), type->rank);
  oar_require_one_dtype(b, op, 0, op->input_count);
  for (size_t i = 1; i < op->input_count && oar_builder_ok(b); i++) {
    oar_type other = op->inputs[i]->type;
    oar_size length = other.shape[axis];
    other.shape[axis] = type->shape[axis];
    if (!oar_shapes_may_match(type, &other)) {
      oar_fail(b, "%s and %s differ on an axis other than axis %d",
               oar_value_shape_phrase(op->inputs[0]).text,
               oar_value_shape_phrase(op->inputs[i]).text, axis);
    }
    type->shape[axis] = oar_size_add(&b->graph->sizes, type->shape[axis], length);
  }
  if (oar_builder_ok(b)) concat_symbolic_data(b, op);
}

static void concat_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                             oar_fault *fault) {
  (void)fault;
  const oar_type *type = &op->outputs[0]->type;
  int64_t axis = op->attributes[0].i;
  char *next = outputs[0];
  for (int64_t outer = 0; outer < oar_extents_around(type, axis).outer; outer++) {
    for (size_t i = 0; i < op->input_count; i++) {
      oar_axis_extents part = oar_extents_around(&op->inputs[i]->type, axis);
      size_t bytes = (size_t)(part.size * part.inner) * oar_dtype_size(type->dtype);
      if (bytes) memcpy(next, (char *)inputs[i] + (size_t)outer * bytes, bytes);
      next += bytes;
    }
  }
}

static void concat_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  int64_t axis = oar_int_attribute(args->op, "axis");
  oar_value *start = oar_int64(b, 0);
  for (size_t i = 0; i < args->input_count; i++) {
    oar_value *end = oar_add(b, start, oar_size_along(b, args->inputs[i], axis));
    if (!args->stop_gradients[i]) {
      input_grads[i] = oar_slice_between(b, args->output_grads[0], axis, start, end);
    }
    start = end;
  }
}

static bool concat_keeps_blocks(const oar_op *op, int axis, int64_t block) {
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i]->type.shape[axis] % block) return false;
  }
  return true;
}

static const oar_op_def concat_op = {
    .type = "concat",
    .summary = "Joins tensors end to end along an axis.",
    .inputs = {{"parts", OAR_ANY, OAR_PORT_VARIADIC}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("axis", 0), .summary = "The axis that grows."}},
    .infer = concat_infer,
    .vjp = concat_vjp,
    .kind = OAR_KIND_CONCAT,
    .sharding = {.label = oar_label_elementwise,
                 .keeps_blocks = concat_keeps_blocks,
                 .linearity = OAR_LINEAR},
    .reference = concat_reference,
};

OAR_FAMILY(oar_slicing_ops, &slice_op, &unslice_op, &concat_op);
