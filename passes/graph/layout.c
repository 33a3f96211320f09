// Layout propagation by transpose sinking, which keeps images channels-last (NHWC) from one
// convolution or pooling to the next.
//
// Layers take and give channels-first images (NCHW), but the window primitives work channels-last,
// so each layer decomposes into a transpose, a primitive and a transpose back. This pass rewrites
//
//   op(transpose(x))  as  transpose(op(x))
//
// for each op that can work in either layout. A transpose thus sinks through the graph until it
// cancels against the next layer's, or reaches an op that needs the channels first. A loop
// carries and stacks images channels-last too, and scans them so if they come that way.
#include <stdlib.h>

#include "framework/ir/emit.h"
#include "ops/primitive/indexing.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/view.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"

enum {
  BATCH_AXIS = 0,
  CHANNEL_AXIS = 1,    // The channels' axis in the channels-first layout.
  MIN_IMAGE_RANK = 3,  // An image with one spatial axis.
  MAX_IMAGE_RANK = 4,  // An image with two spatial axes.
  // An image that is made of broadcasts, by at most this many levels of ops, is made again
  // channels-last instead of being transposed.
  MAX_REMADE_DEPTH = 3,
};

// Returns where an axis of a channels-first tensor lies in the channels-last layout.
static int channels_last_axis(int axis, int rank) {
  if (axis == BATCH_AXIS) return axis;
  return axis == CHANNEL_AXIS ? rank - 1 : axis - 1;
}

// Returns whether `value` is a transpose from channels-last to channels-first, of images that have
// `leading` further axes in front.
static bool transposes_images(const oar_value *value, int leading) {
  int rank = value->type.rank - leading;
  if (value->op->def->kind != OAR_KIND_TRANSPOSE) return false;
  if (rank < MIN_IMAGE_RANK || rank > MAX_IMAGE_RANK) return false;
  int order[OAR_MAX_RANK];
  oar_transpose_order(value->op, order);
  for (int axis = 0; axis < rank; axis++) {
    if (order[leading + axis] != leading + channels_last_axis(axis, rank)) return false;
  }
  return true;
}

static bool comes_from_channels_last(const oar_value *value) { return transposes_images(value, 0); }

static bool is_elementwise(const oar_op *op) {
  return op->def->kind == OAR_KIND_MAP || op->def->kind == OAR_KIND_CAST;
}

// Returns whether an image is computed elementwise from tensors that have no layout, since they are
// the same in every pixel. The gradient of a global pooling is such an image.
static bool is_same_in_every_pixel(const oar_value *x, int depth) {
  const oar_op *op = x->op;
  int rank = x->type.rank;
  if (rank < MIN_IMAGE_RANK) return oar_element_count(&x->type) == 1;
  if (oar_product(x->type.shape + CHANNEL_AXIS + 1, rank - CHANNEL_AXIS - 1) == 1) return true;
  if (!depth || (!is_elementwise(op) && op->def->kind != OAR_KIND_BROADCAST)) return false;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!input || oar_element_count(&input->type) == 1) continue;
    if (input->type.rank != rank || !is_same_in_every_pixel(input, depth - 1)) return false;
  }
  return true;
}

static oar_value *to_channels_last(oar_builder *b, oar_value *x, int rank);

// Builds an elementwise op again, on channels-last inputs.
static oar_value *map_channels_last(oar_builder *b, const oar_op *op) {
  oar_value *inputs[OAR_MAX_PORTS] = {0};
  for (size_t i = 0; i < op->input_count; i++) {
    inputs[i] = to_channels_last(b, op->inputs[i], op->outputs[0]->type.rank);
  }
  return oar_emit_like(b, op, inputs);
}

static bool is_remade_channels_last(const oar_value *x) {
  if (x->type.rank < MIN_IMAGE_RANK || !is_elementwise(x->op)) return false;
  return !is_same_in_every_pixel(x, 0) && is_same_in_every_pixel(x, MAX_REMADE_DEPTH);
}

// Returns `x` in the channels-last layout. If `x` has fewer than `rank` axes, it first gets leading
// axes of size 1, as in broadcasting. Scalars and omitted inputs stay as they are.
static oar_value *to_channels_last(oar_builder *b, oar_value *x, int rank) {
  if (!x || !x->type.rank) return x;
  if (x->type.rank == rank && comes_from_channels_last(x)) return x->op->inputs[0];
  if (x->type.rank == rank && is_remade_channels_last(x)) return map_channels_last(b, x->op);
  int added_axes = rank - x->type.rank;
  int64_t shape[OAR_MAX_RANK], order[OAR_MAX_RANK];
  for (int axis = 0; axis < rank; axis++) {
    shape[axis] = axis < added_axes ? 1 : x->type.shape[axis - added_axes];
    order[channels_last_axis(axis, rank)] = axis;
  }
  return oar_permute(b, oar_reshape_to(b, x, rank, shape), order, rank);
}

static oar_value *to_channels_first(oar_builder *b, oar_value *x, int rank) {
  int64_t order[OAR_MAX_RANK];
  for (int axis = 0; axis < rank; axis++) order[axis] = channels_last_axis(axis, rank);
  return oar_permute(b, x, order, rank);
}

// Replaces a transpose of a transpose by one transpose, or by none if the two cancel.
static oar_value *compose_transposes(oar_builder *b, const oar_op *outer) {
  const oar_op *inner = outer->inputs[0]->op;
  if (inner->def->kind != OAR_KIND_TRANSPOSE) return NULL;
  int inner_order[OAR_MAX_RANK], outer_order[OAR_MAX_RANK];
  oar_transpose_order(inner, inner_order);
  oar_transpose_order(outer, outer_order);

  int rank = outer->outputs[0]->type.rank;
  int64_t order[OAR_MAX_RANK];
  bool is_identity = true;
  for (int axis = 0; axis < rank; axis++) {
    order[axis] = inner_order[outer_order[axis]];
    if (order[axis] != axis) is_identity = false;
  }
  return is_identity ? inner->inputs[0] : oar_permute(b, inner->inputs[0], order, rank);
}

static bool gives_channels_last(const oar_op *transpose) {
  int order[OAR_MAX_RANK], rank = transpose->outputs[0]->type.rank;
  oar_transpose_order(transpose, order);
  for (int axis = 0; axis < rank; axis++) {
    if (order[channels_last_axis(axis, rank)] != axis) return false;
  }
  return true;
}

static oar_value *sink_through_transpose(oar_builder *b, const oar_op *op) {
  oar_value *x = op->inputs[0];
  if (is_remade_channels_last(x) && gives_channels_last(op)) return map_channels_last(b, x->op);
  return compose_transposes(b, op);
}

// If `x` is a view of a channels-last image, sets `*view` to its place in that image.
static bool views_channels_last_image(const oar_value *x, oar_view *view) {
  if (comes_from_channels_last(x)) {
    *view = oar_view_dense(&x->op->inputs[0]->type);
  } else if (!x->op->def->is_view || !views_channels_last_image(x->op->inputs[0], view)) {
    return false;
  }
  return oar_view_through(x->op, view);
}

// Returns how many leading axes of `x` hold `count` elements together, or -1 if none do.
static int axes_holding(const oar_value *x, int64_t count) {
  for (int axes = 0; axes <= x->type.rank; axes++) {
    if (oar_product(x->type.shape, axes) == count) return axes;
  }
  return -1;
}

// Returns the longest stride among some axes of a view, or the shortest. Axes of size 1 have none.
static int64_t extreme_stride(const oar_view *view, int first, int end, bool longest) {
  int64_t extreme = longest ? 0 : INT64_MAX;
  for (int axis = first; axis < end; axis++) {
    int64_t stride = llabs(view->strides[axis]);
    if (view->shape[axis] == 1) continue;
    extreme = longest ? oar_max(extreme, stride) : oar_min(extreme, stride);
  }
  return extreme;
}

// A reshape to an image stays channels-last if each axis of its input becomes part of the batch, of
// the channels or of the pixels alone. That covers flattening the pixels, and the last step of a
// channel shuffle or a pixel shuffle.
static oar_value *sink_through_reshape(oar_builder *b, const oar_op *op) {
  oar_value *x = op->inputs[0];
  const oar_type *image = &op->outputs[0]->type;
  oar_view view;
  if (image->rank < MIN_IMAGE_RANK || image->rank > MAX_IMAGE_RANK) return NULL;
  if (!oar_element_count(image) || !views_channels_last_image(x, &view)) return NULL;
  int first_channel_axis = axes_holding(x, image->shape[BATCH_AXIS]);
  int first_pixel_axis = axes_holding(x, oar_product(image->shape, CHANNEL_AXIS + 1));
  if (first_channel_axis < 0 || first_pixel_axis < 0) return NULL;
  int64_t channel_stride = extreme_stride(&view, first_channel_axis, first_pixel_axis, false);
  if (channel_stride >= extreme_stride(&view, first_pixel_axis, view.rank, true)) return NULL;

  int64_t order[OAR_MAX_RANK], shape[OAR_MAX_RANK], *next = order;
  for (int axis = 0; axis < first_channel_axis; axis++) *next++ = axis;
  for (int axis = first_pixel_axis; axis < view.rank; axis++) *next++ = axis;
  for (int axis = first_channel_axis; axis < first_pixel_axis; axis++) *next++ = axis;
  for (int axis = 0; axis < image->rank; axis++) {
    shape[channels_last_axis(axis, image->rank)] = image->shape[axis];
  }
  oar_value *reshaped = oar_reshape_to(b, oar_permute(b, x, order, view.rank), image->rank, shape);
  return to_channels_first(b, reshaped, image->rank);
}

// Takes a slice of the channels-last image, or for an unslice pads it, on the corresponding axes.
static oar_value *sink_through_range(oar_builder *b, const oar_op *op) {
  if (!comes_from_channels_last(op->inputs[0])) return NULL;
  const oar_type *result = &op->outputs[0]->type;
  const oar_attribute *starts = oar_op_attribute(op, "starts");
  const oar_attribute *old_axes = oar_op_attribute(op, "axes");
  int rank = result->rank;
  int64_t axes[OAR_MAX_RANK], shape[OAR_MAX_RANK];
  for (size_t i = 0; i < starts->count; i++) {
    axes[i] = channels_last_axis(old_axes ? (int)(old_axes->ints[i] + rank) % rank : (int)i, rank);
  }
  for (int axis = 0; axis < rank; axis++)
    shape[channels_last_axis(axis, rank)] = result->shape[axis];

  oar_attribute attributes[OAR_MAX_ATTRIBUTES] = {*starts, *oar_op_attribute(op, "ends"),
                                                  OAR_INTS("axes", axes, starts->count)};
  size_t count = 3;
  if (oar_op_attribute(op, "steps")) attributes[count++] = *oar_op_attribute(op, "steps");
  if (op->def->kind == OAR_KIND_UNSLICE) {
    attributes[count++] = (oar_attribute)OAR_INTS("shape", shape, (size_t)rank);
  }
  oar_value *ranged = OAR_EMIT(b, op->def->type, OAR_INPUTS(op->inputs[0]->op->inputs[0]),
                               .attributes = attributes, .attribute_count = count);
  return to_channels_first(b, ranged, rank);
}

// Reduces the channels-last image along the corresponding axes. The reduced axes are kept until the
// result has been transposed back.
static oar_value *sink_through_reduction(oar_builder *b, const oar_op *op) {
  const oar_value *x = op->inputs[0];
  if (!comes_from_channels_last(x)) return NULL;
  int rank = x->type.rank;
  const oar_type kept = oar_reduction_kept_type(op);
  int64_t axes[OAR_MAX_RANK];
  size_t axis_count = 0;
  for (int axis = 0; axis < rank; axis++) {
    if (kept.shape[axis] != x->type.shape[axis])
      axes[axis_count++] = channels_last_axis(axis, rank);
  }
  oar_value *reduced =
      OAR_EMIT(b, oar_reduction_type(op), OAR_INPUTS(x->op->inputs[0]),
               OAR_ATTRIBUTES(OAR_INTS("axis", axes, axis_count), OAR_FLAG("keepdims", true)));
  return oar_reshape_like(b, to_channels_first(b, reduced, rank), op->outputs[0]);
}

// Returns whether there is a transpose to sink through `op`. A transposed input of an elementwise
// op counts only if it has the result's whole shape, and is not just broadcast.
static bool reads_transposed_image(const oar_op *op) {
  // Indices of any other rank would change the image's rank.
  if (oar_takes_indices(op) && op->inputs[OAR_INDICES]->type.rank != 1) return false;
  bool broadcasts = op->def->kind == OAR_KIND_MAP;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!comes_from_channels_last(input)) continue;
    if (!broadcasts || oar_same_shape(&input->type, &op->outputs[0]->type)) return true;
  }
  return false;
}

// Rebuilds an op on channels-last inputs. The op must treat all axes alike, except for one that its
// "axis" attribute may name. If it has that attribute, it must have no other.
static oar_value *sink_through_op(oar_builder *b, const oar_op *op) {
  if (!reads_transposed_image(op)) return NULL;
  oar_op *copy = oar_pending_copy(b, op, op->inputs);
  if (!copy) return NULL;
  int rank = op->outputs[0]->type.rank;
  for (size_t i = 0; i < op->input_count; i++) {
    bool is_indices = oar_takes_indices(op) && i == OAR_INDICES;
    if (!is_indices) copy->inputs[i] = to_channels_last(b, op->inputs[i], rank);
  }
  const oar_attribute *axis = oar_op_attribute(op, "axis");
  if (axis) {
    int nonnegative_axis = (int)(axis->i + rank) % rank;
    const oar_attribute new_axis = OAR_INT("axis", channels_last_axis(nonnegative_axis, rank));
    copy->attributes = oar_arena_copy(b->graph->persistent, &new_axis, 1, sizeof new_axis);
  }
  if (oar_builder_ok(b)) oar_op_add(b, copy);
  return to_channels_first(b, oar_builder_output(b, 0), rank);
}

// Returns the replacement for the op's output, or NULL to leave the op alone.
static oar_value *sink_through(oar_builder *b, const oar_op *op) {
  switch (op->def->kind) {
    case OAR_KIND_TRANSPOSE: return sink_through_transpose(b, op);
    case OAR_KIND_RESHAPE: return sink_through_reshape(b, op);
    case OAR_KIND_SLICE:
    case OAR_KIND_UNSLICE: return sink_through_range(b, op);
    case OAR_KIND_REDUCE: return sink_through_reduction(b, op);
    case OAR_KIND_MAP:
    case OAR_KIND_CAST:
    case OAR_KIND_CONCAT:
    case OAR_KIND_GATHER:
    case OAR_KIND_SCATTER:
    case OAR_KIND_SCATTER_ADD: return sink_through_op(b, op);
    default: return NULL;  // Any op is correct if the transpose stays in front of it.
  }
}

// ---- Loops ----

static oar_interceptor sink_transposes;

// Says which of a loop's arguments and results are to be channels-last.
typedef struct {
  const oar_subgraph *body;
  size_t carried;
  bool *arguments, *results;
} loop_layout;

static void build_channels_last_body(oar_builder *b, oar_value *const *given, size_t count,
                                     void *user) {
  const loop_layout *layout = user;
  oar_value **arguments = oar_arena_copy(&b->graph->arena, given, count, sizeof(oar_value *));
  for (size_t i = 0; arguments && i < count; i++) {
    if (layout->arguments[i]) arguments[i] = to_channels_first(b, given[i], given[i]->type.rank);
  }
  b->intercept = sink_transposes;
  oar_value **results = oar_inline_block(b, layout->body, arguments);
  for (size_t i = 0; results && i < layout->body->results.count; i++) {
    oar_value *result = results[i];
    if (i >= layout->carried) layout->results[i] = comes_from_channels_last(result);
    oar_output(b, layout->results[i] ? to_channels_last(b, result, result->type.rank) : result);
  }
}

// Transposes have sunk through the body once already, which shows what it would rather carry.
// Returns whether there is any transpose to sink into the loop or out of it.
static bool choose_loop_layout(const oar_loop *loop, const loop_layout *layout) {
  bool has_any = false;
  for (size_t i = 0; i < layout->body->results.count; i++) {
    layout->results[i] = comes_from_channels_last(layout->body->results.items[i]);
    if (i < layout->carried) layout->arguments[i] = layout->results[i];
    has_any |= layout->results[i];
  }
  for (size_t i = 0; i < loop->scanned.count; i++) {
    layout->arguments[layout->carried + i] = transposes_images(loop->scanned.items[i], 1);
    has_any |= layout->arguments[layout->carried + i];
  }
  return has_any;
}

static bool sink_through_loop(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_arena *arena = &b->graph->arena;
  oar_loop loop = oar_loop_of(op);
  size_t carried = loop.carried.count, varying = carried + loop.scanned.count;
  loop_layout layout = {.body = oar_loop_body(op),
                        .carried = carried,
                        .arguments = OAR_NEW(arena, bool, op->input_count),
                        .results = OAR_NEW(arena, bool, op->output_count)};
  oar_value **operands = oar_arena_copy(arena, loop.carried.items, varying, sizeof(oar_value *));
  if (!oar_builder_ok(b) || !layout.body || !choose_loop_layout(&loop, &layout)) return false;

  for (size_t i = 0; i < varying; i++) {
    if (!layout.arguments[i]) continue;
    oar_value *x = operands[i];
    operands[i] = i < carried ? to_channels_last(b, x, x->type.rank) : x->op->inputs[0];
  }
  if (!oar_builder_ok(b)) return false;
  loop.carried.items = operands;
  loop.scanned.items = operands + carried;
  oar_value *const *results = oar_emit_loop(b, &loop, build_channels_last_body, &layout);
  for (size_t i = 0; results && i < op->output_count; i++) {
    int last_axis = results[i]->type.rank - 1, channel_axis = CHANNEL_AXIS + (i < carried ? 0 : 1);
    outputs[i] =
        layout.results[i] ? oar_move_axis(b, results[i], last_axis, channel_axis) : results[i];
  }
  return true;
}

// ---- The pass ----

static bool sink_transposes(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  // The replacement is in its final layout, so the rule must not see its ops.
  b->intercept = NULL;
  bool is_replaced = false;
  if (oar_is_loop(op)) {
    is_replaced = sink_through_loop(b, op, outputs);
  } else if (op->output_count == 1) {
    outputs[0] = sink_through(b, op);
    is_replaced = outputs[0] != NULL;
  }
  b->intercept = sink_transposes;
  return is_replaced;
}

oar_error *oar_layout_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  return oar_rewrite(*graph, &(oar_rewriter){.rule = sink_transposes});
}
