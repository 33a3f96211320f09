// Keeps images channels-last from one window op to the next.
//
// Each layer transposes its input to that layout and its result back. Here an op that reads such a
// result runs on what was transposed instead, and is itself transposed afterwards. So the
// transposes sink through the graph until they meet their inverses, or an op that needs them.
#include "ops/primitive/reduction.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/view.h"
#include "passes/graph/rewrite.h"

// Where an axis of [batch, channels, ...] lies once the channels are last.
static int moved_axis(int axis, int rank) { return axis == 1 ? rank - 1 : axis - (axis > 1); }

static bool comes_from_channels_last(const oar_value *value) {
  int order[OAR_MAX_RANK], rank = value->type.rank;
  if (value->op->def->kind != OAR_KIND_TRANSPOSE || rank < 3 || rank > 4) return false;
  oar_transpose_order(value->op, order);
  for (int axis = 0; axis < rank; axis++) {
    if (order[axis] != moved_axis(axis, rank)) return false;
  }
  return true;
}

// `x` is first given `rank` axes, as broadcasting would.
static oar_value *to_channels_last(oar_builder *b, oar_value *x, int rank) {
  if (!x || !x->type.rank) return x;
  if (x->type.rank == rank && comes_from_channels_last(x)) return x->op->inputs[0];
  int64_t shape[OAR_MAX_RANK], order[OAR_MAX_RANK];
  for (int axis = 0, added = rank - x->type.rank; axis < rank; axis++) {
    shape[axis] = axis < added ? 1 : x->type.shape[axis - added];
    order[moved_axis(axis, rank)] = axis;
  }
  return oar_permute(b, oar_reshape_to(b, x, rank, shape), order, rank);
}

static oar_value *from_channels_last(oar_builder *b, oar_value *x, int rank) {
  int64_t order[OAR_MAX_RANK];
  for (int axis = 0; axis < rank; axis++) order[axis] = moved_axis(axis, rank);
  return oar_permute(b, x, order, rank);
}

static oar_value *joined_transposes(oar_builder *b, const oar_op *op) {
  const oar_op *earlier = op->inputs[0]->op;
  if (earlier->def->kind != OAR_KIND_TRANSPOSE) return NULL;
  int first[OAR_MAX_RANK], second[OAR_MAX_RANK], rank = op->outputs[0]->type.rank;
  oar_transpose_order(earlier, first);
  oar_transpose_order(op, second);
  int64_t order[OAR_MAX_RANK];
  bool cancel = true;
  for (int axis = 0; axis < rank; axis++) {
    order[axis] = first[second[axis]];
    cancel &= order[axis] == axis;
  }
  return cancel ? earlier->inputs[0] : oar_permute(b, earlier->inputs[0], order, rank);
}

static oar_value *moved_reduction(oar_builder *b, const oar_op *op) {
  const oar_type *from = &op->inputs[0]->type, kept = oar_reduction_kept_type(op);
  if (!comes_from_channels_last(op->inputs[0])) return NULL;
  int64_t axes[OAR_MAX_RANK];
  size_t count = 0;
  for (int axis = 0; axis < from->rank; axis++) {
    if (kept.shape[axis] != from->shape[axis]) axes[count++] = moved_axis(axis, from->rank);
  }
  oar_value *reduced =
      OAR_EMIT(b, op->def->map == OAR_MAP_add ? "sum" : op->def->type,
               OAR_INPUTS(op->inputs[0]->op->inputs[0]),
               OAR_ATTRIBUTES(OAR_INTS("axis", axes, count), OAR_FLAG("keepdims", true)));
  return oar_reshape_like(b, from_channels_last(b, reduced, from->rank), op->outputs[0]);
}

static bool takes_indices(const oar_op *op) {
  return op->def->kind == OAR_KIND_GATHER || op->def->kind == OAR_KIND_SCATTER_ADD;
}

// Whether the op reads a channels-last image, and not merely something that is broadcast.
static bool reads_image(const oar_op *op) {
  if (takes_indices(op) && op->inputs[1]->type.rank != 1) return false;
  bool broadcasts = op->def->kind == OAR_KIND_MAP;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!comes_from_channels_last(input)) continue;
    if (!broadcasts || oar_same_shape(&input->type, &op->outputs[0]->type)) return true;
  }
  return false;
}

// For an op that treats all axes alike, but for one that its attribute may name.
static oar_value *moved_op(oar_builder *b, const oar_op *op) {
  oar_op *draft = reads_image(op) ? oar_pending_copy(b, op, op->inputs) : NULL;
  if (!draft) return NULL;
  int rank = op->outputs[0]->type.rank;
  for (size_t i = 0; i < op->input_count; i++) {
    if (!takes_indices(op) || i != 1) draft->inputs[i] = to_channels_last(b, op->inputs[i], rank);
  }
  const oar_attribute *axis = oar_op_attribute(op, "axis");
  if (axis) {
    const oar_attribute moved = OAR_INT("axis", moved_axis((int)(axis->i + rank) % rank, rank));
    draft->attributes = oar_arena_copy(b->graph->persistent, &moved, 1, sizeof moved);
  }
  if (oar_builder_ok(b)) oar_op_add(b, draft);
  return from_channels_last(b, oar_builder_output(b, 0), rank);
}

static oar_value *replacement(oar_builder *b, const oar_op *op) {
  switch (op->def->kind) {
    case OAR_KIND_TRANSPOSE: return joined_transposes(b, op);
    case OAR_KIND_REDUCE: return moved_reduction(b, op);
    case OAR_KIND_MAP:
    case OAR_KIND_CAST:
    case OAR_KIND_CONCAT:
    case OAR_KIND_GATHER:
    case OAR_KIND_SCATTER_ADD: return moved_op(b, op);
    default: return NULL;
  }
}

static bool sink_transposes(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  if (op->output_count != 1) return false;
  b->intercept = NULL;  // What replaces an op is as it should be.
  outputs[0] = replacement(b, op);
  b->intercept = sink_transposes;
  return outputs[0] != NULL;
}

oar_error *oar_layout_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  return oar_rewrite(*graph, &(oar_rewriter){.rule = sink_transposes});
}
