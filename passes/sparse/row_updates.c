// Computes an update, or a reduction, on only the rows that its scatters touch.
//
// If an update leaves the other rows as they are (background.h), the gather of the touched rows is
// pushed up through its elementwise ops and its scatters:
//
//     update(w, w - rate * scatter_add(zeros, ids, g))
//
//     sums = scatter_add(zeros, last_occurrence(ids), g)        // One row for each id.
//     update(w, scatter(w, ids, gather(w, ids) - rate * sums))
//
// Shapes are static, so a repeated id keeps all its places in the list. The last of them collects
// the id's terms, in the order in which the dense scatter would, and wins in the final scatter.
// The earlier ones get no terms, and so are like untouched rows. A reduction whose other rows all
// hold one number, such as a gradient's norm or its check for overflow, therefore needs no mask.
//
// The dense ops stay for whatever else reads them, and are otherwise dead.
#include <stdlib.h>

#include "framework/ir/emit.h"
#include "ops/primitive/indexing.h"
#include "ops/primitive/map.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"
#include "passes/sparse/background.h"
#include "passes/sparse/passes.h"
#include "passes/sparse/scatter_indices.h"

enum {
  // A listed row is moved several times and at random, so it costs about this many dense ones.
  LISTED_ROW_COST = 4,
  MIN_TABLE_ELEMENTS = 4096,  // A smaller table takes less time than the extra kernels would.
};

// What the slice that is being built knows of one value of the original graph.
typedef struct {
  size_t visited_by, listed_by;  // The numbers of the latest slices that did so.
  oar_value *rows;               // A visited value's listed rows.
  int64_t first_place;           // For a scatter's indices, where they start in the list.
} value_info;

typedef struct {
  const oar_graph *graph;
  bool is_sharded;
  oar_builder *b;
  oar_arena arena;
  // These three are indexed by the ids of the original values.
  const oar_background *backgrounds;
  oar_value **copies;
  value_info *info;
  size_t slice_count;
} row_pass;

// The backward slice of a table: the values that it follows from row by row.
typedef struct {
  size_t number;
  OAR_LIST(const oar_value *) values;  // In the graph's order.
  OAR_LIST(const oar_op *) scatters;   // One for each distinct tensor of indices.
  int64_t count;                       // The length of the list, which has all those indices.
  int max_rank;                        // The most axes that any of the values has.
  oar_value *ids;                      // The list, in any shape.
  oar_value *places;                   // The last occurrence of each id in the flat list.
} row_slice;

// ---- Finding the slice ----

static void visit(row_pass *p, row_slice *slice, const oar_value *value) {
  if (p->info[value->id].visited_by == slice->number) return;
  p->info[value->id].visited_by = slice->number;
  OAR_PUSH(&p->arena, slice->values, value);
  if (value->type.rank > slice->max_rank) slice->max_rank = value->type.rank;
}

static void list_indices(row_pass *p, row_slice *slice, const oar_op *scatter) {
  const oar_value *indices = scatter->inputs[OAR_INDICES];
  value_info *info = &p->info[indices->id];
  if (info->listed_by == slice->number) return;
  info->listed_by = slice->number;
  info->first_place = slice->count;
  slice->count += oar_element_count(&indices->type);
  OAR_PUSH(&p->arena, slice->scatters, scatter);
}

static int compare_ids(const void *a, const void *b) {
  size_t x = (*(const oar_value *const *)a)->id, y = (*(const oar_value *const *)b)->id;
  return (x > y) - (x < y);
}

static row_slice find_slice(row_pass *p, const oar_value *table) {
  row_slice slice = {.number = ++p->slice_count};
  visit(p, &slice, table);
  for (size_t next = 0; next < slice.values.count; next++) {
    const oar_op *op = slice.values.items[next]->op;
    for (size_t i = 0; oar_works_by_rows(op) && i < oar_operand_count(op); i++) {
      if (oar_is_aligned_input(op, i)) visit(p, &slice, op->inputs[i]);
    }
  }
  if (p->arena.failed || !slice.values.items) return (row_slice){0};
  qsort(slice.values.items, slice.values.count, sizeof(const oar_value *), compare_ids);
  OAR_EACH (value, slice.values) {
    if (oar_scatters_rows((*value)->op)) list_indices(p, &slice, (*value)->op);
  }
  return slice;
}

// ---- Computing its rows ----

// Every replica makes the same list, from the indices of the whole batch.
static void emit_list(row_pass *p, row_slice *slice) {
  oar_builder *b = p->b;
  oar_value_list parts = {0};
  oar_value *indices = NULL;
  OAR_EACH (scatter, slice->scatters) {
    indices = p->copies[(*scatter)->inputs[OAR_INDICES]->id];
    if (p->is_sharded) indices = OAR_EMIT(b, "replicated", OAR_INPUTS(indices));
    OAR_PUSH(&b->graph->arena, parts, oar_flat_indices(b, *scatter, indices));
  }
  slice->ids = oar_concat_list(b, parts, 0);
  slice->places = OAR_EMIT(b, "last_occurrence", OAR_INPUTS(slice->ids));
  // With a single lookup's own indices, the gather of the table's rows is the forward pass's, and
  // common-subexpression elimination merges the two.
  bool is_one_lookup = parts.count == 1 && oar_builder_ok(b);
  if (is_one_lookup && indices->type.rank + slice->max_rank <= OAR_MAX_RANK) slice->ids = indices;
}

// A gather may fail, and then names the op that the indices are from.
static oar_value *gather_rows(row_pass *p, const row_slice *slice, oar_value *table) {
  const oar_scope outer = p->b->scope;
  p->b->scope.source_info = slice->scatters.items[0]->source_info;
  oar_value *rows = OAR_EMIT(p->b, "gather", OAR_INPUTS(table, slice->ids));
  p->b->scope = outer;
  return rows;
}

// Returns where in the list a scatter's indices lead, in the shape of those indices.
static oar_value *places_of(row_pass *p, const row_slice *slice, const oar_value *indices) {
  int64_t first = p->info[indices->id].first_place;
  int64_t end = first + oar_element_count(&indices->type);
  oar_value *places = oar_slice_range(p->b, slice->places, 0, first, end);
  return oar_reshape_to(p->b, places, indices->type.rank, indices->type.shape);
}

static oar_value *emit_rows(row_pass *p, const row_slice *slice, const oar_value *value) {
  oar_builder *b = p->b;
  const oar_op *op = value->op;
  oar_type type = value->type;
  type.shape[0] = slice->count;
  if (!oar_works_by_rows(op)) {
    return oar_reshape_to(b, gather_rows(p, slice, p->copies[value->id]), type.rank, type.shape);
  }
  oar_value *inputs[OAR_MAX_PORTS] = {0};
  for (size_t i = 0; i < oar_operand_count(op); i++) {
    size_t id = op->inputs[i]->id;
    inputs[i] = oar_is_aligned_input(op, i) ? p->info[id].rows : p->copies[id];
  }
  if (oar_scatters_rows(op)) inputs[OAR_INDICES] = places_of(p, slice, op->inputs[OAR_INDICES]);
  if (!op->def->is_view) return oar_emit_like(b, op, inputs);
  if (op->def->kind == OAR_KIND_BROADCAST) return oar_broadcast_to(b, inputs[0], &type);
  return oar_reshape_to(b, inputs[0], type.rank, type.shape);
}

// Returns the touched rows of a table, and stores their indices in `*ids`. Returns NULL if the
// whole table is cheaper.
static oar_value *emit_touched_rows(row_pass *p, const oar_value *table, oar_value **ids) {
  if (oar_element_count(&table->type) < MIN_TABLE_ELEMENTS) return NULL;
  row_slice slice = find_slice(p, table);
  int64_t most = oar_min(table->type.shape[0] / LISTED_ROW_COST, OAR_MAX_LISTED_INDICES);
  if (!slice.count || slice.count > most) return NULL;
  emit_list(p, &slice);
  OAR_EACH (value, slice.values) p->info[(*value)->id].rows = emit_rows(p, &slice, *value);
  *ids = slice.ids;
  return p->info[table->id].rows;
}

// ---- Updates and reductions ----

// Whether a value is a state with some scatters into it, but for the casts and the `where` ops that
// select_rows.c removes. Those write only their rows already, and the step may read their result.
static bool scatters_into_state(const oar_value *value) {
  for (;;) {
    const oar_op *op = oar_scatter_chain_start(value)->op;
    if (op->def->kind == OAR_KIND_CAST) {
      value = op->inputs[0];
      continue;
    }
    if (!oar_is_map(op, OAR_MAP_where) || op->inputs[0]->type.rank) return op->state != NULL;
    const oar_value *x = oar_scatter_chain_start(op->inputs[1]);
    const oar_value *y = oar_scatter_chain_start(op->inputs[2]);
    if (x != y && !x->op->state && !y->op->state) return false;
    value = y->op->state ? x : y;
  }
}

static bool updates_rows(const row_pass *p, const oar_op *op) {
  if (op->def->kind != OAR_KIND_UPDATE) return false;
  const oar_value *value = op->inputs[1];
  const oar_background background = p->backgrounds[value->id];
  if (!background.is_scattered || !background.same_as) return false;
  if (background.same_as->op->state != op->inputs[0]->op->state) return false;
  return !scatters_into_state(value);
}

static bool reduces_rows(const row_pass *p, const oar_op *op) {
  if (op->def->kind != OAR_KIND_REDUCE) return false;
  const oar_background background = p->backgrounds[op->inputs[0]->id];
  if (!background.is_scattered || background.same_as) return false;
  if (op->def->map == OAR_MAP_add && background.number != 0) return false;
  return oar_reduction_kept_type(op).shape[0] == 1;
}

// These two return false if the op is better left as it is.
static bool emit_row_update(row_pass *p, const oar_op *op) {
  oar_value *ids, *rows = emit_touched_rows(p, op->inputs[1], &ids);
  if (!rows) return false;
  oar_value *state = p->copies[op->inputs[0]->id];
  oar_type updates = ids->type;
  for (int axis = 1; axis < state->type.rank; axis++) {
    updates.shape[updates.rank++] = state->type.shape[axis];
  }
  rows = oar_reshape_to(p->b, rows, updates.rank, updates.shape);
  oar_update(p->b, state, OAR_EMIT(p->b, "scatter", OAR_INPUTS(state, ids, rows)));
  return true;
}

static bool emit_row_reduction(row_pass *p, const oar_op *op) {
  oar_builder *b = p->b;
  oar_value *ids, *inputs[OAR_MAX_PORTS] = {emit_touched_rows(p, op->inputs[0], &ids)};
  if (!inputs[0]) return false;
  oar_value *result = oar_emit_like(b, op, inputs);
  // The list is shorter than the table, so some row has the background.
  if (op->def->map != OAR_MAP_add) {
    double number = p->backgrounds[op->inputs[0]->id].number;
    oar_value *untouched = oar_scalar(b, op->outputs[0]->type.dtype, number);
    result = op->def->map == OAR_MAP_maximum ? oar_maximum(b, result, untouched)
                                             : oar_minimum(b, result, untouched);
  }
  p->copies[op->outputs[0]->id] = result;
  return true;
}

// ---- The pass ----

static void rebuild_graph(oar_builder *b, void *context) {
  row_pass *p = context;
  p->b = b;
  p->copies = OAR_NEW(&p->arena, oar_value *, p->graph->value_count);
  p->info = OAR_NEW(&p->arena, value_info, p->graph->value_count);
  OAR_EACH (item, p->graph->ops) {
    if (p->arena.failed || !oar_builder_ok(b)) break;
    const oar_op *op = *item;
    b->scope.source_info = op->source_info;
    if (updates_rows(p, op) && emit_row_update(p, op)) continue;
    if (reduces_rows(p, op) && emit_row_reduction(p, op)) continue;
    oar_copy_op(b, op, p->copies);
  }
  if (p->arena.failed) oar_fail_with(b, oar_out_of_memory());
  if (oar_builder_ok(b)) oar_copy_names_and_results(b->graph, p->graph, p->copies);
}

static bool has_work(const row_pass *p) {
  OAR_EACH (op, p->graph->ops) {
    if (updates_rows(p, *op) || reduces_rows(p, *op)) return true;
  }
  return false;
}

oar_error *oar_row_updates_pass(oar_graph **graph, const oar_pass_context *context) {
  row_pass p = {.graph = *graph, .is_sharded = context->call->shard.replicas > 0};
  p.backgrounds = oar_find_backgrounds(*graph, &p.arena);
  oar_error *error = p.arena.failed ? oar_out_of_memory() : NULL;
  if (!error && has_work(&p)) {
    const oar_rewriter rewriter = {
        .mark_roots = oar_keep_nothing, .finish = rebuild_graph, .context = &p};
    error = oar_rewrite_and_replace(graph, &rewriter);
  }
  oar_arena_free(&p.arena);
  return error;
}
