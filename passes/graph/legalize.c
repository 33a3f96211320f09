// Legalization: rewrites ops into the few cases that devices implement. After this pass:
//
// - No kernel computes an empty tensor, or reduces one.
// - There is no arithmetic on half types. They are only cast to and from float32, or read by a
//   matmul if the target can do that.
// - Every reduction is of a matrix, along its rows or down its columns, and no row is longer than
//   the target allows. A target that reduces slabs may also get the columns of a batch of matrices.
// - Each op that has a `legalize` rule of its own has been through that rule.
//
// The rule sees the ops that it builds, so each function here need only take one step towards this.
#include <stddef.h>

#include "framework/ir/emit.h"
#include "ops/primitive/attention_kernel.h"
#include "ops/primitive/map.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/constants.h"
#include "passes/graph/effects.h"
#include "passes/graph/half_matmul.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"

// ---- Empty tensors ----

// If the op's result is empty, or is a reduction over no elements, returns that result as a
// constant. Otherwise returns NULL.
static oar_value *legalize_empty(oar_builder *b, const oar_op *op) {
  const oar_type *type = &op->outputs[0]->type;
  if (!oar_element_count(type)) return oar_constant(b, type, &(max_align_t){0});
  oar_op_kind kind = op->def->kind;
  if (kind != OAR_KIND_REDUCE && kind != OAR_KIND_MATMUL) return NULL;
  if (oar_element_count(&op->inputs[0]->type)) return NULL;
  if (kind == OAR_KIND_MATMUL) return oar_filled(b, type, 0);
  return oar_filled(b, type, oar_map_identity((oar_map)op->def->map, type->dtype));
}

// ---- Half types ----
//
// Each of these returns NULL if the op is legal as it is.

// The decompose pass has made every matmul's result float32 or wider, so only a `widening_matmul`
// has half operands. A target that can run one gets as many as possible, and any other gets none.
static oar_value *legalize_matmul_types(oar_builder *b, const oar_op *op,
                                        const oar_target *target) {
  if (target->has_half_matmul) return oar_matmul_of_halves(b, op->inputs[0], op->inputs[1]);
  return oar_is_half(op->inputs[0]->type.dtype) ? oar_matmul_in_float32(b, op) : NULL;
}

// A cast between a half type and any type but float32 goes through float32.
static oar_value *legalize_cast(oar_builder *b, const oar_op *op) {
  oar_value *x = op->inputs[0];
  oar_dtype from = x->type.dtype;
  oar_dtype to = op->outputs[0]->type.dtype;
  if (from == to) return x;
  if (from == OAR_FLOAT32 || to == OAR_FLOAT32) return NULL;
  if (!oar_is_half(from) && !oar_is_half(to)) return NULL;
  return oar_cast(b, oar_cast(b, x, OAR_FLOAT32), to);
}

// An elementwise op or a reduction with half inputs computes in float32, and rounds its result.
static oar_value *compute_in_float32(oar_builder *b, const oar_op *op) {
  oar_value *inputs[OAR_MAX_PORTS] = {0};
  bool has_half_input = false;
  for (size_t i = 0; i < op->input_count; i++) {
    inputs[i] = op->inputs[i];
    if (!inputs[i] || !oar_is_half(inputs[i]->type.dtype)) continue;
    inputs[i] = oar_cast(b, inputs[i], OAR_FLOAT32);
    has_half_input = true;
  }
  if (!has_half_input) return NULL;
  return oar_cast(b, oar_emit_like(b, op, inputs), op->outputs[0]->type.dtype);
}

// ---- Long reductions of a matrix ----
//
// A long reduction is done in two stages, of which the first reduces chunks. That bounds the
// rounding error, and gives a device many independent results to work on.

enum { MAX_CHUNK = 4096, MIN_CHUNK = 256 };

// The axes of a matrix that a reduction can remove.
enum { DOWN_COLUMNS = 0, ALONG_ROWS = 1 };
enum { DOWN_SLABS = 1 };  // The axis of [slabs, rows, columns] that one can remove.

// Returns the elementwise op type that combines two partial results of the reduction `op`.
static const char *combiner_type(const oar_op *op) {
  if (op->def->map == OAR_MAP_add) return "add";
  return op->def->map == OAR_MAP_maximum ? "maximum" : "minimum";
}

// Reshapes `x` to [rows, columns], and reduces one axis as `op` reduces.
static oar_value *reduce_as_matrix(oar_builder *b, const oar_op *op, oar_value *x, int64_t rows,
                                   int64_t columns, int axis) {
  oar_value *matrix = oar_reshape_to(b, x, 2, (int64_t[]){rows, columns});
  return oar_reduce(b, oar_reduction_type(op), matrix, axis);
}

static int64_t largest_divisor(int64_t number, int64_t at_most) {
  int64_t divisor = at_most;
  while (divisor > 1 && number % divisor) divisor--;
  return divisor;
}

// Reduces columns `start` up to `end` of each row of the op's input.
static oar_value *reduce_column_range(oar_builder *b, const oar_op *op, int64_t start,
                                      int64_t end) {
  oar_value *range = oar_slice_range(b, op->inputs[0], ALONG_ROWS, start, end);
  return oar_reduce(b, oar_reduction_type(op), range, ALONG_ROWS);
}

static oar_value *reduce_long_rows(oar_builder *b, const oar_op *op, int64_t rows,
                                   int64_t columns) {
  int64_t chunk = largest_divisor(columns, MAX_CHUNK);
  if (chunk >= MIN_CHUNK) {
    int64_t chunks_per_row = columns / chunk;
    oar_value *partials =
        reduce_as_matrix(b, op, op->inputs[0], rows * chunks_per_row, chunk, ALONG_ROWS);
    return reduce_as_matrix(b, op, partials, rows, chunks_per_row, ALONG_ROWS);
  }
  // No chunk of a useful size divides the rows, so their remainders are reduced separately.
  int64_t divisible_columns = columns - columns % MAX_CHUNK;
  oar_value *head = reduce_column_range(b, op, 0, divisible_columns);
  oar_value *tail = reduce_column_range(b, op, divisible_columns, columns);
  return OAR_EMIT(b, combiner_type(op), OAR_INPUTS(head, tail));
}

// A tall, narrow matrix has too few columns to keep a device busy. It is first reduced as a wider
// matrix, each of whose rows is several of the original rows side by side. Returns NULL for a
// matrix that needs no such help.
static oar_value *reduce_long_columns(oar_builder *b, const oar_op *op, int64_t rows,
                                      int64_t columns) {
  if (rows <= MAX_CHUNK || columns >= MIN_CHUNK) return NULL;
  int64_t side_by_side = largest_divisor(rows, oar_min(rows / MIN_CHUNK, MAX_CHUNK / columns));
  if (side_by_side == 1) return NULL;
  oar_value *partials = reduce_as_matrix(b, op, op->inputs[0], rows / side_by_side,
                                         side_by_side * columns, DOWN_COLUMNS);
  return reduce_as_matrix(b, op, partials, side_by_side, columns, DOWN_COLUMNS);
}

// ---- Reductions of any rank ----

// A reduction's input shape, with the axes of size 1 dropped and each run of adjacent axes merged
// if they are all reduced or all kept. So reduced and kept axes alternate.
typedef struct {
  int rank;
  int64_t sizes[OAR_MAX_RANK];
  bool is_reduced[OAR_MAX_RANK];
} coalesced_shape;

static coalesced_shape coalesce_axes(const oar_op *op) {
  const oar_type *input = &op->inputs[0]->type;
  const oar_type kept = oar_reduction_kept_type(op);
  coalesced_shape shape = {0};
  for (int axis = 0; axis < input->rank; axis++) {
    if (input->shape[axis] == 1) continue;
    bool is_reduced = kept.shape[axis] == 1;
    bool starts_run = !shape.rank || shape.is_reduced[shape.rank - 1] != is_reduced;
    if (starts_run) {
      shape.is_reduced[shape.rank] = is_reduced;
      shape.sizes[shape.rank] = 1;
      shape.rank++;
    }
    shape.sizes[shape.rank - 1] *= input->shape[axis];
  }
  return shape;
}

// Transposes `x`, which has the elements of `shape`, so that its reduced axes come first.
static oar_value *move_reduced_axes_first(oar_builder *b, oar_value *x,
                                          const coalesced_shape *shape) {
  int64_t order[OAR_MAX_RANK];
  size_t count = 0;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (shape->is_reduced[axis]) order[count++] = axis;
  }
  for (int axis = 0; axis < shape->rank; axis++) {
    if (!shape->is_reduced[axis]) order[count++] = axis;
  }
  return OAR_EMIT(b, "transpose", OAR_INPUTS(oar_reshape_to(b, x, shape->rank, shape->sizes)),
                  OAR_ATTRIBUTES(OAR_INTS("axes", order, count)));
}

// Does any reduction as at most two reductions of a matrix. A reduced last axis goes along rows,
// and all other reduced axes then go down columns. The result has the right elements in some shape.
static oar_value *reduce_through_matrices(oar_builder *b, const oar_op *op,
                                          const oar_target *target) {
  coalesced_shape shape = coalesce_axes(op);
  oar_value *x = op->inputs[0];
  if (shape.rank && shape.is_reduced[shape.rank - 1]) {
    shape.rank--;
    int64_t rows = oar_product(shape.sizes, shape.rank);
    x = reduce_as_matrix(b, op, x, rows, shape.sizes[shape.rank], ALONG_ROWS);
  }
  // The last axis is a kept one here, so a single axis leaves nothing to reduce, and two axes are
  // in the right order already.
  if (shape.rank < 2) return x;
  if (shape.rank == 3 && target->fusion.reduces_slabs) {
    return oar_reduce(b, oar_reduction_type(op), oar_reshape_to(b, x, 3, shape.sizes), DOWN_SLABS);
  }
  if (shape.rank > 2) x = move_reduced_axes_first(b, x, &shape);
  int64_t columns = oar_element_count(&op->outputs[0]->type);
  int64_t rows = oar_product(shape.sizes, shape.rank) / columns;
  return reduce_as_matrix(b, op, x, rows, columns, DOWN_COLUMNS);
}

// Whether the op reduces [slabs, rows, columns] to [slabs, 1, columns], and none of those is 1.
static bool is_reduction_of_slabs(const oar_op *op) {
  const coalesced_shape shape = coalesce_axes(op);
  bool keeps_rank = op->inputs[0]->type.rank == 3 && op->outputs[0]->type.rank == 3;
  return keeps_rank && shape.rank == 3 && shape.is_reduced[DOWN_SLABS];
}

// Returns NULL if the reduction's shape is legal as it is.
static oar_value *legalize_reduction_shape(oar_builder *b, const oar_op *op,
                                           const oar_target *target) {
  const oar_type *input = &op->inputs[0]->type;
  const oar_attribute *axes = oar_op_attribute(op, "axis");
  bool is_matrix_to_matrix = input->rank == 2 && op->outputs[0]->type.rank == 2;
  if (is_matrix_to_matrix && axes && axes->count == 1) {
    int64_t rows = input->shape[0];
    int64_t columns = input->shape[1];
    if (axes->ints[0] == ALONG_ROWS && columns > 1) {
      bool is_too_long = columns > target->fusion.max_reduced_row;
      return is_too_long ? reduce_long_rows(b, op, rows, columns) : NULL;
    }
    if (axes->ints[0] == DOWN_COLUMNS && columns > 1 && rows > 1) {
      return target->fusion.reduces_slabs ? NULL : reduce_long_columns(b, op, rows, columns);
    }
  }
  if (target->fusion.reduces_slabs && is_reduction_of_slabs(op)) return NULL;
  return oar_reshape_like(b, reduce_through_matrices(b, op, target), op->outputs[0]);
}

// ---- The pass ----

// Returns the replacement for a primitive's output, or NULL if devices take the op as it is.
static oar_value *legalize_primitive(oar_builder *b, const oar_op *op, const oar_target *target) {
  const oar_op_def *def = op->def;
  if (!def->is_view && !def->is_fusible && !def->legalize) return NULL;
  oar_value *constant = legalize_empty(b, op);
  if (constant) return constant;
  if (def->legalize) return def->legalize(b, op);

  switch (def->kind) {
    case OAR_KIND_MATMUL: return legalize_matmul_types(b, op, target);
    case OAR_KIND_CAST: return legalize_cast(b, op);
    case OAR_KIND_MAP: return compute_in_float32(b, op);
    case OAR_KIND_REDUCE: {
      oar_value *widened = compute_in_float32(b, op);
      return widened ? widened : legalize_reduction_shape(b, op, target);
    }
    default: return NULL;  // An op of another kind that needs more has a `legalize` rule.
  }
}

static bool legalize_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  const oar_target *target = context;
  oar_op_kind kind = op->def->kind;
  if (oar_is_effect(op)) {
    bool updates_empty_state = kind == OAR_KIND_UPDATE && !oar_element_count(&op->inputs[0]->type);
    return updates_empty_state;  // Such an update is removed.
  }

  if (oar_divide_attention_gradient(b, op, target->max_attention_gradient_parts, outputs))
    return true;

  // Composites and sizes appear here only where an op's `legalize` rule has decomposed that op.
  if (kind == OAR_KIND_COMPOSITE) {
    oar_emit_decomposition(b, op, outputs);
  } else if (kind == OAR_KIND_SIZE) {
    outputs[0] = oar_constant(b, &op->outputs[0]->type, oar_known_data(op->outputs[0]));
  } else {
    outputs[0] = legalize_primitive(b, op, target);
  }
  return outputs[0] != NULL;
}

oar_error *oar_legalize_pass(oar_graph **graph, const oar_pass_context *context) {
  const oar_rewriter rewriter = {.rule = legalize_op, .context = (void *)context->target};
  return oar_rewrite(*graph, &rewriter);
}
