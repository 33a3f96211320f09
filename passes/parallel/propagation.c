// Sharding propagation in two walks over the graph.
//
// The forward walk starts from the inputs that have a batch axis, and follows that axis through
// each op by the op's sharding rule. An op that contracts the axis gives a partial value. The
// backward walk finds the values that need a collective, and counts the collectives after each op.
#include "passes/parallel/propagation.h"

#include <math.h>

#include "passes/graph/constants.h"

int oar_sharded_input_axis(const oar_op *op, const oar_op_sharding *sharding, size_t input) {
  const oar_type *type = &op->inputs[input]->type;
  for (int axis = 0; axis < type->rank; axis++) {
    if (type->shape[axis] == 1) continue;  // A broadcast axis serves every shard as it is.
    if (op->def->sharding.label(op, input, axis) == sharding->label) return axis;
  }
  return -1;
}

oar_axis_extents oar_extents_around_batch(const oar_type *type, oar_batch_position position,
                                          int64_t samples) {
  oar_axis_extents around_axis = oar_extents_around(type, position.axis);
  int64_t outer_within_axis = around_axis.size / (samples * position.inner);
  return (oar_axis_extents){.outer = around_axis.outer * outer_within_axis,
                            .size = samples,
                            .inner = position.inner * around_axis.inner};
}

// ---- Ops with a sharded input -------------------------------------------------------------------

// Finds the batch in the result of a reshape, which keeps the distance between samples in row-major
// order. Returns false if the reshape cuts the batch across two axes.
static bool find_reshaped_batch(const oar_op *op, oar_batch_position from, int64_t batch,
                                oar_batch_position *to) {
  const oar_type *result = &op->outputs[0]->type;
  int64_t sample_stride = oar_extents_around_batch(&op->inputs[0]->type, from, batch).inner;
  for (int axis = 0; axis < result->rank; axis++) {
    oar_axis_extents around_axis = oar_extents_around(result, axis);
    if (sample_stride % around_axis.inner != 0) continue;
    *to = (oar_batch_position){.axis = axis, .inner = sample_stride / around_axis.inner};
    if (around_axis.size % (batch * to->inner) == 0) return true;
  }
  return false;
}

static bool is_sharded(const oar_graph_sharding *sharding, const oar_value *value) {
  return value && sharding->values[value->id].kind == OAR_SHARDED;
}

// Whether the sharded inputs after `first` have the batch just where the op will take it.
static bool other_inputs_agree(const oar_graph_sharding *sharding, const oar_op *op, size_t first) {
  const oar_op_sharding *own = &sharding->ops[op->index];
  for (size_t i = first + 1; i < oar_operand_count(op); i++) {
    if (!is_sharded(sharding, op->inputs[i])) continue;
    oar_batch_position position = sharding->values[op->inputs[i]->id].position;
    if (position.axis != oar_sharded_input_axis(op, own, i)) return false;
    if (position.inner != own->inner) return false;
  }
  return true;
}

// Makes an op run sharded, as its first sharded input is. Returns false if it cannot.
static bool shard_op(oar_graph_sharding *sharding, const oar_op *op, size_t first) {
  const oar_sharding_rule *rule = &op->def->sharding;
  const oar_batch_position position = sharding->values[op->inputs[first]->id].position;
  if (rule->takes_whole_batch && rule->takes_whole_batch(op, first, position.axis)) return true;
  oar_op_sharding *own = &sharding->ops[op->index];
  oar_value_sharding *result = &sharding->values[op->outputs[0]->id];
  *own = (oar_op_sharding){.strategy = OAR_RUNS_SHARDED, .inner = position.inner};
  *result = (oar_value_sharding){.kind = OAR_SHARDED};
  if (rule->regroups) return find_reshaped_batch(op, position, sharding->batch, &result->position);

  own->label = rule->label(op, first, position.axis);
  if (own->label == OAR_AXIS_MIXED) return false;
  if (oar_is_contracted_axis(own->label)) {
    oar_map reduction = op->def->kind == OAR_KIND_REDUCE ? (oar_map)op->def->map : OAR_MAP_add;
    *result = (oar_value_sharding){.kind = OAR_PARTIAL, .reduction = reduction};
  } else {
    result->position = (oar_batch_position){.axis = own->label, .inner = position.inner};
  }

  if (!other_inputs_agree(sharding, op, first)) return false;
  int64_t block = sharding->batch * position.inner;
  return !rule->keeps_blocks || rule->keeps_blocks(op, position.axis, block);
}

// ---- Ops with a partial input -------------------------------------------------------------------

// Whether an op may take an input as a partial sum. The input must have no other use, or it might
// be all-reduced as well as the op's result. An elementwise op must not broadcast it, which would
// make the all-reduce larger.
static bool can_stay_partial(const oar_graph_sharding *sharding, const size_t *use_counts,
                             const oar_op *op, const oar_value *input) {
  const oar_value_sharding *own = &sharding->values[input->id];
  bool is_partial_sum = own->kind == OAR_PARTIAL && own->reduction == OAR_MAP_add;
  if (!is_partial_sum || use_counts[input->id] != 1) return false;
  return op->def->kind != OAR_KIND_MAP || oar_same_shape(&input->type, &op->outputs[0]->type);
}

static bool is_finite_constant(const oar_value *value) {
  double number;
  return oar_is_uniform_constant(value, &number) && isfinite(number);
}

// Whether applying the op to each shard's partial sums, and then adding up, gives the op's result.
// The all-reduce can then wait, and several sums that are added together need only one.
static bool can_run_on_partial_sums(const oar_graph_sharding *sharding, const size_t *use_counts,
                                    const oar_op *op) {
  size_t operands = oar_operand_count(op), partial_sums = 0, constants = 0;
  for (size_t i = 0; i < operands; i++) {
    const oar_value *input = op->inputs[i];
    if (!input) return false;
    if (can_stay_partial(sharding, use_counts, op, input)) partial_sums++;
    if (is_finite_constant(input)) constants++;
  }
  if (!partial_sums) return false;
  switch (op->def->sharding.linearity) {
    case OAR_LINEAR: return partial_sums == operands;
    case OAR_BILINEAR: return constants == 1;
    case OAR_NONLINEAR: break;
  }
  return false;
}

// ---- The forward walk ---------------------------------------------------------------------------

// An op with no sharding rule, or with an empty result, runs on the gathered batch. So does every
// op if the batch is one sample, because an axis of size 1 cannot be told from a broadcast one.
static bool must_run_replicated(const oar_graph_sharding *sharding, const oar_op *op) {
  const oar_sharding_rule *rule = &op->def->sharding;
  bool has_rule = rule->label || rule->regroups;
  return sharding->batch == 1 || !has_rule || !oar_element_count(&op->outputs[0]->type);
}

// Returns false if the op mixes samples in a way that cannot be sharded.
static bool propagate_through(oar_graph_sharding *sharding, const size_t *use_counts,
                              const oar_op *op) {
  if (must_run_replicated(sharding, op)) return true;
  for (size_t i = 0; i < oar_operand_count(op); i++) {
    if (is_sharded(sharding, op->inputs[i])) return shard_op(sharding, op, i);
  }
  if (can_run_on_partial_sums(sharding, use_counts, op)) {
    sharding->ops[op->index].strategy = OAR_RUNS_ON_PARTIAL_SUMS;
    sharding->values[op->outputs[0]->id] =
        (oar_value_sharding){.kind = OAR_PARTIAL, .reduction = OAR_MAP_add};
  }
  return true;
}

// An input is sharded along the axis that the model names `batch`, if it has one.
static void shard_input(oar_graph_sharding *sharding, const oar_graph *complete, const oar_op *op) {
  int axis = oar_batch_axis(complete, op->name);
  if (axis < 0 || !oar_element_count(&op->outputs[0]->type)) return;
  sharding->ops[op->index] =
      (oar_op_sharding){.strategy = OAR_RUNS_SHARDED, .label = axis, .inner = 1};
  sharding->values[op->outputs[0]->id] =
      (oar_value_sharding){.kind = OAR_SHARDED, .position = {.axis = axis, .inner = 1}};
}

// Each op is replicated until a sharded or partial input shows otherwise.
static void start_replicated(oar_graph_sharding *sharding, const oar_op *op) {
  sharding->ops[op->index].strategy = OAR_RUNS_REPLICATED;
  for (size_t i = 0; i < op->output_count; i++) {
    sharding->values[op->outputs[i]->id].kind = OAR_REPLICATED;
  }
}

// ---- The backward walk --------------------------------------------------------------------------

// Whether an op with this strategy needs an input of this kind to be replicated first.
static bool needs_collective(oar_op_strategy strategy, oar_sharding_kind input) {
  switch (strategy) {
    case OAR_RUNS_REPLICATED: return input != OAR_REPLICATED;
    case OAR_RUNS_SHARDED: return input == OAR_PARTIAL;
    case OAR_RUNS_ON_PARTIAL_SUMS: break;
  }
  return false;
}

static void record_use(oar_graph_sharding *sharding, const oar_value *value,
                       const oar_op_sharding *consumer) {
  oar_value_sharding *own = &sharding->values[value->id];
  int ahead = consumer->collectives_ahead;
  if (needs_collective(consumer->strategy, own->kind)) {
    own->needs_collective = true;
    ahead++;
  }
  oar_op_sharding *producer = &sharding->ops[value->op->index];
  if (ahead > producer->collectives_ahead) producer->collectives_ahead = ahead;
  if (ahead > sharding->max_collectives_ahead) sharding->max_collectives_ahead = ahead;
}

// Counting from the end lets the partitioner run each op as late as it can. A loss's count of
// labels is then all-reduced before the forward pass starts, so that each micro-batch can go
// forward and backward with no collective in between.
static void find_collectives(oar_graph_sharding *sharding, const oar_graph *graph) {
  const oar_op_sharding caller = {.strategy = OAR_RUNS_REPLICATED, .collectives_ahead = 0};
  OAR_EACH (result, graph->results) record_use(sharding, *result, &caller);
  for (size_t index = graph->ops.count; index-- > 0;) {
    const oar_op *op = graph->ops.items[index];
    for (size_t i = 0; i < op->input_count; i++) {
      if (op->inputs[i]) record_use(sharding, op->inputs[i], &sharding->ops[index]);
    }
  }
}

void oar_propagate_sharding(oar_builder *b, const oar_graph *graph, const oar_pass_context *context,
                            oar_graph_sharding *sharding) {
  oar_arena *arena = &b->graph->arena;
  *sharding = (oar_graph_sharding){.batch = context->call->shard.batch,
                                   .values = OAR_NEW(arena, oar_value_sharding, graph->value_count),
                                   .ops = OAR_NEW(arena, oar_op_sharding, graph->ops.count)};
  const size_t *use_counts = oar_count_uses(graph, arena);
  if (!oar_builder_ok(b)) return;

  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    start_replicated(sharding, op);
    if (op->def->kind == OAR_KIND_INPUT) {
      shard_input(sharding, context->complete, op);
    } else if (!propagate_through(sharding, use_counts, op)) {
      b->scope.source_info = op->source_info;
      oar_fail(b, "mixes samples in a way that cannot be split among replicas or micro-batches");
      return;
    }
  }
  find_collectives(sharding, graph);
}
