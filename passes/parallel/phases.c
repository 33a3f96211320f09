// Longest paths by a backward walk, which schedules each op as late as possible. A loss's count of
// labels is then all-reduced before the forward pass starts, so that each micro-batch can go
// forward and backward with no collective in between.
#include "passes/parallel/phases.h"

#include "ops/primitive/loop.h"

static bool comes_from_micro_batches(const oar_region *region, const oar_value *value) {
  return !region->is_body && region->op_shardings[value->op->index].runs_in_micro_batch;
}

static void record_use(oar_region *region, const oar_value *value, oar_sharding wanted,
                       const oar_op_sharding *reader) {
  oar_value_sharding *own = &region->values[value->id];
  int phase = reader->phase;
  if (oar_is_read_locally(own->sharding, wanted)) {
    if (!reader->runs_in_micro_batch && comes_from_micro_batches(region, value)) {
      own->needs_whole_shard = true;
      phase++;
    }
  } else if (own->sharding.kind != OAR_REPLICATED) {
    own->needs_collective = region->has_collectives = true;
    phase++;
  }
  if (phase > own->phase) own->phase = phase;
}

static void walk_backward(oar_region *region) {
  const oar_op_sharding caller = {.phase = 0};
  for (size_t i = 0; i < region->results.count; i++) {
    record_use(region, region->results.items[i], region->result_shardings[i], &caller);
  }
  for (size_t index = region->op_count; index-- > 0;) {
    const oar_op *op = region->ops[index];
    oar_op_sharding *own = &region->op_shardings[index];
    for (size_t i = 0; i < op->output_count; i++) {
      int phase = region->values[op->outputs[i]->id].phase;
      if (phase > own->phase) own->phase = phase;
    }
    if (own->phase > region->first_phase) region->first_phase = own->phase;
    for (size_t i = 0; i < op->input_count; i++) {
      if (op->inputs[i]) record_use(region, op->inputs[i], oar_input_sharding(region, op, i), own);
    }
  }
}

static void walk_bodies(oar_region *region) {
  for (size_t index = 0; index < region->op_count; index++) {
    oar_region *body = oar_sharded_body(region, region->ops[index]);
    if (!body) continue;
    walk_bodies(body);
    walk_backward(body);
    if (body->has_collectives) region->has_collectives = true;
  }
}

// ---- Micro-batches ------------------------------------------------------------------------------

// An input is fed for the whole shard. A loop with collectives needs all samples in each iteration.
static bool can_run_in_micro_batch(const oar_region *graph, const oar_op *op) {
  if (graph->op_shardings[op->index].strategy == OAR_RUNS_REPLICATED) return false;
  const oar_region *body = oar_sharded_body(graph, op);
  return body ? !body->has_collectives : op->def->kind != OAR_KIND_INPUT;
}

// The residuals of a `while` have room for its limit, so they must not be copied into or out of a
// micro-batch. A loop that scans them and the loop that stacks them are therefore in one
// micro-batch and phase, or else both take the whole shard. Returns whether this has changed any
// op.
static bool keep_with_residuals(oar_region *graph, const oar_op *op) {
  if (!oar_sharded_body(graph, op)) return false;
  const oar_loop loop = oar_loop_of(op);
  if (oar_loop_is_static(&loop) || loop.length == 1) return false;
  bool has_changed = false;
  oar_op_sharding *reader = &graph->op_shardings[op->index];
  for (size_t i = 0; i < loop.scanned.count; i++) {
    const oar_value *rows = loop.scanned.items[i];
    if (oar_sharding_of(graph, rows).kind != OAR_SHARDED || !oar_is_loop(rows->op)) continue;
    oar_op_sharding *writer = &graph->op_shardings[rows->op->index];
    bool are_alike = reader->runs_in_micro_batch == writer->runs_in_micro_batch;
    if (are_alike && (!reader->runs_in_micro_batch || reader->phase == writer->phase)) continue;
    reader->runs_in_micro_batch = writer->runs_in_micro_batch = false;
    has_changed = true;
  }
  return has_changed;
}

void oar_assign_phases(oar_region *graph, bool has_micro_batches) {
  walk_bodies(graph);
  for (size_t index = 0; has_micro_batches && index < graph->op_count; index++) {
    graph->op_shardings[index].runs_in_micro_batch =
        can_run_in_micro_batch(graph, graph->ops[index]);
  }
  for (bool has_changed = true; has_changed;) {
    walk_backward(graph);
    has_changed = false;
    for (size_t index = 0; index < graph->op_count; index++) {
      has_changed |= keep_with_residuals(graph, graph->ops[index]);
    }
  }
}
