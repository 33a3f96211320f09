// Brings what fuses into the forms that a body has: nothing empty, no arithmetic on half types, and
// reductions only of a matrix's rows or columns.
#include "ops/primitive/map.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/view.h"
#include "passes/graph/rewrite.h"

// A long reduction goes in two steps, the first over pieces of about this size. That bounds the
// rounding error, and gives a device many independent results to work on.
enum { PIECE = 4096, SHORTEST_PIECE = 256 };

static oar_value *filled(oar_builder *b, const oar_op *op, double number) {
  oar_type scalar = {op->outputs[0]->type.dtype};
  max_align_t element;
  oar_store_float(scalar.dtype, &element, 0, number);
  return oar_broadcast_like(b, oar_constant(b, &scalar, &element), op->outputs[0]);
}

static oar_value *without_elements(oar_builder *b, const oar_op *op) {
  const oar_type *type = &op->outputs[0]->type;
  if (!oar_element_count(type)) return oar_constant(b, type, &(max_align_t){0});
  bool contracts = op->def->kind == OAR_KIND_REDUCE || op->def->kind == OAR_KIND_MATMUL;
  if (!contracts || oar_element_count(&op->inputs[0]->type)) return NULL;
  bool reduces = op->def->kind == OAR_KIND_REDUCE;
  return filled(b, op, reduces ? oar_map_identity((oar_map)op->def->map, type->dtype) : 0);
}

// A device multiplies half factors into float32, or else float32 factors. By now every product is
// float32 or wider, and only a `widening_matmul` has half factors.
static oar_value *widened_product(oar_builder *b, const oar_op *op, const oar_target *target) {
  if (target->has_half_matmul) return oar_matmul_of_halves(b, op->inputs[0], op->inputs[1]);
  return oar_is_half(op->inputs[0]->type.dtype) ? oar_matmul_in_float32(b, op) : NULL;
}

static oar_value *widened(oar_builder *b, const oar_op *op, const oar_target *target) {
  if (op->def->kind == OAR_KIND_MATMUL) return widened_product(b, op, target);
  oar_dtype to = op->outputs[0]->type.dtype;
  if (op->def->kind == OAR_KIND_CAST) {
    oar_dtype from = op->inputs[0]->type.dtype;
    if (from == to) return op->inputs[0];
    if (from == OAR_FLOAT32 || to == OAR_FLOAT32) return NULL;
    if (!oar_is_half(from) && !oar_is_half(to)) return NULL;
    return oar_cast(b, oar_cast(b, op->inputs[0], OAR_FLOAT32), to);
  }
  oar_value *inputs[3] = {0};
  bool any = false;
  for (size_t i = 0; i < op->input_count; i++) {
    bool half = op->inputs[i] && oar_is_half(op->inputs[i]->type.dtype);
    inputs[i] = half ? oar_cast(b, op->inputs[i], OAR_FLOAT32) : op->inputs[i];
    any |= half;
  }
  return any ? oar_cast(b, oar_emit_like(b, op, inputs), to) : NULL;
}

static const char *reduction_type(const oar_op *op) {
  return op->def->map == OAR_MAP_add ? "sum" : op->def->type;
}

// Sees `x` as a matrix, and reduces one of its axes.
static oar_value *reduce_matrix(oar_builder *b, const oar_op *op, oar_value *x, int64_t rows,
                                int64_t columns, int axis) {
  return oar_reduce(b, reduction_type(op), oar_reshape_to(b, x, 2, (int64_t[]){rows, columns}),
                    axis);
}

static int64_t largest_divisor(int64_t number, int64_t at_most) {
  while (at_most > 1 && number % at_most) at_most--;
  return at_most;
}

static oar_value *split_rows(oar_builder *b, const oar_op *op, int64_t rows, int64_t columns) {
  oar_value *x = op->inputs[0];
  int64_t piece = largest_divisor(columns, PIECE);
  if (piece >= SHORTEST_PIECE) {
    oar_value *partials = reduce_matrix(b, op, x, rows * (columns / piece), piece, 1);
    return reduce_matrix(b, op, partials, rows, columns / piece, 1);
  }
  int64_t cut = columns - columns % PIECE;
  oar_value *halves[] = {
      oar_reduce(b, reduction_type(op), oar_slice_along(b, x, 1, 0, cut), 1),
      oar_reduce(b, reduction_type(op), oar_slice_along(b, x, 1, cut, columns), 1)};
  int map = op->def->map;
  const char *join = map == OAR_MAP_add ? "add" : map == OAR_MAP_maximum ? "maximum" : "minimum";
  return OAR_EMIT(b, join, OAR_INPUTS(halves[0], halves[1]));
}

// A tall, narrow matrix is first reduced with several rows laid side by side.
static oar_value *split_columns(oar_builder *b, const oar_op *op, int64_t rows, int64_t columns) {
  if (rows <= PIECE || columns >= SHORTEST_PIECE) return NULL;
  int64_t abreast = largest_divisor(rows, oar_min(rows / SHORTEST_PIECE, PIECE / columns));
  if (abreast == 1) return NULL;
  oar_value *partials = reduce_matrix(b, op, op->inputs[0], rows / abreast, abreast * columns, 0);
  return reduce_matrix(b, op, partials, abreast, columns, 0);
}

// A reduction's axes, without those of size 1, merged into runs that are reduced and kept in turn.
typedef struct {
  int count;
  int64_t sizes[OAR_MAX_RANK];
  bool reduced[OAR_MAX_RANK];
} runs;

static runs runs_of(const oar_op *op) {
  const oar_type *from = &op->inputs[0]->type;
  const oar_type kept = oar_reduction_kept_type(op);
  runs r = {0};
  for (int axis = 0; axis < from->rank; axis++) {
    if (from->shape[axis] == 1) continue;
    bool reduced = kept.shape[axis] == 1;
    if (!r.count || r.reduced[r.count - 1] != reduced) {
      r.reduced[r.count] = reduced;
      r.sizes[r.count++] = 1;
    }
    r.sizes[r.count - 1] *= from->shape[axis];
  }
  return r;
}

// A last run is reduced as rows, and any others are brought to the front and reduced as columns.
static oar_value *reduce_runs(oar_builder *b, const oar_op *op, runs r) {
  oar_value *x = op->inputs[0];
  if (r.count && r.reduced[r.count - 1]) {
    r.count--;
    x = reduce_matrix(b, op, x, oar_product(r.sizes, r.count), r.sizes[r.count], 1);
  }
  if (r.count < 2) return x;
  int64_t order[OAR_MAX_RANK];
  size_t placed = 0;
  for (int i = r.count % 2; i < r.count; i += 2) order[placed++] = i;
  for (int i = 1 - r.count % 2; i < r.count; i += 2) order[placed++] = i;
  if (r.count > 2) {
    x = OAR_EMIT(b, "transpose", OAR_INPUTS(oar_reshape_to(b, x, r.count, r.sizes)),
                 OAR_ATTRIBUTES(OAR_INTS("axes", order, placed)));
  }
  int64_t kept = oar_element_count(&op->outputs[0]->type);
  return reduce_matrix(b, op, x, oar_product(r.sizes, r.count) / kept, kept, 0);
}

static oar_value *lowered_reduction(oar_builder *b, const oar_op *op, const oar_target *target) {
  const oar_type *from = &op->inputs[0]->type;
  const oar_attribute *axes = oar_op_attribute(op, "axis");
  if (from->rank == 2 && op->outputs[0]->type.rank == 2 && axes && axes->count == 1) {
    int64_t rows = from->shape[0], columns = from->shape[1];
    if (axes->ints[0] == 1 && columns > 1) {
      return columns > target->fusion.max_reduced_row ? split_rows(b, op, rows, columns) : NULL;
    }
    if (axes->ints[0] == 0 && columns > 1 && rows > 1) return split_columns(b, op, rows, columns);
  }
  return oar_reshape_like(b, reduce_runs(b, op, runs_of(op)), op->outputs[0]);
}

// Returns NULL for an op that devices take as it is.
static oar_value *lowered(oar_builder *b, const oar_op *op, const oar_target *target) {
  const oar_op_def *def = op->def;
  if (!def->is_view && !def->is_fusible && !def->legalize) return NULL;
  oar_value *result = without_elements(b, op);
  if (result) return result;
  if (def->legalize) return def->legalize(b, op);

  bool computes = def->kind == OAR_KIND_MAP || def->kind == OAR_KIND_CAST ||
                  def->kind == OAR_KIND_REDUCE || def->kind == OAR_KIND_MATMUL;
  if (computes) result = widened(b, op, target);
  if (!result && def->kind == OAR_KIND_REDUCE) result = lowered_reduction(b, op, target);
  return result;
}

static bool lower(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  oar_op_kind kind = op->def->kind;
  if (kind == OAR_KIND_UPDATE) return !oar_element_count(&op->inputs[0]->type);
  if (!op->output_count) return false;

  // Composites and sizes are met here only where legalizing an op has decomposed it.
  if (kind == OAR_KIND_COMPOSITE) {
    oar_emit_decomposition(b, op, outputs);
  } else if (kind == OAR_KIND_SIZE) {
    outputs[0] = oar_constant(b, &op->outputs[0]->type, oar_known_data(op->outputs[0]));
  } else {
    outputs[0] = lowered(b, op, context);
  }
  return outputs[0] != NULL;
}

oar_error *oar_legalize_pass(oar_graph **graph, const oar_pass_context *context) {
  oar_target target = *context->target;
  return oar_rewrite(*graph, &(oar_rewriter){.rule = lower, .context = &target});
}
