// Replaces the all-reduce of a sum of scatters by an all-gather of their indices and updates, where
// that is less to send. Each replica then runs the scatters of the whole batch.
//
// A sum that has any other term, as a tied weight's gradient has, is all-reduced in any case, and
// its scatters add nothing to that message.
#include "passes/parallel/exchange_rows.h"

#include "ops/primitive/indexing.h"
#include "passes/graph/rewrite.h"
#include "passes/parallel/phases.h"
#include "passes/parallel/propagation.h"

static bool scatters_shards(const oar_region *region, const oar_op *op) {
  return op->def->kind == OAR_KIND_SCATTER_ADD &&
         region->op_shardings[op->index].strategy == OAR_RUNS_SHARDED;
}

// If a partial value is a sum of scatters alone, returns the bytes of their indices and updates.
// Otherwise returns SIZE_MAX. `row_bytes` has that for the earlier partial values, and 0 for
// others.
static size_t bytes_as_rows(const oar_region *region, const size_t *row_bytes, const oar_op *op) {
  size_t total = 0;
  if (scatters_shards(region, op)) {
    total = oar_byte_count(&op->inputs[OAR_INDICES]->type) +
            oar_byte_count(&op->inputs[OAR_UPDATES]->type);
  } else if (region->op_shardings[op->index].strategy != OAR_RUNS_ON_PARTIAL_SUMS) {
    return SIZE_MAX;
  }
  for (size_t i = 0; i < oar_operand_count(op); i++) {
    if (__builtin_add_overflow(total, row_bytes[op->inputs[i]->id], &total)) return SIZE_MAX;
  }
  return total;
}

// Returns a flag for each op, by index, that marks the sums to gather and their scatters.
static const bool *choose_sums(oar_builder *b, const oar_region *region) {
  size_t *row_bytes = OAR_NEW(&b->graph->arena, size_t, region->value_count);
  bool *is_gathered = OAR_NEW(&b->graph->arena, bool, region->op_count);
  if (!oar_builder_ok(b)) return NULL;
  for (size_t index = 0; index < region->op_count; index++) {
    const oar_op *op = region->ops[index];
    for (size_t i = 0; i < op->output_count; i++) {
      const oar_value *value = op->outputs[i];
      if (oar_sharding_of(region, value).kind != OAR_PARTIAL) continue;
      row_bytes[value->id] = bytes_as_rows(region, row_bytes, op);
      is_gathered[index] = region->values[value->id].needs_collective &&
                           row_bytes[value->id] < oar_byte_count(&value->type);
    }
  }
  for (size_t index = region->op_count; index-- > 0;) {
    const oar_op *op = region->ops[index];
    for (size_t i = 0; is_gathered[index] && i < oar_operand_count(op); i++) {
      if (row_bytes[op->inputs[i]->id]) is_gathered[op->inputs[i]->op->index] = true;
    }
  }
  return is_gathered;
}

typedef struct {
  const oar_graph *graph;
  const oar_pass_context *context;
} row_exchange;

static void copy_gathered_scatter(oar_builder *b, const oar_op *op, oar_value **copies) {
  b->scope.source_info = op->source_info;
  oar_value *inputs[] = {
      copies[op->inputs[OAR_INDEXED]->id],
      OAR_EMIT(b, "replicated", OAR_INPUTS(copies[op->inputs[OAR_INDICES]->id])),
      OAR_EMIT(b, "replicated", OAR_INPUTS(copies[op->inputs[OAR_UPDATES]->id]))};
  oar_value *const *outputs = oar_op_add(b, oar_pending_copy(b, op, inputs));
  if (outputs) copies[op->outputs[0]->id] = outputs[0];
}

static void rebuild_graph(oar_builder *b, void *context) {
  const row_exchange *self = context;
  const oar_graph *graph = self->graph;
  oar_region *region = oar_propagate_sharding(b, graph, self->context);
  if (!region) return;
  oar_assign_phases(region, /*has_micro_batches=*/false);
  oar_value **copies = OAR_NEW(&b->graph->arena, oar_value *, graph->value_count);
  const bool *is_gathered = choose_sums(b, region);
  for (size_t index = 0; is_gathered && index < graph->ops.count && oar_builder_ok(b); index++) {
    const oar_op *op = graph->ops.items[index];
    if (is_gathered[index] && scatters_shards(region, op)) {
      copy_gathered_scatter(b, op, copies);
    } else {
      oar_copy_op(b, op, copies);
    }
  }
  if (oar_builder_ok(b)) oar_copy_names_and_results(b->graph, graph, copies);
}

oar_error *oar_exchange_rows_pass(oar_graph **graph, const oar_pass_context *context) {
  row_exchange self = {.graph = *graph, .context = context};
  const oar_rewriter rewriter = {
      .mark_roots = oar_keep_nothing, .finish = rebuild_graph, .context = &self};
  return oar_rewrite_and_replace(graph, &rewriter);
}
