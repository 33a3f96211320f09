// The batching rule of each kind of primitive. The rules use only reshapes and transposes to move
// the axis of the iterations, so the partitioner can still follow the batch axis.
#include "passes/loops/batching.h"

#include "framework/ir/emit.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/view.h"
#include "passes/graph/views.h"

enum {
  // Starting a kernel on so few elements costs about as much as running it.
  MAX_SMALL_ELEMENTS = 1024,
  // A matmul with more rows than this fills a GPU.
  MAX_LAUNCH_BOUND_ROWS = 512,
};

// ---- Which ops to batch ----

static bool are_inputs_stackable(const oar_op *op) {
  size_t count = oar_operand_count(op);
  for (size_t i = 0; i < count; i++) {
    if (!oar_is_stackable(op->inputs[i])) return false;
  }
  return true;
}

static bool has_rule(const oar_op *op, const bool *varies) {
  switch (op->def->kind) {
    case OAR_KIND_RESHAPE:
    case OAR_KIND_TRANSPOSE:
    case OAR_KIND_SLICE:
    case OAR_KIND_BROADCAST:
    case OAR_KIND_MAP:
    case OAR_KIND_CAST:
    case OAR_KIND_CHECK:
    case OAR_KIND_MATMUL:
    case OAR_KIND_CONCAT:
    case OAR_KIND_UNSLICE: return true;
    case OAR_KIND_REDUCE: return op->inputs[0]->type.dtype == op->outputs[0]->type.dtype;
    case OAR_KIND_GATHER: return !varies[op->inputs[0]->id];
    default: return false;  // Any other op stays in its loop.
  }
}

bool oar_can_batch(const oar_op *op, const bool *varies) {
  return has_rule(op, varies) && oar_is_stackable(op->outputs[0]) && are_inputs_stackable(op);
}

static bool is_small(const oar_op *op, const bool *varies) {
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (input && varies[input->id] && oar_element_count(&input->type) > MAX_SMALL_ELEMENTS) {
      return false;
    }
  }
  return oar_element_count(&op->outputs[0]->type) <= MAX_SMALL_ELEMENTS;
}

bool oar_matmul_gains_from_rows(const oar_target *target, int64_t rows, int64_t k, int64_t n) {
  if (!target->fusion.matmul_epilogues) return rows <= MAX_LAUNCH_BOUND_ROWS;
  double moved = (double)rows * (double)(k + n);
  return moved <= MAX_SMALL_ELEMENTS || moved <= (double)k * (double)n;
}

// Whether all iterations of a matmul make one matmul with more rows, and that is worth having.
static bool shares_matrix(const oar_op *op, const bool *varies, const oar_target *target) {
  const oar_value *x = op->inputs[0], *y = op->inputs[1];
  if (!varies[x->id]) return x->type.rank == 2 && y->type.rank == 1;
  if (varies[y->id] || y->type.rank > 2) return false;
  int64_t rows = oar_product(x->type.shape, x->type.rank - 1), k = y->type.shape[0];
  return oar_matmul_gains_from_rows(target, rows, k, oar_element_count(&y->type) / k);
}

bool oar_gains_from_batching(const oar_op *op, const bool *varies, const oar_target *target) {
  switch (op->def->kind) {
    case OAR_KIND_GATHER: return true;
    case OAR_KIND_MATMUL: return shares_matrix(op, varies, target) || is_small(op, varies);
    case OAR_KIND_REDUCE:
    case OAR_KIND_CONCAT:
    case OAR_KIND_UNSLICE: return is_small(op, varies);
    default: return false;  // Views and elementwise ops.
  }
}

// ---- Shapes ----

static oar_value stack_like(const oar_type *row, int64_t length) {
  oar_value like = {.type = {.dtype = row->dtype, .rank = row->rank + 1, .shape = {length}}};
  for (int axis = 0; axis < row->rank; axis++) like.type.shape[axis + 1] = row->shape[axis];
  return like;
}

oar_value *oar_repeat_as_stack(oar_builder *b, oar_value *x, int64_t length) {
  if (!x) return NULL;
  oar_value like = stack_like(&x->type, length);
  return oar_broadcast_like(b, x, &like);
}

static oar_value *as_stack(oar_builder *b, oar_batched_input input, int64_t length) {
  return input.is_stack ? input.value : oar_repeat_as_stack(b, input.value, length);
}

// Broadcasting aligns shapes at their last axes. So that a stack's first axis lines up too, this
// gives each of its rows, whose type is `row`, leading axes of size 1 until it has `rank` axes.
static oar_value *aligned(oar_builder *b, oar_batched_input input, const oar_type *row, int rank) {
  if (!input.is_stack) return oar_reshape_to(b, input.value, row->rank, row->shape);
  int64_t shape[OAR_MAX_RANK] = {input.value->type.shape[0]};
  int added = rank - row->rank;
  for (int axis = 0; axis < rank; axis++) {
    shape[axis + 1] = axis < added ? 1 : row->shape[axis - added];
  }
  return oar_reshape_to(b, input.value, rank + 1, shape);
}

// ---- The rules ----
//
// Each returns the stack's elements in their order, in any shape.

static oar_value *batch_elementwise(oar_builder *b, const oar_op *op,
                                    const oar_batched_input *inputs) {
  oar_value *values[OAR_MAX_PORTS] = {0};
  for (size_t i = 0; i < op->input_count; i++) {
    values[i] = aligned(b, inputs[i], &op->inputs[i]->type, op->outputs[0]->type.rank);
  }
  return oar_emit_like(b, op, values);
}

oar_value *oar_emit_checking_stack(oar_builder *b, const oar_op *op, oar_value *const *inputs) {
  oar_op *copy = oar_pending_copy(b, op, inputs);
  if (!copy) return NULL;
  copy->iteration_axes++;
  oar_op_add(b, copy);
  return oar_builder_output(b, 0);
}

static oar_value *batch_check(oar_builder *b, const oar_op *op, const oar_batched_input *inputs,
                              int64_t length) {
  oar_value *values[OAR_MAX_PORTS] = {as_stack(b, inputs[0], length)};
  values[1] = as_stack(b, inputs[1], length);
  return oar_emit_checking_stack(b, op, values);
}

static oar_value *batch_gather(oar_builder *b, const oar_op *op, const oar_batched_input *inputs) {
  oar_value *values[OAR_MAX_PORTS] = {inputs[0].value, inputs[1].value};
  return oar_move_axis(b, oar_emit_checking_stack(b, op, values), oar_axis_attribute(op), 0);
}

static oar_value *batch_transpose(oar_builder *b, const oar_op *op, oar_value *stack) {
  int order[OAR_MAX_RANK];
  oar_transpose_order(op, order);
  int64_t axes[OAR_MAX_RANK] = {0};
  for (int axis = 1; axis < stack->type.rank; axis++) axes[axis] = order[axis - 1] + 1;
  return oar_permute(b, stack, axes, stack->type.rank);
}

// Batches a `slice` or an `unslice`, whose result has the type `result`.
static oar_value *batch_range(oar_builder *b, const oar_op *op, oar_value *stack,
                              const oar_type *result) {
  const oar_attribute *starts = oar_op_attribute(op, "starts");
  const oar_attribute *listed = oar_op_attribute(op, "axes");
  const oar_attribute *steps = oar_op_attribute(op, "steps");
  int rank = result->rank - 1;
  int64_t axes[OAR_MAX_RANK] = {0};
  for (size_t i = 0; i < starts->count; i++) {
    axes[i] = 1 + (listed ? (listed->ints[i] + rank) % rank : (int64_t)i);
  }
  oar_attribute attributes[OAR_MAX_ATTRIBUTES] = {*starts, *oar_op_attribute(op, "ends"),
                                                  OAR_INTS("axes", axes, starts->count)};
  size_t count = 3;
  if (steps) attributes[count++] = *steps;
  if (op->def->kind == OAR_KIND_UNSLICE) {
    attributes[count++] = (oar_attribute)OAR_INTS("shape", result->shape, (size_t)result->rank);
  }
  return OAR_EMIT(b, op->def->type, OAR_INPUTS(stack), .attributes = attributes,
                  .attribute_count = count);
}

static oar_value *batch_concat(oar_builder *b, const oar_op *op, const oar_batched_input *inputs,
                               int64_t length) {
  oar_value_list parts = {0};
  for (size_t i = 0; i < op->input_count; i++) {
    OAR_PUSH(&b->graph->arena, parts, as_stack(b, inputs[i], length));
  }
  return OAR_EMIT(b, "concat", .inputs = parts.items, .input_count = parts.count,
                  OAR_ATTRIBUTES(OAR_INT("axis", oar_axis_attribute(op) + 1)));
}

static oar_value *batch_reduction(oar_builder *b, const oar_op *op, oar_value *stack) {
  const oar_type kept = oar_reduction_kept_type(op);
  int64_t axes[OAR_MAX_RANK];
  size_t count = 0;
  for (int axis = 0; axis < kept.rank; axis++) {
    if (kept.shape[axis] != op->inputs[0]->type.shape[axis]) axes[count++] = axis + 1;
  }
  if (!count) return stack;
  return OAR_EMIT(b, oar_reduction_type(op), OAR_INPUTS(stack),
                  OAR_ATTRIBUTES(OAR_INTS("axis", axes, count)));
}

static oar_value *batch_matmul(oar_builder *b, const oar_op *op, const oar_batched_input *inputs) {
  oar_type x = op->inputs[0]->type, y = op->inputs[1]->type;
  int64_t k = x.shape[x.rank - 1];
  oar_value *operands[2];
  if (!inputs[1].is_stack && y.rank <= 2) {
    int64_t rows = oar_element_count(&inputs[0].value->type) / k;
    operands[0] = oar_reshape_to(b, inputs[0].value, 2, (int64_t[]){rows, k});
    operands[1] = inputs[1].value;
  } else if (!inputs[0].is_stack && x.rank == 2 && y.rank == 1) {
    // The vectors W v are the rows of V W^T.
    operands[0] = inputs[1].value;
    operands[1] = oar_move_axis(b, inputs[0].value, 0, 1);
  } else {
    if (x.rank == 1) x = (oar_type){.rank = 2, .shape = {1, k}};
    if (y.rank == 1) y = (oar_type){.rank = 2, .shape = {k, 1}};
    int rank = (int)oar_max(x.rank, y.rank);
    operands[0] = aligned(b, inputs[0], &x, rank);
    operands[1] = aligned(b, inputs[1], &y, rank);
  }
  return oar_emit_like(b, op, operands);
}

static oar_value *apply_rule(oar_builder *b, const oar_op *op, const oar_batched_input *inputs,
                             oar_value *like) {
  oar_value *first = inputs[0].value;
  int64_t length = like->type.shape[0];
  switch (op->def->kind) {
    case OAR_KIND_RESHAPE: return first;
    case OAR_KIND_TRANSPOSE: return batch_transpose(b, op, first);
    case OAR_KIND_SLICE:
    case OAR_KIND_UNSLICE: return batch_range(b, op, first, &like->type);
    case OAR_KIND_BROADCAST:
      return oar_broadcast_like(b, aligned(b, inputs[0], &op->inputs[0]->type, like->type.rank - 1),
                                like);
    case OAR_KIND_MAP:
    case OAR_KIND_CAST: return batch_elementwise(b, op, inputs);
    case OAR_KIND_CHECK: return batch_check(b, op, inputs, length);
    case OAR_KIND_MATMUL: return batch_matmul(b, op, inputs);
    case OAR_KIND_CONCAT: return batch_concat(b, op, inputs, length);
    case OAR_KIND_REDUCE: return batch_reduction(b, op, first);
    case OAR_KIND_GATHER: return batch_gather(b, op, inputs);
    default: return oar_fail(b, "a bug in Oarlock: %s has no batching rule", op->def->type);
  }
}

oar_value *oar_batch_op(oar_builder *b, const oar_op *op, const oar_batched_input *inputs,
                        int64_t length) {
  if (!oar_builder_ok(b)) return NULL;
  oar_value like = stack_like(&op->outputs[0]->type, length);
  b->scope.source_info = op->source_info;
  return oar_reshape_like(b, apply_rule(b, op, inputs, &like), &like);
}
