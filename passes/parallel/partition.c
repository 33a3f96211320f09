// SPMD partitioning for data parallelism: turns the graph of the global batch into the graph of one
// replica.
//
// Sharding propagation (propagation.h) says how each value divides over the batch, and the ops are
// then divided into phases (phases.h). A phase has the ops that run once on the replica (spmd.h),
// then a loop over its micro-batches if it has any (micro_batch.h), and last the collectives for
// the values that a later phase needs replicated (collectives.h).
#include "passes/parallel/partition.h"

#include "passes/graph/rewrite.h"
#include "passes/parallel/micro_batch.h"
#include "passes/parallel/phases.h"
#include "passes/parallel/propagation.h"
#include "passes/parallel/spmd.h"

typedef struct {
  const oar_graph *graph;  // The global graph.
  const oar_pass_context *context;
} partitioner;

static void replicate_from_micro_batches(oar_collectives *collectives, int phase) {
  const oar_region *region = collectives->shard->region;
  for (size_t index = 0; index < region->op_count; index++) {
    const oar_op *op = region->ops[index];
    const oar_op_sharding *own = &region->op_shardings[index];
    if (!own->runs_in_micro_batch || own->phase != phase) continue;
    collectives->shard->b->scope.source_info = op->source_info;
    oar_replicate_as_needed(collectives,
                            (oar_value_span){.items = op->outputs, .count = op->output_count});
  }
}

static void emit_phases(const oar_shard *replica) {
  const oar_micro_batches micro_batches = oar_divide_into_micro_batches(replica);
  oar_collectives collectives = {.shard = replica};
  for (int phase = replica->region->first_phase; phase >= 0 && oar_builder_ok(replica->b);
       phase--) {
    oar_emit_phase(&collectives, phase);
    oar_emit_micro_batches(&micro_batches, phase);
    replicate_from_micro_batches(&collectives, phase);
    oar_flush_all_buckets(&collectives);
  }
  oar_end_region(replica);
}

// Every result is replicated. A name goes to its value's replicated form if there is one, and
// otherwise to the replica's part, so that listings still show it.
static void copy_results_and_names(const oar_graph *graph, const oar_shard *replica) {
  oar_graph *built = replica->b->graph;
  OAR_EACH (result, graph->results) {
    OAR_PUSH(&built->arena, built->results, replica->replicated[(*result)->id]);
  }
  OAR_EACH (binding, graph->names) {
    size_t id = binding->value->id;
    oar_value *named = replica->replicated[id] ? replica->replicated[id] : replica->local[id];
    if (named) oar_graph_name(built, binding->name, named);
  }
}

static void build_replica(oar_builder *b, void *context) {
  const partitioner *self = context;
  const oar_batch_shard *own = &self->context->call->shard;
  oar_region *region = oar_propagate_sharding(b, self->graph, self->context);
  if (!region) return;
  oar_assign_phases(region, /*has_micro_batches=*/own->micro_batches > 1);
  const oar_shard replica = {
      .b = b,
      .replica = own,
      .samples = {.first = own->first, .count = own->count},
      .region = region,
      .replicated = OAR_NEW(&b->graph->arena, oar_value *, region->value_count),
      .local = OAR_NEW(&b->graph->arena, oar_value *, region->value_count)};
  emit_phases(&replica);
  if (oar_builder_ok(b)) copy_results_and_names(self->graph, &replica);
}

oar_error *oar_partition_pass(oar_graph **graph, const oar_pass_context *context) {
  partitioner self = {.graph = *graph, .context = context};
  const oar_rewriter rewriter = {
      .mark_roots = oar_keep_nothing, .finish = build_replica, .context = &self};
  return oar_rewrite_and_replace(graph, &rewriter);
}
