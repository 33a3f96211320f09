// Makes a lookup read a table directly, and a gradient scatter directly into the table's shape:
//
//     gather(cast(w) * 8, i)                ->   cast(gather(w, i)) * 8
//     unslice(scatter_add(zeros, i, g))     ->   scatter_add(zeros, i, unslice(g))     // w[i, :8]
//     unslice(g)                            ->   scatter_add(zeros, [0, 1], g)         // w[:2]
//
// The first rule saves a pass over the table. The others leave the gradient as a sum of scatters of
// whole rows, which is what row_updates.c looks for.
#include "framework/ir/emit.h"
#include "ops/primitive/indexing.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/view.h"
#include "passes/graph/constants.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"
#include "passes/sparse/background.h"
#include "passes/sparse/passes.h"
#include "passes/sparse/sparse_term.h"

enum {
  MIN_TABLE_ELEMENTS = 4096,  // A smaller table takes less time than the extra kernels would.
  MIN_SAVING = 4,             // A lookup must be this many times smaller than its table.
  MAX_MAPS = 8,               // How far a lookup is moved, which bounds the search for its table.
};

// Two sets of shapes.
typedef struct {
  oar_hash_table updated;    // Those of the states that the step updates.
  oar_hash_table scattered;  // Those of the scatters of rows.
} table_shapes;

static size_t key_bytes(const oar_type *type) { return (size_t)type->rank * sizeof *type->shape; }

static bool has_shape(const oar_hash_table *set, const oar_type *type) {
  return oar_hash_table_find(set, type->shape, key_bytes(type)) != NULL;
}

static void add_shape(oar_arena *arena, oar_hash_table *set, const oar_type *type) {
  if (oar_element_count(type) < MIN_TABLE_ELEMENTS || has_shape(set, type)) return;
  const oar_type *kept = oar_arena_copy(arena, type, 1, sizeof *type);
  if (kept) oar_hash_table_insert(arena, set, kept->shape, key_bytes(kept), kept);
}

// ---- Lookups ----

// Returns the operand of a floating map or cast whose other operands are scalars, or else NULL.
static oar_value *mapped_tensor(const oar_op *op) {
  if (op->def->kind != OAR_KIND_MAP && op->def->kind != OAR_KIND_CAST) return NULL;
  oar_value *tensor = NULL;
  for (size_t i = 0; i < op->input_count; i++) {
    if (!op->inputs[i]->type.rank) continue;
    if (tensor) return NULL;
    tensor = op->inputs[i];
  }
  return tensor && oar_is_floating(tensor->type.dtype) ? tensor : NULL;
}

static bool is_mapped_state(const oar_value *value) {
  for (int maps = 0; maps < MAX_MAPS; maps++) {
    value = mapped_tensor(value->op);
    if (!value) return false;
    if (value->op->state) return true;
  }
  return false;
}

static oar_value *gather_before_map(oar_builder *b, const oar_op *gather) {
  const oar_value *table = gather->inputs[OAR_INDEXED];
  int64_t elements = oar_element_count(&table->type);
  if (elements < MIN_TABLE_ELEMENTS || !is_mapped_state(table)) return NULL;
  if (oar_element_count(&gather->outputs[0]->type) > elements / MIN_SAVING) return NULL;

  const oar_op *map = table->op;
  oar_value *inputs[OAR_MAX_PORTS] = {mapped_tensor(map), gather->inputs[OAR_INDICES]};
  oar_value *rows = oar_emit_like(b, gather, inputs);
  for (size_t i = 0; i < map->input_count; i++) {
    inputs[i] = map->inputs[i]->type.rank ? rows : map->inputs[i];
  }
  return oar_emit_like(b, map, inputs);
}

// ---- Gradients ----

static bool takes_all_rows(const oar_op *unslice) {
  const oar_view whole = oar_view_dense(&unslice->outputs[0]->type);
  const oar_view part = oar_view_slice(unslice, &whole);
  return part.shape[0] == whole.shape[0] && part.strides[0] == whole.strides[0];
}

// The shape of the rows that `indices` pick from a table.
static oar_type picked_type(const oar_type *table, const oar_value *indices) {
  oar_type rows = indices->type;
  for (int axis = 1; axis < table->rank; axis++) rows.shape[rows.rank++] = table->shape[axis];
  return rows;
}

// Does to each picked row what an unslice that takes all rows does to those of its table.
static oar_value *unslice_rows(oar_builder *b, const oar_op *unslice, oar_value *rows,
                               const oar_value *indices) {
  const oar_attribute *listed = oar_op_attribute(unslice, "axes");
  const oar_attribute *first = oar_op_attribute(unslice, "starts");
  const oar_attribute *last = oar_op_attribute(unslice, "ends");
  const oar_attribute *stride = oar_op_attribute(unslice, "steps");
  const oar_type *table = &unslice->outputs[0]->type;
  int64_t axes[OAR_MAX_RANK], starts[OAR_MAX_RANK], ends[OAR_MAX_RANK], steps[OAR_MAX_RANK];
  size_t count = 0;
  for (size_t i = 0; i < first->count; i++) {
    int64_t axis = listed ? (listed->ints[i] + table->rank) % table->rank : (int64_t)i;
    if (!axis) continue;
    axes[count] = axis + indices->type.rank - 1;
    starts[count] = first->ints[i];
    ends[count] = last->ints[i];
    steps[count++] = stride ? stride->ints[i] : 1;
  }
  if (!count) return rows;
  const oar_type padded = picked_type(table, indices);
  return OAR_EMIT(b, "unslice", OAR_INPUTS(rows),
                  OAR_ATTRIBUTES(OAR_INTS("axes", axes, count), OAR_INTS("starts", starts, count),
                                 OAR_INTS("ends", ends, count), OAR_INTS("steps", steps, count),
                                 OAR_INTS("shape", padded.shape, (size_t)padded.rank)));
}

static const oar_op *before_reshapes(const oar_op *op) {
  while (op->def->kind == OAR_KIND_RESHAPE && oar_is_aligned_input(op, 0)) op = op->inputs[0]->op;
  return op;
}

// No device adds in a half type, so a half gradient is the cast of a float32 scatter_add.
static oar_value *scatter_into_zeros(oar_builder *b, const oar_op *like, const oar_type *table,
                                     oar_value *indices, oar_value *rows) {
  if (!oar_builder_ok(b)) return NULL;
  oar_type sum = *table;
  sum.dtype = oar_is_half(rows->type.dtype) ? OAR_FLOAT32 : rows->type.dtype;
  oar_value *inputs[] = {oar_filled(b, &sum, 0), indices, oar_cast(b, rows, sum.dtype)};
  oar_value *result = like ? oar_emit_like(b, like, inputs)
                           : OAR_EMIT(b, "scatter_add", .inputs = inputs, .input_count = 3);
  return oar_cast(b, result, table->dtype);
}

static oar_value *scatter_after_unslice(oar_builder *b, const oar_op *unslice) {
  const oar_type *part = &unslice->inputs[0]->type, *table = &unslice->outputs[0]->type;
  const oar_op *scatter = before_reshapes(unslice->inputs[0]->op);
  if (scatter->def->kind == OAR_KIND_CAST) scatter = before_reshapes(scatter->inputs[0]->op);
  if (!oar_scatters_rows(scatter) || !oar_writes_few_rows(scatter)) return NULL;
  oar_value *indices = scatter->inputs[OAR_INDICES];
  if (!oar_is_zeros(scatter->inputs[OAR_INDEXED])) return NULL;
  if (indices->type.rank + table->rank - 1 > OAR_MAX_RANK) return NULL;

  const oar_type picked = picked_type(part, indices);
  oar_value *rows = oar_reshape_to(b, scatter->inputs[OAR_UPDATES], picked.rank, picked.shape);
  rows = unslice_rows(b, unslice, rows, indices);
  b->scope.source_info = scatter->source_info;
  return scatter_into_zeros(b, scatter, table, indices, rows);
}

static oar_value *unslice_as_scatter(oar_builder *b, const oar_op *unslice) {
  const oar_type *table = &unslice->outputs[0]->type;
  oar_sparse_term term;
  if (!oar_sparse_term_of(b, unslice, &term)) return NULL;
  if (term.extents.outer != 1 || term.extents.size != table->shape[0]) return NULL;
  return scatter_into_zeros(b, NULL, table, term.indices, term.rows);
}

// ---- The pass ----

static oar_value *direct_form(oar_builder *b, const oar_op *op, const table_shapes *shapes) {
  if (op->def->kind == OAR_KIND_GATHER) return gather_before_map(b, op);
  if (op->def->kind != OAR_KIND_UNSLICE) return NULL;
  const oar_type *table = &op->outputs[0]->type;
  if (!has_shape(&shapes->updated, table)) return NULL;
  if (takes_all_rows(op)) return scatter_after_unslice(b, op);
  return has_shape(&shapes->scattered, table) ? unslice_as_scatter(b, op) : NULL;
}

static bool make_direct(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  oar_value *result = direct_form(b, op, context);
  if (result) outputs[0] = result;
  return result != NULL;
}

oar_error *oar_direct_lookups_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  oar_arena arena = {0};
  table_shapes shapes = {0};
  OAR_EACH (item, (*graph)->ops) {
    const oar_op *op = *item;
    if (op->def->kind == OAR_KIND_UPDATE) add_shape(&arena, &shapes.updated, &op->inputs[0]->type);
    if (oar_scatters_rows(op)) add_shape(&arena, &shapes.scattered, &op->outputs[0]->type);
  }
  const oar_rewriter rewriter = {.rule = make_direct, .context = &shapes};
  oar_error *error = arena.failed ? oar_out_of_memory() : oar_rewrite(*graph, &rewriter);
  oar_arena_free(&arena);
  return error;
}
